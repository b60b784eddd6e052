"""From --store and --files to the three interfaces. A new kind of store is a new scheme here."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from p2pmr import home
from p2pmr.bulk.stores.folder import Folder
from p2pmr.bulk.stores.interfaces import Files, Lease, Queue, Status
from p2pmr.errors import BadInput, StoreError

__all__ = ["Files", "Lease", "Queue", "Status", "Stores", "files_location", "open_files", "open_stores"]

Location = str | os.PathLike[str]


def open_files(url: str) -> Files:
    return Folder(_folder(url, "--files"))


def files_location(url: Location) -> str:
    """`url` in the form that means the same to every worker."""
    return str(_folder(url, "--files"))


@dataclass(frozen=True)
class Stores:
    url: str
    queue: Queue
    status: Status
    default_files: str
    scratch: Path
    """On this host, for what no other worker reads."""
    open_files: Callable[[str], Files] = open_files


def open_stores(url: Location | None = None) -> Stores:
    from p2pmr.bulk.stores.sqlite import Database, SqliteQueue, SqliteStatus

    root = _folder(url or os.environ.get("P2PMR_STORE") or home.folder() / "jobs", "--store")
    try:
        home.make_private(root)
    except BadInput as error:
        raise StoreError(str(error)) from None
    database = Database(root / "jobs.sqlite")
    return Stores(
        str(root), SqliteQueue(database), SqliteStatus(database), str(root / "files"), root / "scratch"
    )


def _folder(url: Location, option: str) -> Path:
    scheme, found, _ = os.fspath(url).partition("://")
    if found:
        raise BadInput(f"{option} must be a folder; {scheme}:// is not supported")
    return Path(url).expanduser().resolve()
