"""Leases, attempts and commits."""
