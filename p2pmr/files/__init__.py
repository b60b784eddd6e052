"""Lists, confines, splits and decompresses the files that queries and jobs read.

Start at `reader.py`. `patterns` and `listing` find the files, `splits` divides them, and `text` reads them.
`rotated/` follows logs that move meanwhile, `shared/` handles folders that several peers see, and `cloud/`
holds the object stores. `following/` reads logs as they grow. Importing this package loads nothing else.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from p2pmr.files.access import Access
    from p2pmr.files.reader import Block, Exclude, Reader
    from p2pmr.files.text import Encoding, codec_name

__all__ = ["Access", "Block", "Encoding", "Exclude", "Reader", "codec_name"]

_MODULE_OF = {"Access": "access", "Encoding": "text", "codec_name": "text"}


def __getattr__(name: str) -> Any:
    """Import a name's module on first use, so that one small module does not load the whole reader."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_OF.get(name, 'reader')}"), name)
