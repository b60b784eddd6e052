"""Reads JSON Lines, as Python values for jobs and as columns for tables."""
