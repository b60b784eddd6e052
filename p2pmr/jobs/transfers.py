"""Reads ahead and uploads in the background, so that a task computes while its bytes move."""

import io
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from isal import isal_zlib

from p2pmr.jobs.state.records import Blob
from p2pmr.jobs.stores import Files

T = TypeVar("T")
_FETCH_SECONDS = 0.001
_LEAST_WAIT_SECONDS, _WAITING_SHARE = 0.02, 0.2
_BATCH_BYTES = 1 << 20

checksum = isal_zlib.crc32


class Damaged(BaseException):
    """A stored file is missing or wrong. Not an Exception, so that a reducer's `except` does not hide it."""

    def __init__(self, name: str) -> None:
        super().__init__(f"the stored file {name} is damaged or missing")
        self.name = name


def file_checksum(path: Path, moved: Callable[[int], None] = lambda _: None) -> tuple[int, int]:
    """Return the size and checksum that a `Blob` of this file has."""
    found = 0
    with path.open("rb") as file:
        while chunk := file.read(_BATCH_BYTES):
            found = checksum(chunk, found)
            moved(file.tell())
        return file.tell(), found


def read_ahead(items: Iterator[T], *, has_spare_core: bool) -> Generator[T, None, None]:
    """Yield the same items, each fetched in a thread while the one before it is in use.

    With no core to spare, a thread gains only the time spent waiting for a disk or a network. So it is not
    used until that is a fifth of the time.
    """
    began, waited = time.monotonic(), 0.0
    while not has_spare_core and waited < _LEAST_WAIT_SECONDS + _WAITING_SHARE * (time.monotonic() - began):
        off_core = time.monotonic() - time.thread_time()
        fetched = list(islice(items, 1))
        waited += time.monotonic() - time.thread_time() - off_core
        if not fetched:
            return
        yield fetched.pop()

    def some() -> deque[T]:
        """Fetch the items that come within a millisecond.

        Small files come too quickly for each to repay a change of threads.
        """
        found: deque[T] = deque()
        enough = time.monotonic() + _FETCH_SECONDS
        for item in items:
            found.append(item)
            if time.monotonic() > enough:
                break
        return found

    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(some)
        while found := coming.result():
            coming = thread.submit(some)
            while found:
                yield found.popleft()


class Upload(io.RawIOBase):
    """A file that goes to the store from another thread. It exists only once `finish` has returned."""

    def __init__(self, files: Files, name: str) -> None:
        self.name = name
        self._size = self._checksum = 0
        self._batch: list[bytes | memoryview] = []
        self._handed_over = 0
        self._batches: queue.Queue[list[bytes | memoryview] | bool] = queue.Queue(2)
        self._error: BaseException | None = None
        self._ended = False
        self._thread = threading.Thread(target=self._put, args=(files,), daemon=True)

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._size

    def write(self, data: Any) -> int:
        """Queue `data` for the upload. `data` must not change afterwards."""
        if self._error:
            raise self._error
        view = memoryview(data).cast("B")
        self._batch.append(view)
        self._size += len(view)
        if self._size - self._handed_over >= _BATCH_BYTES:
            if not self._handed_over:
                self._thread.start()
            self._hand_over()
        return len(view)

    def finish(self) -> Blob:
        is_small = not self._handed_over
        self._hand_over()
        if is_small:  # it would not repay a thread
            self._batches.put(True)
            self._thread.run()
        self._end(True)
        if self._error:
            raise self._error
        return Blob(self.name, self._size, self._checksum)

    def abandon(self) -> None:
        self._end(False)

    def _hand_over(self) -> None:
        self._batches.put(self._batch)
        self._batch, self._handed_over = [], self._size

    def _end(self, keep: bool) -> None:
        if self._thread.is_alive():
            self._batches.put(keep)
            self._thread.join()

    def _chunks(self) -> Iterator[bytes | memoryview]:
        while not isinstance(batch := self._batches.get(), bool):
            for chunk in batch:
                self._checksum = checksum(chunk, self._checksum)
                yield chunk
        self._ended = True
        if not batch:
            raise EOFError("the upload was abandoned")

    def _put(self, files: Files) -> None:
        try:
            files.put(self.name, self._chunks())
        except BaseException as error:
            self._error = error
            while not self._ended:  # the writer must never block on a full queue
                self._ended = isinstance(self._batches.get(), bool)
