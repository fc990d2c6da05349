"""The search for a set that keeps the tolerance in real rates."""
