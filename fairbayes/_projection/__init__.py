"""Draws onto one convex set that keeps a tolerance on the training rows."""
