"""The built-in tasks. They use the public API only."""
