"""All that is known of Dask. Only totals and a few rows leave its workers."""
