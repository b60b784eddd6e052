"""Lists, confines, splits and decompresses the files that queries and jobs read.

Start at `reader.py`. `patterns` and `listing` find the files, `splits` divides them, and `text` reads them.
`rotated/` follows logs that move meanwhile, `shared/` handles folders that several peers see, and `cloud/`
holds the object stores. Importing this package is cheap: libraries load when a file is first read.
"""

from p2pmr.files.access import Access
from p2pmr.files.reader import Block, Exclude, Reader
from p2pmr.files.text import Encoding, codec_name

__all__ = ["Access", "Block", "Encoding", "Exclude", "Reader", "codec_name"]
