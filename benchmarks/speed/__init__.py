"""Speed and scale, each beside its peer in one run: ``python -m benchmarks.speed``."""
