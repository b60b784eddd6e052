"""The workers, which lease a job's tasks, run attempts and commit them, and the local engine."""
