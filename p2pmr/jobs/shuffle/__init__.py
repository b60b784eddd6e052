"""Sorted segments of bytes, written and merged."""
