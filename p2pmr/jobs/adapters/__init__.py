"""Python objects and Arrow columns, to and from the shuffle."""
