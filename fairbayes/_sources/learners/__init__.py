"""Fitted learners as they score rows, and as a file holds them. ``_sklearn`` fits them."""
