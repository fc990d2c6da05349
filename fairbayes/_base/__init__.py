"""What every package needs: checks, seeds, rows, messages, display, executors and files."""
