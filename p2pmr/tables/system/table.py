"""What all system tables share: their rows come from the host, which several peers may have in common."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import islice
from typing import Any, NamedTuple

import pyarrow as pa

from p2pmr.files.reader import Reader
from p2pmr.tables.formats import Format
from p2pmr.tables.strays import escape_text
from p2pmr.tables.system import machine

DUPLICATE = "duplicate"
ROWS_AT_ONCE = 4096

Row = dict[str, Any]


class Peer(NamedTuple):
    """The peer whose rows are asked for."""

    name: str
    address: str
    tags: Mapping[str, str]
    first_to_see: Mapping[str, str]
    """The first by name of the query's peers that have each of the `SystemTable.views`."""
    is_column: bool = False
    """Whether the query reads the column `peer`, and so tells the peers of one host apart."""

    def is_duplicate(self, view: str) -> bool:
        return self.first_to_see.get(view, self.name) != self.name


NOBODY = Peer("", "", {}, {})


class SystemTable(Format):
    """A table with fixed columns. What several peers see is one row, unless the query tells them apart."""

    schema: pa.Schema

    def views(self) -> list[str]:
        """Return names for what the rows describe. Peers that see the same thing give it the same name."""
        return []

    def rows(self, reader: Reader, peer: Peer, names: Collection[str]) -> Iterable[Row]:
        """Return rows with at least the columns `names`. What cannot be seen goes in `reader.unreadable`."""
        raise NotImplementedError

    def is_by_peer(self, peer: Peer, names: Collection[str]) -> bool:
        """Return whether each peer gives all the rows that it sees to a query of the columns `names`."""
        return peer.is_column

    def may_be_added_up(self, names: Collection[str]) -> bool:
        """Return whether a query of these columns can count a thing once for each peer that sees it."""
        return True

    def describe(self, reader: Reader, whole: bool) -> pa.Schema:
        return self.schema

    def batches(self, reader: Reader, schema: pa.Schema, peer: Peer) -> Iterator[pa.RecordBatch]:
        """Yield the rows with the columns of `schema`."""
        names = schema.names
        others = sorted({peer.first_to_see[view] for view in self.views() if peer.is_duplicate(view)})
        rows, usual = iter(self.rows(reader, peer, names)), {DUPLICATE: bool(others)}
        if DUPLICATE not in names and not self.is_by_peer(peer, names):
            rows = (row for row in rows if not row.get(DUPLICATE, bool(others)))
        elif DUPLICATE not in names and others and self.may_be_added_up(names):
            reader.notes.append(
                f"Rows of {self.source.format} are also those of {', '.join(others)}; "
                f"to count or add up each once, write WHERE NOT {DUPLICATE}."
            )
        while some := list(islice(rows, ROWS_AT_ONCE)):
            valid = [{name: _valid(row.get(name, usual.get(name))) for name in names} for row in some]
            yield pa.RecordBatch.from_struct_array(pa.array(valid, pa.struct(schema)))


def namespace(kind: str) -> str:
    """Return the name of this process's view of the kernel's `pid` or `net`."""
    path = f"/proc/self/ns/{kind}"
    return f"{machine.identity()} {os.readlink(path) if os.path.islink(path) else kind}"


def _valid(cell: Any) -> Any:
    if isinstance(cell, Mapping):
        return [(_valid(key), _valid(item)) for key, item in cell.items()]
    return escape_text(cell) if isinstance(cell, str) and not cell.isascii() else cell
