"""What must be done to a query's text before DuckDB parses it."""

import re
from collections.abc import Iterator

import duckdb

from p2pmr.tables.sql import guard

PIVOT_VALUES = "__pivot"
"""Stands for the values of a PIVOT column that lists none."""

_END_OF_ON = {"using", "group", "order", "limit", "offset", "union", "except", "intersect", ";", ""}


def check_brackets(query: str) -> None:
    """Raise BadInput if the brackets of `query` nest so deeply that parsing it would be slow."""
    if any(depth > guard.MAX_BRACKETS for _, _, depth in _tokens(query.encode())):
        raise guard.too_deep()


def with_pivot_values(query: str) -> str:
    """Return `query` with an IN for each PIVOT column that has none. DuckDB gives no tree without it."""
    text = query.encode()
    tokens = [*_tokens(text), (len(text), "", 0)]
    ends = []
    for index, (_, word, level) in enumerate(tokens):
        if word not in ("pivot", "pivot_wider") or tokens[index - 1][1] == ".":
            continue
        inside = listed = False
        for offset, word, depth in tokens[index + 1 :]:
            last = depth < level or (depth == level and word in _END_OF_ON)
            if last or (depth == level and word == ","):
                if inside and not listed:
                    ends.append(offset)
                listed = False
            elif depth == level:
                inside, listed = inside or word == "on", listed or word == "in"
            if last or (depth == level and word == "join" and not inside):
                break
    for offset in sorted(ends, reverse=True):
        text = text[:offset] + f"\nIN {PIVOT_VALUES} ".encode() + text[offset:]
    return text.decode()


def _tokens(text: bytes) -> Iterator[tuple[int, str, int]]:
    """Yield each token's offset, its word or first sign, and how many brackets are around it."""
    depth = 0
    start = re.compile(rb"\w+|.?", re.DOTALL)
    for offset, _ in duckdb.tokenize(text.decode()):
        word = match[0].decode(errors="replace").lower() if (match := start.match(text, offset)) else ""
        depth -= word in (")", "]", "}")
        yield offset, word, depth
        depth += word in ("(", "[", "{")
