"""Notions, cells, counts and intervals. None of them knows where the draws came from."""
