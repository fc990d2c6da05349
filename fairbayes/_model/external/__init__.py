"""Fits of models that were sampled elsewhere: in Bambi, in PyMC, or by any code at all."""
