"""From a formula and a table to a frozen design."""
