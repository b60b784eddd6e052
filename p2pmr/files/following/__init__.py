"""Following logs as they are written, through their rotations."""
