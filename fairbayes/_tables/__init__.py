"""From tables, as people keep them, to checked arrays."""
