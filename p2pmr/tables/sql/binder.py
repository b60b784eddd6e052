"""Asks DuckDB for the columns of a query, or of a part of it, over empty tables."""

import re
from collections.abc import Collection, Mapping

import pyarrow as pa

from p2pmr.errors import BadInput
from p2pmr.tables.formats import TIMESTAMP
from p2pmr.tables.source import FILENAME
from p2pmr.tables.sql import sources, syntax
from p2pmr.tables.sql.engine import Context, Session, quoted
from p2pmr.tables.sql.functions import is_constant, reads_clock
from p2pmr.tables.sql.steps import Columns, Scan
from p2pmr.tables.sql.syntax import CTE, Node
from p2pmr.tables.times import TIME_NAMES

_UNKNOWN = re.compile(
    r'(?:Referenced column|does not have a column named|Could not find key|Referenced table) "(.+?)"(?!")'
    r'|Column "(.+?)" (?:in \w+ list not found|does not exist|was selected but was not found)'
    r'|Macro "?(user)"?\(\)|No matching columns found that match regex "(.+)"'
)


class UnknownColumn(BadInput):
    """The query names a column that no schema has. A schema from whole files may have it."""

    def __init__(self, message: str, name: str = "") -> None:
        super().__init__(message)
        self.name = name


class Binder:
    """Knows the columns of every scan, and binds any query over them."""

    def __init__(self, engine: Session, context: Context) -> None:
        self.engine, self.context = engine, context
        self.scans: dict[str, Scan] = {}
        self.ctes: list[Node] = []
        """The definition of each CTE, so that a part that reads one binds apart from its query."""
        self.nulls_are_text = True
        """Whether a column with no value is text. If not, it has DuckDB's type that fits anywhere."""
        self._known: dict[str, Columns | None] = {}

    def add(self, name: str, table: sources.Table, schema: pa.Schema, extra: list[str]) -> None:
        """Define a scan with the columns of `schema`, and those of `extra`: `peer`, `filename` or both."""
        fields = [*schema, *(pa.field(each, pa.string()) for each in extra)]
        typed = [
            each.with_type(self._type_of_empty(each.name)) if each.type == pa.null() else each
            for each in fields
        ]
        self.engine.register("__schema", pa.schema(typed).empty_table())
        read = pa.schema([each for each in fields if each.name not in extra or each.name == FILENAME])
        types = [type for _, type in self.describe("FROM __schema")]
        columns = list(zip([each.name for each in fields], types, strict=True))
        self.scans[name] = Scan(name, table.source, columns, read)
        self.engine.run(self.scans[name].view())

    def _type_of_empty(self, name: str) -> pa.DataType:
        if self.nulls_are_text:
            return pa.string()
        return TIMESTAMP if name in TIME_NAMES else pa.null()  # the functions of times need a type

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
        if isinstance(value, str) and re.fullmatch("[0-9]{1,12}", value):  # as a parameter is given
            value = int(value)
        return value if type(value) is int and 0 <= value < 1 << 40 else None


def explained(error: BadInput, tables: Mapping[str, Columns], mentioned: Collection[str]) -> BadInput:
    """Return the error to show for one from binding a query that has the words `mentioned`."""
    text = str(error)
    if not (match := _UNKNOWN.search(text)):
        used = {
            name: type for columns in tables.values() for name, type in columns if name.lower() in mentioned
        }
        return BadInput(_with_remedy(text, used))
    name = next(group for group in match.groups() if group)
    names = {table: [each for each, _ in columns] for table, columns in tables.items()}
    candidates = re.findall(r'"(?:\w+\.)?([^"]+)"', text.partition("Candidate bindings")[2])
    known = [*candidates, *(each for own in names.values() for each in own)]
    if "Referenced table" in text:
        return UnknownColumn(f"unknown table or column {name!r}{sources.nearest(name, known)}", name)
    if name.lower() in map(str.lower, known):
        return UnknownColumn(f"the column {name!r} cannot be seen where the query uses it: {text}", name)
    lists = "".join(
        f" {table} has: {', '.join(own[:40])}{', ...' * (len(own) > 40)}." for table, own in names.items()
    )
    is_value = name.isupper() or not name.isidentifier()
    quotes = " Text goes in single quotes, and a name in double ones." * is_value
    return UnknownColumn(f"unknown column {name!r}{sources.nearest(name, known)}{lists}{quotes}", name)


def _with_remedy(text: str, used: Mapping[str, str]) -> str:
    """Return DuckDB's message with a remedy that works here. `used` has the types of the query's columns."""
    if extension := re.search(r"exists in the (\w+) extension", text):
        remedy = "; to test an address, write in_network(client, '10.0.0.0/8')" * (extension[1] == "inet")
        return f"the query needs DuckDB's extension {extension[1]}, and none can be loaded here{remedy}"
    if not re.match("No function matches|Cannot (compare|mix) values", text):
        return text
    first = text.partition("\n")[0]
    if not (names := [name for name, type in used.items() if re.search(rf"\b{re.escape(type)}\b", first)]):
        return text
    types = ", ".join(f"{name} is {used[name]}" for name in names)
    column = "COLUMN" if len(names) > 1 else names[0] if names[0].isidentifier() else quoted(names[0])
    if all(used[name] == "VARCHAR" for name in names):
        casts = f"{column}::DOUBLE for a number, or {column}::INTERVAL for text such as 250ms"
        return f"{first}\n{types}. Write {casts}."
    return f"{text}\n{types}."
