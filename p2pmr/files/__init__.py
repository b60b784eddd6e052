"""The one file reader: it lists, confines, splits and decompresses.

Importing this package is cheap. Libraries load when a file is first listed or read.
"""

from p2pmr.files.access import Access

__all__ = ["Access"]
