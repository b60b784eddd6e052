"""Input on the peers' own disks: how a submitter asks for its listing, and how a peer makes its part.

The job half knows no pool. An engine that has one lends its `Lister` while a job is submitted.
"""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from p2pmr.errors import BadInput
from p2pmr.files.shared.folders import Folder
from p2pmr.files.splits import Split
from p2pmr.jobs import inputs, splitting
from p2pmr.jobs.state.records import Limits, Piece, PoolRequest

PREFIX = "pool:"


class Listed(Struct, frozen=True):
    """One peer's part of the input."""

    pieces: list[Piece]
    notes: list[str]
    columns: bytes
    """The schema of its rows, for a log format whose types follow from the values."""
    folders: tuple[Folder, ...]
    """The served folders that hold its files, in the form that tells whether another peer serves them."""


class PoolListing(NamedTuple):
    on: str | None
    listed: dict[str, Listed]
    absent: dict[str, str]
    """The peers that are dead, stopped or silent, with the reason."""
    failed: dict[str, str]
    """The peers that cannot list the files or run a job, with the reason."""


Lister = Callable[[PoolRequest, Limits, Sequence[str]], PoolListing]
"""Has the named peers list their files, or with no names all that are targeted."""
_lister: ContextVar[Lister | None] = ContextVar("lister", default=None)


def is_on_peers(given: object) -> bool:
    given = os.fspath(given) if isinstance(given, os.PathLike) else given
    return isinstance(given, str) and given.startswith(PREFIX) and not os.path.lexists(given)


def patterns_in(given: Sequence[object]) -> tuple[str, ...]:
    return tuple(str(each).removeprefix(PREFIX) for each in given if is_on_peers(each))


@contextmanager
def listing_by(lister: Lister | None) -> Iterator[None]:
    token = _lister.set(lister)
    try:
        yield
    finally:
        _lister.reset(token)


def ask(request: PoolRequest, limits: Limits, peers: Sequence[str] = ()) -> PoolListing:
    if not all(request.patterns) or any(re.match("//[^/]", each) for each in request.patterns):
        raise BadInput(
            f"{PREFIX} needs a file, folder or glob right after it, as in {PREFIX}nginx/access.log*"
        )
    if (lister := _lister.get()) is None:
        raise BadInput(
            f"{PREFIX}{request.patterns[0]} is on the peers' disks, which only a job on the pool reads"
        )
    return lister(request, limits, peers)


def own_part(
    request: PoolRequest,
    peer: str,
    splits: Sequence[Split],
    bases: Sequence[str],
    folders: tuple[Folder, ...],
) -> Listed:
    """Return this peer's part, with all that the submitter could learn only by reading the files."""
    settings = request.settings
    same = {piece.file.path for piece in request.known if not inputs.has_changed(piece)}
    splits = [split for split in splits if split.file.path not in same]
    files = [split.file for split in splits]
    wholes, notes = inputs.as_pieces(files, request.patterns, settings, bases, peer)
    pieces: list[Piece] = []
    for whole, (file, start, end) in zip(wholes, splits, strict=True):
        is_first = start <= file.start
        if not splitting.can_be_cut(whole, settings) or request.lines_per_task:
            pieces += [whole] * is_first  # of the peers that share it, the one with its start
        else:
            pieces.append(
                whole if is_first and end in (None, file.size) else replace(whole, start=start, end=end)
            )
    columns = inputs.log_columns(pieces, settings)
    if request.lines_per_task:
        pieces = [task.pieces[0] for task in splitting.by_lines(pieces, request.lines_per_task, settings)]
        pieces = [replace(piece, weight=inputs.weight_of(piece)) for piece in pieces]
    pieces = [part for piece in pieces for part in splitting.in_row_groups(piece, settings)]
    return Listed(pieces, notes, columns, folders)
