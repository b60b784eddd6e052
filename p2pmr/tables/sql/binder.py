"""Asks DuckDB for the columns of a query, or of a part of it, over empty tables."""

import re
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from p2pmr.errors import BadInput
from p2pmr.tables.source import FILENAME
from p2pmr.tables.sql import sources, syntax
from p2pmr.tables.sql.engine import Context, Session
from p2pmr.tables.sql.functions import is_constant, reads_clock
from p2pmr.tables.sql.steps import Columns, Scan
from p2pmr.tables.sql.syntax import CTE, Node

_UNKNOWN = re.compile(
    r'(?:Referenced column|does not have a column named|Could not find key|Referenced table) "(.+?)"(?!")'
    r'|Column "(.+?)" (?:in \w+ list not found|does not exist|was selected but was not found)'
    r'|Macro "?(user)"?\(\)|No matching columns found that match regex "(.+)"'
)


class UnknownColumn(BadInput):
    """The query names a column that no schema has. A schema from whole files may have it."""


class Binder:
    """Knows the columns of every scan, and binds any query over them."""

    def __init__(self, engine: Session, context: Context) -> None:
        self.engine, self.context = engine, context
        self.scans: dict[str, Scan] = {}
        self.ctes: list[Node] = []
        """The definition of each CTE, so that a part that reads one binds apart from its query."""
        self._known: dict[str, Columns | None] = {}

    def add(self, name: str, table: sources.Table, schema: pa.Schema, extra: list[str]) -> None:
        """Define a scan with the columns of `schema`, and those of `extra`: `peer`, `filename` or both."""
        fields = [*schema, *(pa.field(each, pa.string()) for each in extra)]
        typed = [each.with_type(pa.string()) if pa.types.is_null(each.type) else each for each in fields]
        self.engine.register("__schema", pa.schema(typed).empty_table())
        read = pa.schema([each for each in fields if each.name not in extra or each.name == FILENAME])
        types = [type for _, type in self.describe("FROM __schema")]
        columns = list(zip([each.name for each in fields], types, strict=True))
        self.scans[name] = Scan(name, table.source, columns, read)
        self.engine.run(self.scans[name].view())

    def describe(self, sql: str) -> Columns:
        """Return the columns of `sql`. Raises BadInput if it does not bind."""
        return [(name, type) for name, type, *_ in self.engine.run(f"DESCRIBE ({sql})")]

    def columns(self, query: Node) -> Columns | None:
        """Return the columns of `query`, or None if it does not bind alone, as when it is correlated."""
        if syntax.tables(query, CTE):
            own = {entry["key"] for entry in query["cte_map"]["map"]}
            outer = [entry for entry in self.ctes if entry["key"] not in own]
            query = query | {"cte_map": {"map": outer + query["cte_map"]["map"]}}
        sql = syntax.sql_of(query)
        if sql not in self._known:
            try:
                self._known[sql] = self.describe(sql)
            except BadInput:
                self._known[sql] = None
        return self._known[sql]

    def names(self, source: Node) -> list[str]:
        """Return the names of the columns of a FROM clause, in lower case."""
        return [name.lower() for name, _ in self.columns(syntax.select([syntax.STAR], source)) or ()]

    def whole_number(self, expression: Node | None) -> int | None:
        """Return the value of a LIMIT or an OFFSET, if it is a constant whole number."""
        if not expression or not is_constant(expression) or reads_clock(expression):
            return None
        value = self.engine.run(syntax.sql_of(syntax.select([expression])))[0][0]
        return value if type(value) is int and 0 <= value < 1 << 40 else None


def explained(error: BadInput, columns: Mapping[str, Any]) -> BadInput:
    """Return the error to show for one from binding. `columns` has the names of each table's columns."""
    text = str(error)
    if not (match := _UNKNOWN.search(text)):
        return error
    name = next(group for group in match.groups() if group)
    candidates = re.findall(r'"(?:\w+\.)?([^"]+)"', text.partition("Candidate bindings")[2])
    known = [*candidates, *(each for names in columns.values() for each in names)]
    if "Referenced table" in text:
        return UnknownColumn(f"unknown table or column {name!r}{sources.nearest(name, known)}")
    if name.lower() in map(str.lower, known):
        return UnknownColumn(f"the column {name!r} cannot be seen where the query uses it: {text}")
    lists = "".join(
        f" {table} has: {', '.join(names[:40])}{', ...' * (len(names) > 40)}."
        for table, names in columns.items()
    )
    return UnknownColumn(f"unknown column {name!r}{sources.nearest(name, known)}{lists}")
