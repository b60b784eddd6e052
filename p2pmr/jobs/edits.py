"""Noticing an edit to a job's input that keeps its size, its time and its two ends.

A map task commits a checksum of what it read, and a stamp of its files' change times, which no tool can set.
If the stamp is later another, as after an edit but also after a rename, chmod or append, that task's input is
read again and compared. So a job whose input is left alone reads it once.
"""

import os
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial

from p2pmr.errors import BadInput
from p2pmr.jobs import inputs
from p2pmr.jobs.state.records import Commit, MapInput, Piece, Settings
from p2pmr.jobs.transfers import checksum

Suspect = tuple[MapInput, int, frozenset[str] | None]
"""A task's input that may have been edited, the checksum that it had, and the columns that were used."""


class Edited(BadInput):
    """An input was edited after a map task had read it."""


def can_be_edited(task: MapInput) -> list[Piece]:
    """Return the task's pieces on a disk that all workers see. An object's version shows every change."""
    return [piece for piece in task.pieces if piece.file.size and not (piece.file.is_object or piece.peer)]


def stamp(task: MapInput) -> int | None:
    """Return a number that changes with any of the task's files, or None if one has lost its name."""
    times = []
    for file in (piece.file for piece in can_be_edited(task)):
        try:
            status = os.stat(file.real)
        except OSError:
            return None
        if status.st_ino != file.inode and status.st_mtime_ns != file.modified:
            return None
        times.append(status.st_ctime_ns)
    return zlib.crc32(repr(times).encode())


class Checksums:
    """Computes the checksums of the pieces that one attempt reads."""

    def __init__(self, settings: Settings, tick: Callable[[], None] = lambda: None) -> None:
        self._settings, self._tick = settings, tick
        self._of_piece: dict[Piece, int] = {}
        self.columns: frozenset[str] | None = None
        """The only columns of a Parquet file that count."""

    def read(self, piece: Piece) -> Iterator[bytes]:
        """Yield the piece's text, or its bytes in a binary format, and keep their checksum."""
        is_text = inputs.format_of(piece, self._settings) not in ("bytes", "parquet")
        read, total = inputs.texts_of if is_text else partial(inputs.bytes_of, columns=self.columns), 0
        for data in read(piece, self._settings):
            total = checksum(data, total)
            yield data
        self._of_piece[piece] = total

    def read_through(self, pieces: Iterable[Piece]) -> None:
        """Read the pieces that have no checksum yet."""
        for piece in pieces:
            for _ in () if piece in self._of_piece else self.read(piece):
                self._tick()

    def of_task(self, task: MapInput) -> int | None:
        """Return the checksum of a task's input on disk, if it has any. Unread pieces are read now."""
        self.read_through(pieces := can_be_edited(task))
        return zlib.crc32(repr([self._of_piece[piece] for piece in pieces]).encode()) if pieces else None


def suspects(tasks: Sequence[MapInput], commits: Mapping[int, Commit]) -> list[Suspect]:
    """Return the committed tasks whose files have changed in any way since they were read."""
    read = ((tasks[number].only(commit.only), commit) for number, commit in commits.items())
    return [
        (task, commit.input_checksum, commit.used_columns)
        for task, commit in read
        if commit.input_checksum is not None
        and (commit.input_stamp is None or commit.input_stamp != stamp(task))
    ]


def check(found: Iterable[Suspect], settings: Settings, tick: Callable[[], None] = lambda: None) -> None:
    """Raise BadInput if a suspect's input now has another checksum. Input that is gone passes."""
    for task, before, columns in found:
        checksums = Checksums(settings, tick)
        checksums.columns = columns
        try:
            now = checksums.of_task(task)
        except BadInput:
            continue
        if now != before:
            raise Edited(*inputs.changed(f"the input ({inputs.describe(task, settings)})").args)
