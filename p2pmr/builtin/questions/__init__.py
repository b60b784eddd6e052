"""Questions about one field of log lines.

Every peer imports `counting` and `measuring`, the tasks, when it starts. They are light, as are the
modules that check arguments: `question`, `selection`, `entries` and `times`. The others import Arrow,
and load when a map first runs.
"""
