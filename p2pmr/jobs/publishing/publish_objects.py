"""Publishing to an object store, which has no rename.

All parts are first uploaded, whole and checked, as a draft in a hidden prefix inside the output, and one
conditional put chooses among the drafts. After that each part is a copy out of that draft, and `_SUCCESS`
is the last. The draft is deleted afterwards, so a publisher that is late finds nothing to copy.

An old part is first covered with a tombstone, also a copy out of the draft, and is then deleted on
condition that it still holds those bytes, which no later job's object does. A store without that
condition replaces nothing but the job's own partial output.

A large part is copied by an upload, which could be completed long after the draft is gone. So its id is
noted in the draft, and whoever deletes the draft aborts it.
"""

import errno
import hashlib
import os
import tempfile
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePosixPath
from typing import TypeVar

from msgspec import Struct

from p2pmr.errors import BadInput
from p2pmr.files import urls
from p2pmr.files.cloud import objects
from p2pmr.files.cloud.objects import Bucket, bucket_of
from p2pmr.jobs.publishing.publish import (
    MARKERS,
    OF_A_JOB,
    PARTIAL,
    STAGING,
    SUCCESS,
    Fetch,
    Held,
    Output,
    Progress,
    byte_reporter,
    mark_name,
)
from p2pmr.jobs.state.records import dump, load

T = TypeVar("T")
R = TypeVar("R")
_UPLOADS, _COPIES = 4, 16
_TOMBSTONES = ("for-success", "for-parts")
_NOTE = ".upload"


class Draft(Struct, frozen=True):
    folder: str
    sizes: dict[str, int]
    marker: str = SUCCESS
    deletes_plainly: bool = False
    """It replaces the job's own partial output, in a store that has no conditional deletes."""


