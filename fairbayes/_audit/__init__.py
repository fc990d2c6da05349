"""Audits: each group's rates, and the gaps between them, with the rows' sampling noise."""
