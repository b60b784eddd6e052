"""Questions about one field of log lines or table rows.

`picking` takes the rows that `p2pmr.tables` reads, and gives each one's group and value to a `summary`.
Summaries are folded up the tree, and the entry peer makes an answer for each group.

Every peer imports `counting` and `measuring`, the tasks, when it starts. They are light, as are `question`,
`selection` and `groups`. The others import Arrow, and load when a map first runs.
"""
