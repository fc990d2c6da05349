"""The kinds of source of a fit's scores: a formula, a learner, or a model sampled elsewhere."""
