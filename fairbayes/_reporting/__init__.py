"""What a fit says of itself, on the screen and in a report."""
