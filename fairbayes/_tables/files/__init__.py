"""Reading and writing CSV, TSV, Parquet and xlsx files."""
