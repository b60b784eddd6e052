"""What the SQL editor knows: the tables, DuckDB's words, the columns of named files, and an error's place."""

import re
from functools import cache
from typing import Any

import duckdb
import msgspec

from p2pmr.errors import BadInput
from p2pmr.queries.client import AsyncClient
from p2pmr.tables.sql import guard, syntax
from p2pmr.tables.sql.engine import session
from p2pmr.tables.sql.functions import catalog
from p2pmr.tables.sql.listing import known_tables

DESCRIBE_SECONDS = 10
_TOKEN = re.compile(r"""'(?:[^']|'')*'?|"(?:[^"]|"")*"?|\$?\w+|[^\w\s'"(),]+|\S""")
_NAMED = re.compile(
    r"""(?:with name|has no option|parameter) (\$?\w+)|types '([^(]+)\("""
    r"""|(?<!\w)'([^']+)'|"([^"]+)"|^(\S+):\s"""
)
"""Finds the name that a message is about."""


class Named(msgspec.Struct, forbid_unknown_fields=True):
    """A table as a query writes it, such as `read_csv('a.csv')`, and the peers to ask about it."""

    table: str
    on: str = ""


class Refusal(msgspec.Struct, forbid_unknown_fields=True):
    query: str
    message: str


@cache
def vocabulary() -> dict[str, Any]:
    with session() as engine:
        keywords = engine.run("SELECT keyword_name, keyword_category <> 'unreserved' FROM duckdb_keywords()")
        functions = engine.run(
            "SELECT DISTINCT function_name FROM duckdb_functions() "
            "WHERE function_type IN ('scalar', 'aggregate', 'macro', 'window') "
            r"AND function_name ~ '[a-z]\w*' AND function_name NOT LIKE 'icu%' ORDER BY 1"
        )
    return {
        "tables": [each._asdict() for each in known_tables()],
        "keywords": [word for word, _ in keywords],
        "reserved": [word for word, is_reserved in keywords if is_reserved],
        "functions": [name for (name,) in functions if name not in catalog().forbidden],
    }


async def columns(client: AsyncClient, named: Named) -> list[list[str]]:
    """Return the name and the type of each column, as the peers find them in their files."""
    result = await client.run(
        "sql",
        {"query": f"DESCRIBE FROM {named.table}"},
        on=named.on or None,
        alive=True,
        timeout=DESCRIBE_SECONDS,
        partial=True,
    )
    return [row[:2] for row in result.value["rows"]] if result.value else []


def places(refusal: Refusal) -> list[tuple[int, int]]:
    """Return the start and the end, in characters, of each part of the query that the message is about."""
    query = refusal.query
    if len(query) > guard.MAX_CHARACTERS or "\0" in query:
        return []
    text = query.encode()

    def token_at(offset: int) -> tuple[int, int]:
        start = len(text[:offset].decode(errors="ignore"))
        found = _TOKEN.search(query, start)
        return found.span() if found else (max(0, len(query.rstrip()) - 1), len(query.rstrip()))

    if refusal.message.endswith("^"):
        try:
            position = syntax.read(query).get("position")
        except (BadInput, RecursionError):
            return []
        return [] if position is None else [token_at(int(position))]
    if not (named := _NAMED.search(refusal.message.partition("\n")[0])):
        return []
    name = named[named.lastindex or 0].lower()
    spans = (token_at(offset) for offset, _ in duckdb.tokenize(query))
    return [(start, end) for start, end in spans if query[start:end].strip("'\"").lower() == name]
