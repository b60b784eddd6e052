"""Folders that several peers see, whose files must be read once and not once by each."""
