"""A job's output, whole or not at all."""
