"""Turns the text of files into typed Arrow rows, and runs SQL on them.

Start at `scan.py`. A `source` names files and their format, `formats` says what a format must do, `reading`
takes a format through a reader's files, and `account` counts every line. `logs/` holds the formats of logs.
"""
