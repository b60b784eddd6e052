"""Queries: a task spreads down a tree of peers, and their values fold on the way back."""
