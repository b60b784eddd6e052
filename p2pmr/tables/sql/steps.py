"""A plan, as plain data: the steps that the peers and relays run, and the query that finishes them."""

from dataclasses import dataclass, field

import pyarrow as pa

from p2pmr.tables.formats import Limit
from p2pmr.tables.source import Source
from p2pmr.tables.sql.engine import Context, literal, quoted
from p2pmr.tables.sql.sources import PEER
from p2pmr.tables.sql.syntax import Node
from p2pmr.tables.times import Window

COUNT = "__n"
"""The column that says how many rows a group stands for."""

COPY = "__copy"
"""The column that numbers a group's repeats, where the entry peer needs each of its rows."""

PASSED = "__passed"
"""The sequence that counts the rows that pass a filter, where only the best of them are sent."""

JOINED = "__joined"
"""The sequence that counts the rows that go into a join or an `unnest`, which can multiply them."""

Columns = list[tuple[str, str]]
"""Names, and DuckDB's types."""


@dataclass(frozen=True)
class Bound:
    """A least or greatest value that a filter allows a column."""

    path: tuple[str, ...]
    upper: bool
    values: tuple[Node, ...]
    """One, or those of an IN, of which the loosest counts."""
    slack: float = 0.001
    """Seconds by which a row may lie beyond the value and still pass."""


@dataclass(frozen=True)
class Scan:
    """What one step reads from one source on each peer."""

    name: str
    source: Source
    columns: Columns
    """All that the query could name. Those that are not read are null, and unused."""
    schema: pa.Schema
    """The columns to read. With none, only the number of rows counts."""
    all_columns: bool = False
    """The query asks for every column, so one that the schema lacks would be missed."""
    by_peer: bool = False
    """The query reads the column `peer`."""
    is_joined: bool = False
    """The peers join it with tables that they all have."""
    needed: tuple[str, ...] = ()
    """The columns that some line must have, or the answer would pass over all lines in silence."""
    bounds: tuple[Bound, ...] = ()
    window: Window | None = None
    """Rows whose time is outside it cannot pass the filter."""
    limits: tuple[Limit, ...] = ()
    """Nor can the rows of a Parquet file that are beyond one of these."""

    def view(self, rows: str | None = None, peer: str = "") -> str:
        """Return the statement that defines this scan over the table `rows`, or as empty."""
        values = {PEER: literal(peer)} | {name: quoted(name) for name in self.schema.names} if rows else {}
        items = (
            f"CAST({values.get(name, 'NULL')} AS {type}) AS {quoted(name)}" for name, type in self.columns
        )
        return f"CREATE OR REPLACE TEMP VIEW {self.name} AS SELECT {', '.join(items)} " + (
            f"FROM {rows}" if rows else "WHERE false"
        )


@dataclass(frozen=True)
class Step:
    """The part of a query that runs on each peer, and how its results merge."""

    name: str
    """The table that holds the merged results, for `reduce` and for the plan's `finish`."""
    scans: tuple[Scan, ...]
    template: str
    """A query with that table's columns and types, which Arrow alone does not keep."""
    map: str
    reduce: str | None = None
    """Makes several results smaller. With none, they are only put together."""
    grouped: bool = False
    """Each row stands for COUNT rows."""
    has_intervals: bool = False
    """Its states may hold intervals, which their types do not show."""
    limit: int | None = None
    """The most rows that `reduce` leaves."""
    notes: tuple[str, ...] = ()
    """What the peers do after they read, in words."""
    context: Context = field(default_factory=Context)


@dataclass(frozen=True)
class Plan:
    """How one query runs on a pool."""

    steps: tuple[Step, ...]
    finish: str
    described: tuple[Scan, ...] = ()
    """The scans of which `finish` needs only the columns."""
    setup: tuple[str, ...] = ()
    """Statements that `finish` needs first."""
    notes: tuple[str, ...] = ()
    """What the entry peer does, in words."""
    has_join: bool = False
    """A join or a test against a subquery may drop rows that the steps have counted as used."""
    context: Context = field(default_factory=Context)
