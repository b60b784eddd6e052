"""The one place that starts child processes, and sees to it that they end."""
