"""Logs that are written and rotated while they are listed and read."""
