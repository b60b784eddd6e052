"""The built-in tasks and jobs.

They subclass `p2pmr.Task` and `p2pmr.Job` as users' do, but also import internal modules, such as the readers
in `files`.
"""
