"""The process's one in-memory DuckDB, which can reach nothing outside itself, and sessions on it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache
from typing import Any

import duckdb
import pyarrow as pa

from p2pmr.errors import BadInput
from p2pmr.tables import networks
from p2pmr.tables.system import versions

DEFAULT_MEMORY = 1 << 30
BATCH_ROWS = 1 << 16

_SETTINGS: dict[str, Any] = {
    "enable_external_access": False,
    "python_enable_replacements": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "allow_community_extensions": False,
    "allow_persistent_secrets": False,
    "temp_directory": "",
    "memory_limit": f"{DEFAULT_MEMORY}B",
    # Our readers give one batch at a time, so more threads would only wait, and cost time to start.
    "threads": 1,
    "async_threads": 0,
}

_NOW = "getvariable('now')::TIMESTAMPTZ"
CLOCKS = {
    "now": _NOW,
    "get_current_timestamp": _NOW,
    "transaction_timestamp": _NOW,
    "current_date": f"{_NOW}::DATE",
    "today": f"{_NOW}::DATE",
    "get_current_time": f"{_NOW}::TIMETZ",
    "current_localtimestamp": f"{_NOW}::TIMESTAMP",
    "current_localtime": f"{_NOW}::TIMESTAMP::TIME",
}
"""Macros that stand in for DuckDB's clock functions, so that every peer has the caller's time."""

_MACROS = [
    *(f'"{name}"() AS {value}' for name, value in CLOCKS.items()),
    f"age(a) AS system.main.age({_NOW}::DATE::TIMESTAMP, a), (a, b) AS system.main.age(a, b)",
    # Logs have a column `user`. Where it is missing, DuckDB would read the word as user() and give 'duckdb'.
    '"user"(unused) AS NULL',
]


class TooLarge(BadInput):
    """A query needs more memory than the limit, or gives more than may be sent."""


@dataclass(frozen=True)
class Context:
    """What the caller fixes for a query, apart from its text."""

    params: Mapping[str, Any] = field(default_factory=dict)
    tables: Mapping[str, pa.Table] = field(default_factory=dict)
    now: datetime | None = None
    zone: str = "UTC"


class _Stream:
    """Arrow data with only the C interface. Given more, DuckDB would hand its filters to Arrow's engine."""

    def __init__(self, rows: pa.Table | pa.RecordBatchReader) -> None:
        self.__arrow_c_stream__ = rows.__arrow_c_stream__
        self.__arrow_c_schema__ = rows.schema.__arrow_c_schema__


class Session:
    """A connection with its own temporary tables. DuckDB's errors leave it as BadInput."""

    def __init__(self, connection: duckdb.DuckDBPyConnection, params: Mapping[str, Any]) -> None:
        self._connection = connection
        self._params = params

    def run(self, sql: str, values: list[Any] | None = None) -> list[tuple[Any, ...]]:
        """Return the rows of `sql`. Its parameters are `values`, or else the caller's."""
        with _translated():
            return self._connection.execute(sql, values or self._used(sql)).fetchall()

    def batches(self, sql: str, as_text: Sequence[str] = ()) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
        """Return the schema of `sql`, and its rows as they come. The session is busy until they end.

        If a column's type holds one of the names `as_text`, all intervals come as text.
        """
        with _translated():
            rows = self._connection.sql(sql, params=self._used(sql) or None)
            if any(name in str(rows.types) for name in as_text):
                rows = self._with_text_for_intervals(rows)
            reader = rows.to_arrow_reader(BATCH_ROWS)

        def read() -> Iterator[pa.RecordBatch]:
            with _translated():
                yield from reader

        return reader.schema, read()

    def _with_text_for_intervals(self, rows: duckdb.DuckDBPyRelation) -> duckdb.DuckDBPyRelation:
        empty = rows.limit(0).to_arrow_table()  # only Arrow's types show what is inside a state
        types = map(str, self._connection.from_arrow(empty).types)
        items = (
            f"{intervals_as_text(quoted(name), type)} AS {quoted(name)}"
            for name, type in zip(rows.columns, types, strict=True)
        )
        return rows.project(", ".join(items))

    def register(self, name: str, rows: pa.Table | pa.RecordBatchReader) -> None:
        """Make `rows` a table of this session, without a copy."""
        with _translated():
            self._connection.register(name, _Stream(rows))

    def _used(self, sql: str) -> dict[str, Any]:
        """Return the parameters that `sql` names. DuckDB refuses any others."""
        if not self._params:
            return {}
        names = {name.lower() for name in self._connection.extract_statements(sql)[0].named_parameters}
        return {name: value for name, value in self._params.items() if name in names}


@contextmanager
def session(context: Context | None = None) -> Iterator[Session]:
    """Give a new session, with the time, zone, parameters and tables of `context`."""
    with _database().cursor() as connection:
        opened = Session(connection, context.params if context else {})
        if context:
            opened.run(f"SET TimeZone = {literal(context.zone)}")
            if context.now:
                opened.run(f"SET VARIABLE now = {literal(context.now.isoformat())}")
            for name, table in context.tables.items():
                opened.register(name, table)
        yield opened


def limit_memory(size: int) -> None:
    """Let the engine of this process use `size` bytes."""
    with session() as opened:
        opened.run(f"SET memory_limit = '{size:d}B'")


def quoted(name: str) -> str:
    """Return `name` as an SQL identifier."""
    return '"' + name.replace('"', '""') + '"'


def intervals_as_text(column: str, type: str) -> str:
    """Return an expression for a column, with text for each interval. Arrow's wrap round after 292 years."""
    textual = re.sub(r"\bINTERVAL(?=$|[,)\[])", "VARCHAR", type)
    return column if textual == type else f"{column}::{type}::{textual}"


def literal(text: str) -> str:
    """Return `text` as an SQL string."""
    return "'" + text.replace("'", "''") + "'"


@cache
def _database() -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(config=_SETTINGS)
    versions.register(connection)
    networks.register(connection)
    for macro in _MACROS:
        connection.execute(f"CREATE MACRO {macro}")
    # No query can hold a SET, so these two stay ours.
    connection.execute("SET allowed_configs = ['TimeZone', 'memory_limit']; SET lock_configuration = true")
    return connection


@contextmanager
def _translated() -> Iterator[None]:
    """Turn DuckDB's errors, which come as Arrow's in mid-stream, into ours, without the rewritten SQL."""
    try:
        yield
    except (duckdb.Error, pa.ArrowException, OSError) as error:
        text = re.split(r"\n+(?:LINE \d+:|Stack Trace:)", str(error))[0].strip()
        if text.startswith(("INTERNAL", "FATAL")):
            _database.cache_clear()  # DuckDB refuses all work after these
        if text.startswith("Out of Memory"):
            raise TooLarge(
                "the query needs more memory than its limit; filter more rows, group by fewer values, "
                "or use approx_count_distinct and approx_quantile"
            ) from None
        if status := re.search(r"convert string '([1-5]\d?)(x+)' to INT", text, re.IGNORECASE):
            low, high = (status[1] + digit * len(status[2]) for digit in "09")
            text += f"; for a class of statuses, write status BETWEEN {low} AND {high}"
        raise BadInput(re.sub(r"^[\w ]+ Error: (Python exception .*? UDF: \w+: )?", "", text)) from None
