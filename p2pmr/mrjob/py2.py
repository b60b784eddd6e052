"""The names that mrjob offers to programs for both Python 2 and 3, as they are in Python 3."""

from io import StringIO
from urllib.parse import ParseResult, urljoin, urlparse
from urllib.request import pathname2url, urlopen

from p2pmr.mrjob.protocol import decoded

__all__ = ["PY2", "StringIO", "integer_types", "string_types", "to_unicode", "xrange"]
__all__ += ["ParseResult", "pathname2url", "urljoin", "urlopen", "urlparse"]

PY2 = False
string_types, integer_types, xrange = (str,), (int,), range


def to_unicode(s: str | bytes) -> str:
    """Return text as it is, and bytes as UTF-8 or else Latin-1."""
    if not isinstance(s, str | bytes):
        raise TypeError(f"to_unicode takes text or bytes, not {type(s).__name__}")
    return s if isinstance(s, str) else decoded(s)
