"""Copying files: what the caller sends, and how a receiver puts it in place."""
