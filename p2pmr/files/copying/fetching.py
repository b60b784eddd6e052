"""The records in which a peer sends files, and the folder that takes one peer's records."""

import contextlib
import errno
import hashlib
import os
import stat
from collections.abc import Iterator
from typing import Annotated, BinaryIO

import msgspec

from p2pmr.files.copying.receiving import digest_of
from p2pmr.files.copying.tree import TOP, Spellings, Tree, is_inside

CONFLICT = "another file is there; give --overwrite to replace it"
_OUTSIDE = "the name leads outside the peer's folder"
DIFFERS = b""
"""Stands for the digest of a file that the caller has in another size."""

Size = Annotated[int, msgspec.Meta(ge=0)]


class _Record(msgspec.Struct, tag=True, array_like=True, gc=False):
    pass


class Listed(_Record):
    path: bytes
    size: Size | None


class Total(_Record):
    """The bytes of all the files that follow."""

    size: Size


class Folder(_Record):
    """A folder, which is made even if it stays empty."""

    path: bytes


class Begin(_Record):
    """Starts a file. If another starts before its `End`, the peer could not read it."""

    path: bytes
    size: Size | None
    mode: int
    modified: int


class Data(_Record):
    data: bytes


class End(_Record):
    digest: bytes


class Kept(_Record):
    """A file that is not sent, since the caller has the same, or keeps another."""

    path: bytes
    size: Size
    is_same: bool


Record = Listed | Total | Folder | Begin | Data | End | Kept
decode = msgspec.msgpack.Decoder(list[Record]).decode


class _Abandoned(Exception):
    pass


class PeerFolder:
    """Puts one peer's files into FOLDER/PEER. Nothing that the peer says is trusted, its name included."""

    def __init__(self, folder: bytes, peer: str, overwrite: bool, spellings: Spellings) -> None:
        self._tree, self._name, self._overwrite = Tree(folder, spellings), os.fsencode(peer), overwrite
        self._folder = folder
        self._made = {b""}
        self._writing = contextlib.ExitStack()
        self._open: tuple[Begin, BinaryIO, hashlib._Hash] | None = None
        self.have: dict[bytes, bytes] = {}
        """The digest of each listed file that is here already."""
        self.fetched = self.same = self.written = self.done = self.total = 0
        self.faults: list[str] = []

    def take(self, record: Record) -> None:
        if isinstance(record, Data):
            self.done += len(record.data)
            if self._open:
                with self._blaming(self._open[0].path):
                    self._write(record.data, *self._open)
        elif isinstance(record, End):
            if self._open:
                with self._blaming(self._open[0].path):
                    self._end(record.digest, *self._open)
        elif isinstance(record, Total):
            self.total = record.size
        elif isinstance(record, Folder):
            with self._blaming(record.path):
                self._keep_folder(record.path)
        elif isinstance(record, Listed):
            with contextlib.suppress(OSError):  # it is named when the file comes
                self._compare(record)
        else:
            self.abandon()
            with self._blaming(record.path):
                self._begin(record) if isinstance(record, Begin) else self._keep(record)

    def abandon(self) -> bytes | None:
        """Drop the file that is being written, if there is one, and return its path."""
        path, self._open = self._open and self._open[0].path, None
        with contextlib.suppress(_Abandoned, OSError), self._writing:
            raise _Abandoned
        return path

    def close(self) -> None:
        self.abandon()
        self._tree.close(tidy=True)

    def _local(self, path: bytes) -> bytes:
        local = self._name if path == TOP else self._name + b"/" + path
        if b"/" in self._name or not is_inside(local):
            raise OSError(errno.EINVAL, _OUTSIDE)
        return local

    def _compare(self, listed: Listed) -> None:
        old = self._tree.status(local := self._local(listed.path))
        if old and listed.size is not None:
            may_be_same = stat.S_ISREG(old.st_mode) and old.st_size == listed.size
            self.have[listed.path] = digest_of(self._tree, local, old.st_size) if may_be_same else DIFFERS

    def _keep(self, kept: Kept) -> None:
        self.done += kept.size
        self._tree.reserve(self._local(kept.path))
        if not (kept.is_same and self.have.get(kept.path)):
            raise FileExistsError(errno.EEXIST, CONFLICT)
        self.same += 1

    def _keep_folder(self, path: bytes) -> None:
        self._make(local := self._local(path))
        if not ((status := self._tree.status(local)) and stat.S_ISDIR(status.st_mode)):
            raise NotADirectoryError
        self._tree.keep(local)

    def _begin(self, begin: Begin) -> None:
        if begin.path == TOP:
            raise OSError(errno.EINVAL, _OUTSIDE)
        self._make(os.path.dirname(local := self._local(begin.path)))
        writing = self._tree.writing(local, begin.mode & 0o777, begin.size or 0, replace=self._overwrite)
        self._open = begin, self._writing.enter_context(writing), hashlib.sha256()

    def _make(self, folder: bytes) -> None:
        absent = []
        while folder not in self._made:
            absent.append(folder)
            folder = os.path.dirname(folder)
        for folder in reversed(absent):
            self._tree.make_folder(folder)
            self._made.add(folder)

    def _write(self, data: bytes, begin: Begin, file: BinaryIO, digest: "hashlib._Hash") -> None:
        if begin.size is not None and file.tell() + len(data) > begin.size:
            raise OSError(errno.EIO, "more came than its size")
        digest.update(data)
        file.write(data)

    def _end(self, sent: bytes, begin: Begin, file: BinaryIO, digest: "hashlib._Hash") -> None:
        size = file.tell()
        if digest.digest() != sent or begin.size not in (None, size):
            raise OSError(errno.EIO, "it does not match its digest")
        file.flush()
        os.utime(file.fileno(), ns=(begin.modified, begin.modified))
        self._tree.reserve(local := self._local(begin.path))
        self._open = None
        try:
            self._writing.close()
        except FileExistsError:
            old = self._tree.status(local)
            if not (old and stat.S_ISREG(old.st_mode) and digest_of(self._tree, local, old.st_size) == sent):
                raise FileExistsError(errno.EEXIST, CONFLICT) from None
            self.same += 1
        else:
            self.fetched, self.written = self.fetched + 1, self.written + size

    @contextlib.contextmanager
    def _blaming(self, path: bytes) -> Iterator[None]:
        try:
            yield
        except (OSError, OverflowError) as error:
            self.abandon()
            why = getattr(error, "strerror", None) or error
            if isinstance(error, NotADirectoryError):
                why = "a file, or a link that is not followed, is where a folder is to go"
            shown = os.fsdecode(b"/".join((self._folder.rstrip(b"/"), self._name, path)))
            self.faults.append(f"cannot write {shown[:1000]}: {why}")
