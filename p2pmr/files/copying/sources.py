"""Reads files as one run of bytes, and notices if one of them changes."""

import bisect
import os

from p2pmr.errors import BadInput, Error


class Changed(Error):
    """A file changed while it was being sent."""


def unreadable(path: bytes, error: OSError) -> BadInput:
    return BadInput(f"cannot read {os.fsdecode(path)}: {error.strerror}")


def status_of(path: bytes, follow: bool = True) -> os.stat_result:
    try:
        return os.stat(path, follow_symlinks=follow)
    except OSError as error:
        raise unreadable(path, error) from None


class Sources:
    """Files end to end. Each is opened for each read, so there may be any number of them."""

    def __init__(self) -> None:
        self.size = 0
        self._starts: list[int] = []
        self._files: list[tuple[bytes, int, int]] = []
        """Each file's path, size and stamp."""

    def add(self, path: bytes, status: os.stat_result) -> None:
        if not status.st_size:
            _require_empty(path)
        self._starts.append(self.size)
        self._files.append((path, status.st_size, _stamp(status)))
        self.size += status.st_size

    def read(self, offset: int, size: int) -> bytes:
        pieces, end = [], min(offset + size, self.size)
        while offset < end:
            place = bisect.bisect_right(self._starts, offset) - 1
            pieces.append(self._read(place, offset - self._starts[place], end - offset))
            offset += len(pieces[-1])
        return b"".join(pieces)

    def require_unchanged(self) -> None:
        for path, _, stamp in self._files:
            try:
                is_same = _stamp(os.stat(path)) == stamp
            except OSError:
                is_same = False
            if not is_same:
                raise _changed(path)

    def _read(self, place: int, offset: int, most: int) -> bytes:
        path, size, stamp = self._files[place]
        wanted = min(most, size - offset)
        try:
            file = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # a pipe may have taken its place
            try:
                data, status = os.pread(file, wanted, offset), os.fstat(file)
            finally:
                os.close(file)
        except FileNotFoundError:
            raise _changed(path) from None
        except OSError as error:
            raise unreadable(path, error) from None
        if _stamp(status) != stamp or len(data) < wanted:
            raise _changed(path)
        return data


def _require_empty(path: bytes) -> None:
    """Raise if a file of size 0 has bytes, as those in /proc do."""
    try:
        with open(path, "rb", 0) as file:
            has_bytes = file.read(1)
    except OSError as error:
        raise unreadable(path, error) from None
    if has_bytes:
        raise BadInput(f"{os.fsdecode(path)} holds more than its size says; send a copy of it")


def _stamp(status: os.stat_result) -> int:
    return hash((status.st_ino, status.st_size, status.st_mtime_ns))


def _changed(path: bytes) -> Changed:
    return Changed(f"{os.fsdecode(path)} changed while it was being sent; repeat this once it is at rest")
