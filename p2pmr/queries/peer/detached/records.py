"""Keeps the state and output of detached commands in the peer's home, within limits of size and age."""

import asyncio
import contextlib
import hashlib
import re
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from p2pmr.common import home, logs
from p2pmr.errors import Error, Failed

FORMAT = 1
"""Of ID.json, which holds a `Record`, and of ID.output beside it, which holds an `Output` as MessagePack."""
MAX_BYTES = 256 << 20
MAX_RECORDS = 1000
KEEP_SECONDS = 7 * 24 * 3600.0
REMEMBER_SECONDS = 30 * 24 * 3600.0
"""Until then, a command that is no longer kept is known to have expired."""
RUNNING, EXITED, TIMED_OUT, STOPPED = "running", "exited", "timed out", "stopped"
LOST, EXPIRED = "lost in a restart", "expired"

Output = tuple[bytes, bytes, str, str]
"""Stdout, stderr, and the digest of either if it was cut."""
NO_OUTPUT: Output = (b"", b"", "", "")


class Record(msgspec.Struct, frozen=True):
    id: str
    operator: str
    command: str
    """Its start, as people would type it."""
    targets: str
    """All the peers that were meant to run it, as a target of names."""
    started: float
    size: int
    """The bytes of its output, or while it runs the most that it may take."""
    state: str = RUNNING
    why: str = ""
    exit_code: int | None = None
    ended: float = 0.0


class Excerpt:
    """The start and the end of a stream, of `limit` bytes together."""

    def __init__(self, limit: int) -> None:
        self._limit, self._data, self._whole = limit, bytearray(), hashlib.sha256()
        self.length = 0

    def add(self, data: bytes) -> None:
        self.length += len(data)
        self._whole.update(data)
        self._data += data
        if len(self._data) > 2 * self._limit:  # cutting at each piece would move the end again and again
            self._cut()

    def kept(self) -> tuple[bytes, str]:
        """Return the text, with a line in place of what was cut, and if any was, the digest of all."""
        if self.length <= self._limit:
            return bytes(self._data), ""
        self._cut()
        middle, gap = self._limit // 2, f"\n[p2pmr: {self.length - self._limit:,} bytes were cut here]\n"
        return bytes(self._data[:middle] + gap.encode() + self._data[middle:]), self._whole.hexdigest()

    def _cut(self) -> None:
        middle = self._limit // 2
        del self._data[middle : middle + len(self._data) - self._limit]


def pieces(kept: bytes, digest: str) -> list[tuple[int, bytes]]:
    """Return the parts of a stream that `Excerpt.kept` gave, each after its offset in the whole stream."""
    for gap in re.finditer(rb"\n\[p2pmr: ([0-9,]+) bytes were cut here\](?=\n)", kept) if digest else ():
        start, end = kept[: gap.start()], kept[gap.end() + 1 :]
        if len(start) == (len(start) + len(end)) // 2:  # elsewhere, the command itself has printed it
            return [(0, start), (len(start) + int(gap[1].replace(b",", b"")), end)]
    return [(0, kept)]


def past_limits(records: Iterable[Record], now: float) -> tuple[list[Record], list[Record]]:
    """Return the records whose output must go, and those that must go whole. The oldest go first."""
    expired, forgotten, used = [], [], 0
    for place, record in enumerate(sorted(records, key=lambda r: (r.state != RUNNING, -r.ended))):
        used += len(record.targets) + record.size
        if record.state == RUNNING:
            continue
        age, is_expired = now - record.ended, record.state == EXPIRED
        if place >= MAX_RECORDS or age > REMEMBER_SECONDS or (is_expired and used > 1.1 * MAX_BYTES):
            forgotten.append(record)
        elif not is_expired and (age > KEEP_SECONDS or used > MAX_BYTES):
            expired.append(record)
            used -= record.size
    return expired, forgotten


