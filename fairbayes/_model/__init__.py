"""From a formula and a table to a fit, and from a fit to a file and back."""
