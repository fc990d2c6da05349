"""Losses, and all that the other packages may ask of one."""
