"""How a report reaches the disk."""

from fairbayes._atomic import check_destination, write_whole

__all__ = ["check_destination", "write_whole"]
