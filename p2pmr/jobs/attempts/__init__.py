"""One task, from its input to its result."""
