"""The real node on a fake clock and network. The same seed gives the same run."""
