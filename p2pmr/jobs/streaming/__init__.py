"""Hadoop Streaming on the job engine: its command line, and an adapter that runs scripts as tasks."""
