"""Writes an Arrow table for people and for other programs: as cells, CSV, JSON, Parquet or a chart."""
