"""What must be done to a query's text before DuckDB parses it."""

import re
from collections.abc import Iterator

import duckdb

from p2pmr.tables.sql import guard

PIVOT_VALUES = "__pivot"
"""Stands for a PIVOT's values, if the column lists none, and marks the query that gives them, if any."""

_Token = tuple[int, str, int]
_END_OF_ON = {"join", "using", "group", "order", "limit", "offset", "union", "except", "intersect", ";", ""}


def check_brackets(query: str) -> None:
    """Raise BadInput if the brackets of `query` nest so deeply that parsing it would be slow."""
    if any(depth > guard.MAX_BRACKETS for _, _, depth in _tokens(query.encode())):
        raise guard.too_deep()


def with_pivot_values(query: str) -> str:
    """Return `query` with a mark for each PIVOT column whose values come from rows.

    DuckDB gives no tree for a query with such a column.
    """
    text = query.encode()
    tokens = [*_tokens(text), (len(text), "", 0)]
    insertions = []
    for index, (_, word, _) in enumerate(tokens):
        if word in ("pivot", "pivot_wider") and tokens[index - 1][1] != ".":
            for column, end in _pivot_columns(tokens[index:]):
                own = [
                    i for i, (_, word, depth) in enumerate(column) if word == "in" and depth == column[0][2]
                ]
                values = column[own[-1] + 2 :] if own else []
                if not own:
                    insertions += [(column[0][0], " ("), (end, f"\n) IN {PIVOT_VALUES} ")]
                elif values and values[0][1] in ("select", "from", "with"):
                    insertions += [(values[0][0], f"NULL AS {PIVOT_VALUES}, ("), (values[-1][0], ")")]
    for offset, insertion in sorted(insertions, reverse=True):
        text = text[:offset] + insertion.encode() + text[offset:]
    return text.decode()


def _pivot_columns(tokens: list[_Token]) -> Iterator[tuple[list[_Token], int]]:
    """Yield the tokens and the end of each column after the ON of the PIVOT with which `tokens` start."""
    level, start = tokens[0][2], 0
    for index, (offset, word, depth) in enumerate(tokens):
        last = depth < level or (depth == level and word in _END_OF_ON)
        if 0 < start < index and (last or (depth == level and word == ",")):
            yield tokens[start:index], offset
            start = index + 1
        if last:
            return
        if not start and depth == level and word == "on":
            start = index + 1


def _tokens(text: bytes) -> Iterator[_Token]:
    """Yield each token's offset, its word or first sign, and how many brackets are around it."""
    depth = 0
    start = re.compile(rb"\w+|.?", re.DOTALL)
    for offset, _ in duckdb.tokenize(text.decode()):
        word = match[0].decode(errors="replace").lower() if (match := start.match(text, offset)) else ""
        depth -= word in (")", "]", "}")
        yield offset, word, depth
        depth += word in ("(", "[", "{")
