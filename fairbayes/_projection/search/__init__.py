"""The search for a set that keeps the tolerance in real rates.

``search.find_set`` is the only way in: requirements on rows and some draws go in, and a convex set
comes out. Each stage has its settings beside it. They are empirical unless a derivation is given,
and decide which set is found, if any, and how soon. None decides whether a set keeps the
guarantee, which is always counted in real rates.
"""
