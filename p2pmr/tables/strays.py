"""Stray bytes, which are those that are not UTF-8, as valid text. DuckDB and Arrow take no other.

Each becomes one character of a private range, so different bytes stay different. Where text has such a
character of its own, its four bytes are escaped too.
"""

import re

_FIRST = 0x10FE80
_ESCAPE = re.compile(f"[{chr(_FIRST)}-{chr(_FIRST + 127)}]")
_TO_ESCAPES = {0xDC80 + low: _FIRST + low for low in range(128)}
_TO_SURROGATES = {escape: surrogate for surrogate, escape in _TO_ESCAPES.items()}
_SURROGATES = re.compile("[\udc80-\udcff]+")


def escape(data: bytes) -> bytes:
    """Return `data` as valid UTF-8, which is `data` itself unless it has stray bytes."""
    if data.isascii():
        return data
    text = data.decode(errors="surrogateescape")
    if b"\xf4" in data:
        text = _ESCAPE.sub(lambda found: found[0].encode().decode("ascii", "surrogateescape"), text)
    try:
        return text.encode()
    except UnicodeEncodeError:
        return _SURROGATES.sub(lambda found: found[0].translate(_TO_ESCAPES), text).encode()


def escape_text(text: str) -> str:
    """Return an argument or a file's name, whose stray bytes are surrogates, as `escape` would give it."""
    return escape(text.encode(errors="surrogateescape")).decode()


def unescape(text: str) -> str:
    """Undo the escapes. Stray bytes become surrogates, as Python's `surrogateescape` gives them."""
    if text.isascii() or not _ESCAPE.search(text):
        return text
    return text.translate(_TO_SURROGATES).encode(errors="surrogateescape").decode(errors="surrogateescape")


def encoding_note(path: str, escaped: bytes) -> str:
    """Return a note if a table's text has stray bytes, which there mostly mean another encoding."""
    if b"\xf4" not in escaped or not _ESCAPE.search(escaped.decode(errors="replace")):
        return ""
    return f"{path} has bytes that are not UTF-8; if it has another encoding, such as cp1252, give --encoding"
