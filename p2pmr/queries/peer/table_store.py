"""Stores a peer's table on disk, so that after a restart it still knows whom to expect."""

from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

import msgspec

from p2pmr.common import home
from p2pmr.errors import BadInput
from p2pmr.queries.node.table import Member, Table

FORMAT = 2
"""Format 1 has no stopped members and no origins, and is read as it is."""


class _Stored(msgspec.Struct):
    members: tuple[Member, ...] = ()
    seeds: tuple[str, ...] = ()


def path_for(name: str) -> Path:
    return home.folder() / "peers" / f"{quote(name, safe='')[:200]}.json"


def load(path: Path, seeds: Sequence[str], address: str) -> Table:
    """Return the stored table, or an empty one if the peer at `address` is told to join elsewhere."""
    try:
        stored = msgspec.convert(home.read_record(path, FORMAT) or {}, _Stored)
    except msgspec.ValidationError:
        raise BadInput(f"{path} is damaged; restore or remove it") from None
    familiar = {*stored.seeds, *(member.address for member in stored.members)}
    others = set(seeds) - {address}  # one list of seeds for a whole pool names this peer too
    return Table() if others and familiar.isdisjoint(others) else Table().put(Table().news_in(stored.members))


def save(path: Path, table: Table, seeds: Sequence[str]) -> None:
    stored = _Stored(tuple(table.members[name] for name in table.ring), tuple(seeds))
    home.write_record(path, FORMAT, msgspec.to_builtins(stored))
