"""Turns the text of files into typed Arrow rows, and runs SQL on them."""
