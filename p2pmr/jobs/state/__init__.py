"""A job's stored records, the pure decisions on them, and their keeping."""
