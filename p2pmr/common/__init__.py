"""Small helpers that both halves use."""
