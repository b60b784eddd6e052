"""A job's code: found, copied, compared and loaded."""
