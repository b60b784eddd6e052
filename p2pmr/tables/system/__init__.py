"""The system tables, whose rows describe a peer's host: its processes, ports, packages, disks and files."""
