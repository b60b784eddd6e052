"""The one file reader: it lists, confines, splits and decompresses.

Importing this package is cheap. Libraries load when a file is first listed or read.
"""

from p2pmr.files.access import Access
from p2pmr.files.reader import Block, Exclude, Reader
from p2pmr.files.text import Encoding, codec_name

__all__ = ["Access", "Block", "Encoding", "Exclude", "Reader", "codec_name"]
