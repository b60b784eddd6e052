"""Compares a manifest with a folder, and makes the folder match it."""

import contextlib
import errno
import hashlib
import os
import stat
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

from p2pmr.files.copying.manifest import Entry
from p2pmr.files.copying.tree import TOP, Tree

Change = Literal["created", "updated", "mode", "same"]
ReadAt = Callable[[int, int], memoryview]
"""A function that is given an offset and a size, and returns at least the first of those bytes."""
Check = Callable[[], object]
"""A function that is called before each entry, and raises to end the work."""


class Step(NamedTuple):
    change: Change
    entry: Entry
    offset: int
    """Where a file's bytes are in the payload."""
    old: os.stat_result | None

    @property
    def bytes_needed(self) -> int:
        return self.entry.size if self.change in ("created", "updated") else 0


class CannotCopy(Exception):
    def __init__(self, path: bytes, why: str) -> None:
        self.path, self.why = path, why


def plan(tree: Tree, entries: list[Entry], offset: int, check: Check = bool) -> list[Step]:
    """Return what each entry needs, and change nothing. The first file's bytes are at `offset`."""
    steps, new_folders = [], set[bytes]()
    for entry in entries:
        check()
        with _blaming(entry.path):
            old = None if os.path.dirname(entry.path) in new_folders else tree.status(entry.path)
            change = _compare(tree, entry, old) if old else "created"
        if entry.kind == "folder" and not old:
            new_folders.add(entry.path)
        steps.append(
            Step(change, entry, offset, old if change == "updated" or entry.kind == "folder" else None)
        )
        offset += entry.size
    return steps


def apply(
    tree: Tree, steps: list[Step], top_mode: int, read_at: ReadAt, done: list[Step], check: Check = bool
) -> None:
    """Take the steps, and add each to `done`. The top is made with `top_mode` if it is not there."""
    writes = any(step.change != "same" for step in steps)
    new_folders: list[Entry] = []
    with contextlib.ExitStack() as at_end:
        with _blaming(TOP):
            tree.make_top(top_mode | stat.S_IRWXU)
        for step in steps:
            check()
            with _blaming(step.entry.path):
                tree.reserve(step.entry.path)
                if step.entry.kind == "folder" and not step.old:
                    tree.make_folder(step.entry.path, step.entry.mode | stat.S_IRWXU)
                    new_folders.append(step.entry)
                elif step.entry.kind == "folder" and step.old and writes:
                    _enter_folder(tree, step.entry, step.old, at_end)
                elif step.change == "mode":
                    tree.set_mode(step.entry.path, step.entry.mode)
                elif step.change != "same":
                    _write(tree, step, read_at)
            done.append(step)
        for entry in reversed(new_folders):  # after a failure they stay writable, so as to be removed
            _leave_folder(tree, entry)


def _compare(tree: Tree, entry: Entry, old: os.stat_result) -> Change:
    has_mode, is_link = stat.S_IMODE(old.st_mode) == entry.mode, stat.S_ISLNK(old.st_mode)
    if entry.kind == "folder":
        if not stat.S_ISDIR(old.st_mode):
            what = "a link, which is not followed," if is_link else "a file"
            raise OSError(errno.ENOTDIR, f"{what} is where a folder is to go")
        return "same" if has_mode else "mode"
    if entry.kind == "link" and is_link:
        return "same" if tree.read_link(entry.path) == entry.content else "updated"
    if stat.S_ISDIR(old.st_mode) or (is_link and tree.leads_to_folder(entry.path)):
        raise OSError(errno.EISDIR, f"a folder is there, and is never replaced by a {entry.kind}")
    if not (is_link or stat.S_ISREG(old.st_mode)):
        raise OSError(errno.EEXIST, "a device, a pipe or a socket is there")
    if entry.kind == "link" or is_link or old.st_size != entry.size:
        return "updated"
    if digest_of(tree, entry.path, entry.size) != entry.content:
        return "updated"
    # A file with several names may have one outside, whose mode must stay.
    return "same" if has_mode else "mode" if old.st_nlink == 1 else "updated"


def digest_of(tree: Tree, path: bytes, size: int) -> bytes:
    """Return the SHA-256 of a file, or nothing if it may not be read."""
    try:
        with open(tree.open(path), "rb", 0) as file:
            is_small = size < 1 << 18  # file_digest fills a buffer of that size for each file
            return (hashlib.sha256(file.read()) if is_small else hashlib.file_digest(file, "sha256")).digest()
    except PermissionError:
        return b""


def _enter_folder(tree: Tree, entry: Entry, old: os.stat_result, at_end: contextlib.ExitStack) -> None:
    """Make the folder writable for this user, and no more open to others than it was or is to be."""
    is_locked = entry.mode & stat.S_IRWXU != stat.S_IRWXU and old.st_uid == os.geteuid()
    if is_locked or stat.S_IMODE(old.st_mode) != entry.mode:
        tree.set_mode(entry.path, entry.mode & old.st_mode | stat.S_IRWXU)
        at_end.callback(_leave_folder, tree, entry)


def _leave_folder(tree: Tree, entry: Entry) -> None:
    with _blaming(entry.path):
        tree.set_mode(entry.path, entry.mode)


def _write(tree: Tree, step: Step, read_at: ReadAt) -> None:
    entry = step.entry
    if entry.kind == "link":
        tree.make_link(entry.path, entry.content)
        return
    digest, offset, end = hashlib.sha256(), step.offset, step.offset + entry.size
    with tree.writing(entry.path, entry.mode, entry.size, step.old) as file:
        while offset < end and (piece := read_at(offset, end - offset)):
            digest.update(piece)
            offset += file.write(piece)
        if digest.digest() != entry.content:
            raise CannotCopy(entry.path, "it does not match its digest, so its source changed meanwhile")


@contextlib.contextmanager
def _blaming(path: bytes) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CannotCopy(path, error.strerror or str(error)) from None
