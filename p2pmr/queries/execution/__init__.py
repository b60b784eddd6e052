"""Finds and describes tasks, and calls their methods inline or in warm children."""
