"""Starts all of p2pmr's child processes, talks to them, and makes sure that they end."""
