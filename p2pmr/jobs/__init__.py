"""Bulk jobs: workers pull tasks from a queue, commit them in a status store, and share files."""
