"""Runs the real node on a simulated clock and network. The same seed gives the same run."""
