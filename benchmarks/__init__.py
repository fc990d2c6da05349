"""Speed, accuracy and coverage studies. Run one with ``python -m benchmarks.<name>``."""
