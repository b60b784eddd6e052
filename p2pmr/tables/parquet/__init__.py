"""Reads Parquet. `file.py` serves SQL and jobs alike, and `format.py` makes one table of many files."""
