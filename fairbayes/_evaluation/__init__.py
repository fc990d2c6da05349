"""A fit on rows with outcomes: what they are to it, and its audits and certificates."""
