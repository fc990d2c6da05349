"""Tables as checked columns, in memory or in Dask, and the files that hold them."""
