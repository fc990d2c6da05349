"""Steps that keep predictions beside their rows."""

from fairbayes._dask.steps import map_rows, partition_bounds

__all__ = ["map_rows", "partition_bounds"]