class ObjectOutput(Output):
    """An output in a bucket. Each object is labelled with its job, so `_SUCCESS` tells whose output it is."""

    def __init__(self, location: str, progress: Progress) -> None:
        super().__init__(location)
        self._url, self._progress = urls.parse(location), progress

    @property
    def _bucket(self) -> Bucket:
        return bucket_of(self._url)

    def _check_usable(self) -> None:
        with suppress(FileNotFoundError, PermissionError):  # a login may be limited to one prefix
            if self._url.key and self._bucket.head(self._url.key).meta["size"]:
                raise self._no_folder()
        for above in map(str, PurePosixPath(self._url.key).parents[:-1]):
            with suppress(FileNotFoundError, PermissionError):
                if self._bucket.head(above).meta["size"]:
                    raise BadInput(f"cannot write the output {self.location}: {above} is not a folder")
        self.mark(trial := os.urandom(6).hex())  # better refused now than when the work is done
        self.unmark(trial)

    def _can_replace(self) -> bool:
        self.mark(trial := os.urandom(6).hex())
        try:
            return self._bucket.deletes_on_condition(self._key(mark_name(trial)))
        finally:
            self.unmark(trial)

    def publish(self, job: str, names: Sequence[str], fetch: Fetch, overwrite: bool, scratch: Path) -> None:
        draft = self._chosen(job)
        if draft and not self._is_staged(draft):
            self._delete([_ready(job)])
            draft = None
        if not draft:
            mine = f"{STAGING}{job}/{os.urandom(6).hex()}"
            try:
                sizes = self._upload(mine, _label(job, len(names)), names, fetch, scratch)
                self._check_still_free(job, overwrite)
            except BaseException:
                with suppress(OSError):
                    self._delete(self._names(mine))
                raise
            deletes_plainly = self.publication.is_again and not self._can_replace()
            offered = dump(Draft(mine, sizes, self._marker, deletes_plainly))
            draft = load(self._bucket.put_if_absent(self._key(_ready(job)), offered), Draft)
            if not self._is_staged(draft):
                self._delete([*self._names(mine), _ready(job)])
        self._swap(job, draft)

    def has_begun(self, job: str) -> bool:
        return self._chosen(job) is not None

    def clear_staging(self, job: str, *, finish: bool = True) -> None:
        if finish and (draft := self._chosen(job)):
            with suppress(FileNotFoundError):
                self._swap(job, draft)
        self._delete_staging(self._names(STAGING + job))

    def stamp(self) -> int | None:
        label = self._bucket.label(self._key(SUCCESS)) or self._bucket.label(self._key(PARTIAL))
        return int.from_bytes(hashlib.sha256(label.encode()).digest()[:7]) if label else None

    def entries(self) -> list[str]:
        files, folders = self._bucket.children(self._url.key)
        names = (key.rpartition("/")[2] for key in (*files, *folders))
        return [name for name in names if not name.startswith(STAGING)]

    def contents(self) -> dict[str, Held]:
        return {
            name: Held(item["size"], item["last_modified"].timestamp())
            for item in self._bucket.described(self._url.key)
            if not (name := item["path"].removeprefix(self._url.key).lstrip("/")).startswith(STAGING)
        }

    def part(self, name: str) -> str:
        return str(self._url.child(name))

    def mark(self, job: str) -> None:
        self._bucket.put(self._key(mark_name(job)), b"", job)

    def is_marked(self, job: str) -> bool:
        return bool(self._bucket.label(self._key(mark_name(job))))

    def unmark(self, job: str) -> None:
        self._delete([mark_name(job)])

    def _upload(
        self, folder: str, label: str, names: Sequence[str], fetch: Fetch, scratch: Path
    ) -> dict[str, int]:
        # First, so that it outlives the job's staging only if the parts can no longer be fetched.
        self._bucket.put(self._key(f"{folder}/{SUCCESS}"), self.publication.failures, label)
        for name in _TOMBSTONES:
            self._bucket.put(self._key(f"{folder}/{name}"), folder.encode(), _label(folder, 0))
        with tempfile.TemporaryDirectory(dir=scratch) as local:

            def upload(number: int) -> int:
                Path(local, str(number)).mkdir()
                fetch(number, path := Path(local, str(number), names[number].rpartition("/")[2]))
                size = path.stat().st_size
                moved = byte_reporter(self._progress, "uploading", path.name, size)
                self._bucket.upload(self._key(f"{folder}/{names[number]}"), path, label, moved)
                path.unlink()
                return size

            return dict(zip(names, _at_once(_UPLOADS, upload, range(len(names))), strict=True))

    def _swap(self, job: str, draft: Draft) -> None:
        if self._bucket.label(self._key(draft.marker)) == _label(job, len(draft.sizes)):
            return
        old = [name for name in self._names() if not name.startswith(STAGING + job)]
        # Another job's staging goes first, or its publisher could later mix its parts with these.
        if staged := [name for name in old if name.startswith(STAGING)]:
            self._check_staged(draft)
            self._delete_staging(staged)
            old = [name for name in self._names() if not name.startswith(STAGING)]
        old = [name for name in old if name not in draft.sizes]
        of_jobs = [name for name in old if OF_A_JOB.fullmatch(name.rpartition("/")[2])]
        if draft.deletes_plainly:
            of_jobs = []
        for tombstone, names in zip(_TOMBSTONES, _markers_and_others(of_jobs), strict=True):
            self._withdraw(names, draft, tombstone)
            self._check_staged(draft)  # or else the tombstone may have gone before it covered them all
        self._delete(others := list(set(old).difference(of_jobs)))
        self._bucket.delete_markers(list(map(self._key, others)))
        _at_once(_COPIES, partial(self._place, draft), draft.sizes)
        self._bucket.copy(self._key(f"{draft.folder}/{SUCCESS}"), self._key(draft.marker))
        self._progress(f"placed {draft.marker}")

    def _place(self, draft: Draft, name: str) -> None:
        source, target, size = self._key(f"{draft.folder}/{name}"), self._key(name), draft.sizes.get(name, 0)

        def begun(upload: str) -> None:
            note = f"{draft.folder}/{os.urandom(6).hex()}{_NOTE}"
            self._bucket.put(self._key(note), dump([name, upload]))
            try:
                self._check_staged(draft)
            except FileNotFoundError:
                self._delete([note])
                raise

        if size > objects.LARGEST_COPY:
            self._bucket.copy_large(
                source, target, begun, byte_reporter(self._progress, "placing", name, size)
            )
        else:
            self._bucket.copy(source, target)
        self._progress(f"placed {name}")

    def _delete_staging(self, names: Sequence[str]) -> None:
        """Delete staged objects, and abort the uploads that their publishers began."""
        self._delete(_markers_and_others(names)[0])
        # Now no draft counts as staged, so a second listing has every note that counts.
        for folder in {name.partition("/")[0] for name in names if "/" in name}:
            self._bucket.abort_below(self._key(folder))
            for note in [name for name in self._names(folder) if name.endswith(_NOTE)]:
                with suppress(FileNotFoundError):
                    part, upload = load(self._bucket.read(self._key(note)), tuple[str, str])
                    self._bucket.abort(self._key(part), upload)
                self._delete([note])
        self._delete(_markers_and_others(names)[1])

    def _withdraw(self, names: Sequence[str], draft: Draft, tombstone: str) -> None:
        source = self._key(f"{draft.folder}/{tombstone}")

        def cover(name: str) -> None:
            with suppress(FileNotFoundError):  # another publisher has covered them all
                self._bucket.copy(source, self._key(name))
            self._progress(f"removing {name}")

        def delete(name: str) -> None:
            self._bucket.delete_labelled(self._key(name), _label(draft.folder, 0))
            self._progress(f"removed {name}")

        _at_once(_COPIES, cover, names)
        self._bucket.delete([source])  # so that a late publisher cannot bring a name back
        _at_once(_COPIES, delete, names)

    def _chosen(self, job: str) -> Draft | None:
        try:
            return load(self._bucket.read(self._key(_ready(job))), Draft)
        except FileNotFoundError:
            return None

    def _is_staged(self, draft: Draft) -> bool:
        return bool(self._bucket.label(self._key(f"{draft.folder}/{SUCCESS}")))

    def _check_staged(self, draft: Draft) -> None:
        if not self._is_staged(draft):
            raise FileNotFoundError(errno.ENOENT, "its staged parts are gone")

    def _names(self, folder: str = "") -> list[str]:
        """Return the name of every object below `folder`, relative to the output."""
        return [key.removeprefix(self._url.key).lstrip("/") for key in self._bucket.below(self._key(folder))]

    def _delete(self, names: Sequence[str]) -> None:
        for some in filter(None, _markers_and_others(names)):
            self._bucket.delete(list(map(self._key, some)))

    def _key(self, name: str) -> str:
        return self._url.child(name).key


def _markers_and_others(names: Sequence[str]) -> tuple[list[str], list[str]]:
    """Split names into the `_SUCCESS` markers, which are deleted first, and the rest."""
    markers = {name for name in names if name.rpartition("/")[2] in MARKERS}
    return sorted(markers), [name for name in names if name not in markers]


def _label(job: str, parts: int) -> str:
    return f"{job} {parts}"


def _ready(job: str) -> str:
    return f"{STAGING}{job}/ready"


def _at_once(count: int, call: Callable[[T], R], items: Iterable[T]) -> list[R]:
    with ThreadPoolExecutor(count) as threads:
        return list(threads.map(call, items))
