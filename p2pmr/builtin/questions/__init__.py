"""Questions about one field of log lines.

Every peer imports `counting` and `measuring`, the tasks, when it starts. They, `question` and `times` are
light. The other modules import Arrow, and load when a question is first asked.
"""