class Records:
    """One peer's records. They stay in memory if it has no folder, or cannot write there."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self.by_id: dict[str, Record] = {}
        self.unreadable: dict[str, str] = {}
        """For the id of each record that cannot be read, why."""
        self._unsaved: dict[str, Output] = {}
        self._disk = ThreadPoolExecutor(1, "p2pmr-detached")  # one thread, so that writes stay in order

    def load(self) -> None:
        """Read what an earlier run of the peer has stored. What was running then is lost."""
        for path in self._folder.glob("*.json") if self._folder else ():
            try:
                record = msgspec.convert(home.read_record(path, FORMAT), Record)
            except (Error, msgspec.ValidationError) as error:
                self.unreadable[path.stem] = f"its record cannot be read: {error}"
                continue
            self.by_id[record.id] = replace(record, state=LOST) if record.state == RUNNING else record

    async def save(self, record: Record, output: Output) -> str:
        """Store a command's state, and return why it is in memory only, or ""."""
        self.by_id[record.id], self._unsaved[record.id] = record, output
        if self._folder is None:
            return ""
        try:
            await self._on_disk(_write, self._folder, record, output)
        except (Error, OSError) as error:
            logs.warning(f"a detached command is kept in memory only, since {self._folder} cannot be written")
            return str(error).rpartition(": ")[2]
        if self.by_id.get(record.id) is record:
            del self._unsaved[record.id]
        return ""

    async def output(self, record: Record) -> Output:
        if record.id in self._unsaved or self._folder is None:
            return self._unsaved.get(record.id, NO_OUTPUT)
        try:
            data = await self._on_disk((self._folder / f"{record.id}.output").read_bytes)
            return msgspec.msgpack.decode(data, type=Output)
        except (OSError, msgspec.DecodeError) as error:
            raise Failed(f"its output cannot be read: {error}") from None

    async def trim(self) -> None:
        """Drop what is past the limits, and date what was lost in a restart, so that it expires too."""
        now, writes = time.time(), []
        for record in [each for each in self.by_id.values() if each.state == LOST and not each.ended]:
            self.by_id[record.id] = dated = replace(record, ended=now)
            writes.append(self._on_disk(_try, _write, self._folder, dated, None))
        expired, forgotten = past_limits(self.by_id.values(), now)
        for record in expired:
            bare = replace(record, state=EXPIRED, command="", why="", exit_code=None, size=0)
            self.by_id[record.id] = bare
            self._unsaved.pop(record.id, None)
            writes.append(self._on_disk(_try, _expire, self._folder, bare))
        for record in forgotten:
            del self.by_id[record.id]
            self._unsaved.pop(record.id, None)
            writes.append(self._on_disk(_try, _remove, self._folder, f"{record.id}.*"))
        await asyncio.gather(*writes, self._on_disk(_try, _remove, self._folder, ".*"))  # a crash's drafts

    def _on_disk(self, work: Callable[..., Any], *args: Any) -> "asyncio.Future[Any]":
        return asyncio.get_running_loop().run_in_executor(self._disk, work, *args)


def _write(folder: Path, record: Record, output: Output | None) -> None:
    if output is not None:  # first, so that no record has ended without all of its output
        home.write_private(home.make_private(folder) / f"{record.id}.output", msgspec.msgpack.encode(output))
    home.write_record(folder / f"{record.id}.json", FORMAT, msgspec.structs.asdict(record))


def _expire(folder: Path, record: Record) -> None:
    _remove(folder, f"{record.id}.*")  # first, since the disk may be full
    _write(folder, record, None)


def _remove(folder: Path, pattern: str) -> None:
    for path in list(folder.glob(pattern)):
        path.unlink()


def _try(work: Callable[..., None], folder: Path | None, *args: Any) -> None:
    """Tidy the folder, if there is one. What fails is found again when the peer next starts."""
    with contextlib.suppress(Error, OSError):
        if folder:
            work(folder, *args)
