"""Reads CSV and TSV files: their dialect, their quotes and their rows."""
