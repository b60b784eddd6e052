"""A job's stored records, how they are read and written, and the pure decisions on them."""
