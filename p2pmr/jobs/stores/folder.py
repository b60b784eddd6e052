"""The embedded file store: a folder."""

import errno
import os
import shutil
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from p2pmr.common.atomic import drafting
from p2pmr.errors import StoreError
from p2pmr.jobs.stores.interfaces import Files

_TRANSIENT = (errno.ENOENT, errno.ENOTDIR, errno.ENOTEMPTY, errno.EBUSY, errno.ESTALE)
"""There is no such folder, or a late worker is at it, which deletes it when it finds its job gone."""


class FolderFiles(Files):
    """Keeps files in a folder. Nothing waits for a sync: checksums catch what a power cut damages."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def put(self, name: str, chunks: Iterable[bytes | memoryview]) -> None:
        path = self._root / name
        try:
            (self._root / name.partition("/")[0]).mkdir(mode=0o700, parents=True, exist_ok=True)
            path.parent.mkdir(parents=True, exist_ok=True)
            with drafting(path) as draft, draft.open("xb") as file:
                file.writelines(chunks)
        except OSError as error:
            raise StoreError(f"cannot write to {self._root}: {error.strerror}; see --files") from None

    def read(self, name: str, start: int, size: int) -> bytes:
        try:
            with open(os.path.join(self._root, name), "rb") as file:
                file.seek(start)
                return file.read(size)
        except FileNotFoundError:
            return b""
        except OSError as error:
            raise StoreError(f"cannot read {self._root / name}: {error.strerror}") from None

    def delete(self, folder: str) -> None:
        shutil.rmtree(self._root / folder, ignore_errors=True)  # others may delete or write meanwhile

    def delete_wholly(self, folder: str) -> None:
        try:
            shutil.rmtree(self._root / folder)
        except OSError as error:
            if error.errno not in _TRANSIENT:
                raise StoreError(f"cannot delete all of {self._root / folder}: {error.strerror}") from None

    def prepare_export(self, name: str) -> None:
        """Have Linux write the file out, and the disk empty its cache, while the next task runs.

        Only the folder is synced. A sync of the file would take any error away from the publisher's sync.
        """
        path = self._root / name
        if hasattr(os, "posix_fadvise"):
            with suppress(OSError, RuntimeError), path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
                folder = os.open(path.parent, os.O_RDONLY)
                threading.Thread(target=_sync_and_close, args=(folder,), daemon=True).start()

    def export(self, name: str, path: Path, moved: Callable[[int], None] = lambda _: None) -> None:
        try:
            os.link(self._root / name, path)
        except OSError:  # another filesystem, or one without links
            super().export(name, path, moved)


def _sync_and_close(descriptor: int) -> None:
    with suppress(OSError):
        os.fsync(descriptor)
    os.close(descriptor)
