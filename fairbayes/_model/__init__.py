"""Model and Fit, which join the parts, and the ways of making them."""
