"""The formats of logs."""
