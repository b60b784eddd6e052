"""A job's code and variables: found, copied, compared and loaded."""
