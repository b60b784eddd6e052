"""Putting a job's parts in its output folder. Any number of publishers may run, die or wake late.

All parts are first gathered, whole and checked, in a hidden folder inside the output. After that every
change to the output is a rename out of `new` or into `clearing`, two folders that exist only for their
turn. A publisher that is late finds them gone, so it cannot change anything.
"""

import os
import shutil
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from p2pmr.bulk.records import Commit, Settings
from p2pmr.errors import BadInput

SUCCESS = "_SUCCESS"
_STAGING = ".p2pmr-"
_SUFFIXES = {None: "", "gzip": ".gz", "bzip2": ".bz2", "zstd": ".zst"}


class OutputExists(BadInput):
    """Something is in the way of the output."""


def check(output: Path, overwrite: bool, needed: Iterable[tuple[str, str]]) -> None:
    """Raise unless the job may write `output`. `needed` has paths that must survive, and what they are."""
    inside = os.path.join(output, "")
    for path, what in needed:
        if os.path.join(path, "").startswith(inside):
            raise BadInput(f"the output {output} is or holds {what} {path}; choose another output")
    try:
        with suppress(FileNotFoundError, NotADirectoryError):
            output.stat()  # `exists` would hide a loop of links
        if output.exists() and not output.is_dir():
            raise OutputExists(f"the output {output} exists and is not a folder")
        if not overwrite and _entries(output):
            raise _exists(output)
        nearest = next(path for path in (output, *output.parents) if path.exists())
    except OSError as error:
        raise BadInput(f"cannot use the output {output}: {error.strerror}") from None
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise BadInput(f"cannot write the output {output}: {nearest} is not a folder that you may write to")


def parts_by_name(commits: Iterable[Commit], settings: Settings) -> dict[str, Commit]:
    suffix = "" if settings.format == "parquet" else _SUFFIXES[settings.compress]
    return {f"part-{number:05}{suffix}": commit for number, commit in enumerate(commits) if commit.part}


def links_in(output: Path) -> list[str]:
    """Where the symbolic links directly in `output` lead."""
    with suppress(OSError):
        return [os.path.realpath(entry) for entry in output.iterdir() if entry.is_symlink()]
    return []


def publish(
    output: Path, job: str, names: Sequence[str], fetch: Callable[[int, Path], None], overwrite: bool
) -> None:
    """`fetch` writes one part to a path, or raises."""
    staging = output / (_STAGING + job)
    ready = staging / "ready"
    if not ready.exists():
        draft = staging / os.urandom(6).hex()
        (draft / "new").mkdir(parents=True)
        try:
            (draft / "clearing").mkdir()
            for number, name in enumerate(names):
                fetch(number, draft / "new" / name)
                _sync(draft / "new" / name)
            (draft / "new" / SUCCESS).touch()
            if not overwrite and _entries(output) and not ready.exists():
                raise _exists(output)
            draft.rename(ready)
        except Exception:
            shutil.rmtree(draft, ignore_errors=True)
            if not ready.exists():
                with suppress(OSError):
                    staging.rmdir()
                raise
    _swap(output, ready)
    _sync(output)


def stamp(output: Path) -> int | None:
    """Tells one whole output from a later one in the same folder."""
    try:
        return (output / SUCCESS).stat().st_mtime_ns
    except OSError:
        return None


def mark(folder: Path, order: str) -> Path:
    """An empty file, by which another host can tell that it has the same `folder`."""
    return folder / f"{_STAGING}mark-{order}"


def has_begun(output: Path, job: str) -> bool:
    """Whether what `output` holds may be this job's own."""
    return (output / (_STAGING + job) / "ready").exists()


def clear_staging(output: Path, job: str) -> None:
    """A swap that has begun is finished first, so that the output is never left half old."""
    staging = output / (_STAGING + job)
    with suppress(OSError):
        _swap(output, staging / "ready")
    # One rename takes it from under late publishers, which deleting file by file would not.
    trash = staging.with_name(staging.name + ".trash")
    shutil.rmtree(trash, ignore_errors=True)
    with suppress(OSError):
        staging.rename(trash)
    shutil.rmtree(trash, ignore_errors=True)


def _swap(output: Path, ready: Path) -> None:
    clearing, new = ready / "clearing", ready / "new"
    if clearing.exists():
        # Another job's staging goes too, or its publisher could later mix its parts with these.
        old = sorted(set(os.listdir(output)) - {ready.parent.name}, key=lambda name: name != SUCCESS)
        for name in old:
            with suppress(FileNotFoundError):
                (output / name).rename(clearing / name)
        with suppress(FileNotFoundError):
            clearing.rename(ready / "old")
    for name in sorted(os.listdir(new), key=lambda name: name == SUCCESS):
        with suppress(FileNotFoundError):
            (new / name).rename(output / name)


def _entries(output: Path) -> list[str]:
    return [name for name in os.listdir(output) if not name.startswith(_STAGING)] if output.exists() else []


def _exists(output: Path) -> BadInput:
    return OutputExists(f"the output {output} exists; give --overwrite to replace it")


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
