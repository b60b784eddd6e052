"""Publishing to a folder.

All parts are first gathered, whole and checked, in a hidden folder inside the output. After that every
change to the output is a rename out of `new` or into `clearing`, two folders that exist only during
that step. A publisher that is late finds them gone, so it cannot change anything.
"""

import os
import shutil
import stat
from collections.abc import Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from p2pmr.common.atomic import drafting
from p2pmr.errors import BadInput
from p2pmr.jobs.publishing.publish import MARKERS, STAGING, Fetch, Held, Output, mark_name


class FolderOutput(Output):
    def __init__(self, location: str) -> None:
        super().__init__(location)
        self._path = Path(location)

    def check_holds_none_of(self, inputs: Collection[str], others: Iterable[tuple[str, str]] = ()) -> None:
        super().check_holds_none_of(inputs, others)
        links = tuple(os.path.join(link, "") for link in _links_in(self._path))
        if linked := [path for path in inputs if (path + os.sep).startswith(links)]:
            raise BadInput(f"the output {self._path} links to the input {min(linked)}; choose another output")

    def _check_usable(self) -> None:
        output = self._path
        with suppress(FileNotFoundError, NotADirectoryError):
            output.stat()  # `exists` would hide a loop of links
        if output.exists() and not output.is_dir():
            raise self._no_folder()
        nearest = self._nearest()
        if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
            raise BadInput(
                f"cannot write the output {output}: {nearest} is not a folder that you may write to"
            )

    def publish(self, job: str, names: Sequence[str], fetch: Fetch, overwrite: bool, scratch: Path) -> None:
        staging = self._path / (STAGING + job)
        ready = staging / "ready"
        if not ready.exists():
            try:
                with drafting(ready) as draft:
                    (draft / "new").mkdir(parents=True)
                    (draft / "clearing").mkdir()
                    for number, name in enumerate(names):
                        _make_folders(draft / "new", name)
                        fetch(number, draft / "new" / name)
                    _sync_all(draft / "new", names)
                    (draft / "new" / self._marker).write_bytes(self.publication.failures)
                    self._check_still_free(job, overwrite)
            except Exception:
                if not ready.exists():
                    with suppress(OSError):
                        staging.rmdir()
                    raise
        _swap(self._path, ready)
        _sync(self._path)

    def has_begun(self, job: str) -> bool:
        return (self._path / (STAGING + job) / "ready").exists()

    def clear_staging(self, job: str, *, finish: bool = True) -> None:
        staging = self._path / (STAGING + job)
        if finish:
            with suppress(OSError):
                _swap(self._path, staging / "ready")
        # One rename takes it from under late publishers, which deleting file by file would not.
        trash = staging.with_name(staging.name + ".trash")
        shutil.rmtree(trash, ignore_errors=True)
        with suppress(OSError):
            staging.rename(trash)
        shutil.rmtree(trash, ignore_errors=True)

    def stamp(self) -> int | None:
        for marker in MARKERS:
            with suppress(OSError):
                return (self._path / marker).stat().st_mtime_ns
        return None

    def entries(self) -> list[str]:
        names = os.listdir(self._path) if self._path.is_dir() else []
        return [name for name in names if not name.startswith(STAGING)]

    def contents(self) -> dict[str, Held]:
        found, waiting = {}, self.entries()
        while waiting:
            path = self._path / (name := waiting.pop())
            with suppress(FileNotFoundError, PermissionError):
                if stat.S_ISDIR((status := path.lstat()).st_mode):
                    waiting += (f"{name}/{inner}" for inner in os.listdir(path))
                else:
                    found[name] = Held(status.st_size, status.st_mtime)
        return found

    def part(self, name: str) -> Path:
        return self._path / name

    def mark(self, job: str) -> None:
        (self._nearest() / mark_name(job)).touch()

    def is_marked(self, job: str) -> bool:
        return any(map(os.path.exists, self._marks(job)))

    def unmark(self, job: str) -> None:
        for path in self._marks(job):
            with suppress(OSError):
                path.unlink()

    def _nearest(self) -> Path:
        return next(path for path in (self._path, *self._path.parents) if path.exists())

    def _marks(self, job: str) -> list[Path]:
        return [folder / mark_name(job) for folder in (self._path, *self._path.parents)]


def _links_in(output: Path) -> list[str]:
    """Return where the symbolic links directly in `output` lead."""
    with suppress(OSError):
        return [os.path.realpath(entry) for entry in output.iterdir() if entry.is_symlink()]
    return []


def _swap(output: Path, ready: Path) -> None:
    clearing, new = ready / "clearing", ready / "new"
    if clearing.exists():
        # Another job's staging goes too, or its publisher could later mix its parts with these.
        old = sorted(set(os.listdir(output)) - {ready.parent.name}, key=lambda name: name not in MARKERS)
        for name in old:
            with suppress(FileNotFoundError):
                (output / name).rename(clearing / name)
        with suppress(FileNotFoundError):
            clearing.rename(ready / "old")
    for name in sorted(os.listdir(new), key=lambda name: name in MARKERS):
        with suppress(FileNotFoundError):
            (new / name).rename(output / name)


def _make_folders(top: Path, name: str) -> None:
    """Make the folders of a part, but never `top`, whose absence must stop a late publisher."""
    for folder in reversed(Path(name).parents[:-1]):
        (top / folder).mkdir(exist_ok=True)


def _sync_all(top: Path, names: Sequence[str]) -> None:
    """Sync the parts and their folders, many at once, which a disk then does together."""
    folders = {folder for name in names for folder in Path(name).parents[:-1]}
    with ThreadPoolExecutor(16) as threads:
        list(threads.map(_sync, [top / name for name in (*names, *map(str, folders))]))


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
