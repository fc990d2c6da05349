"""A report's content as HTML, JSON or text for a terminal. Nothing here knows a fit."""
