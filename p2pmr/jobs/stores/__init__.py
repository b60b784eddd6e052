"""Opens the queue, status store and file store that --store and --files name."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from p2pmr.common import home
from p2pmr.errors import BadInput, StoreError
from p2pmr.files import urls
from p2pmr.jobs.stores.folder import FolderFiles
from p2pmr.jobs.stores.interfaces import Files, Lease, Queue, Status, StoreFull

__all__ = [
    "Files",
    "Lease",
    "Queue",
    "Status",
    "StoreFull",
    "Stores",
    "files_location",
    "may_exist",
    "open_files",
    "open_stores",
]

Location = str | os.PathLike[str]
_DATABASE = "jobs.sqlite"
_SERVER = re.compile(r"[^/]*:\d+(/\d*)?")


def open_files(url: str) -> Files:
    if not urls.scheme_of(location := files_location(url)):
        return FolderFiles(Path(location))
    from p2pmr.jobs.stores.s3 import S3Files

    return S3Files(urls.parse(location))


def files_location(url: Location) -> str:
    """Return `url` in the form that means the same to every worker."""
    if (scheme := urls.scheme_of(url)) not in ("", "s3"):
        raise BadInput(f"--files must be a folder or s3://BUCKET/PREFIX; {scheme}:// is not supported")
    return urls.resolved(url if scheme else os.path.expanduser(url))


@dataclass(frozen=True)
class Stores:
    url: str
    """For people. It holds no secret."""
    address: str = field(repr=False)
    """For `open_stores` in another process. It may hold a password, so it is never shown or stored."""
    queue: Queue
    status: Status
    default_files: str
    scratch: Path
    """On this host, for what no other worker reads."""
    open_files: Callable[[str], Files] = open_files
    least_pause: float = 0.0
    """Between two looks for work, where each is paid for."""

    @property
    def is_shared(self) -> bool:
        """Whether workers on other hosts may use it."""
        return bool(urls.scheme_of(self.url))


def may_exist(url: Location | None = None) -> bool:
    """Return False if there is no such store yet, so that `open_stores` would make it."""
    if (scheme := urls.scheme_of(address := _address(url))) == "aws":
        from p2pmr.jobs.stores.aws import Resources

        return Resources(address).bucket(create=False) is not None
    return bool(scheme) or Path(address, _DATABASE).expanduser().exists()


def open_stores(url: Location | None = None) -> Stores:
    address = _address(url)
    scheme = urls.scheme_of(address)
    if scheme not in _OPENERS:
        raise BadInput(
            f"--store must be a folder, redis://, rediss:// or aws://; {scheme}:// is not supported"
        )
    return _OPENERS[scheme](address)


def _address(url: Location | None) -> str:
    return os.fspath(url or os.environ.get("P2PMR_STORE") or home.folder() / "jobs")


def _embedded(folder: str) -> Stores:
    from p2pmr.jobs.stores.sqlite import Database, SqliteQueue, SqliteStatus

    root = Path(folder).expanduser().resolve()
    if _SERVER.fullmatch(folder) and not root.is_dir():
        raise BadInput("--store looks like a server; put redis:// before it, or ./ if it is a folder")
    try:
        home.make_private(root)
    except BadInput as error:
        raise StoreError(str(error)) from None
    database = Database(root / _DATABASE)
    queue, status = SqliteQueue(database), SqliteStatus(database)
    return Stores(str(root), str(root), queue, status, _files_or(root / "files"), root / "scratch")


def _redis(address: str) -> Stores:
    from p2pmr.jobs.stores.redis import RedisQueue, RedisStatus, Server

    server, files = Server(address), _files_or(home.folder() / "files")
    return Stores(
        server.url, address, RedisQueue(server), RedisStatus(server), files, home.folder() / "scratch"
    )


def _aws(address: str) -> Stores:
    from p2pmr.jobs.stores.aws import Resources
    from p2pmr.jobs.stores.s3 import S3Files

    made = Resources(address)
    bucket = made.bucket(create=True)

    def open_own(url: str) -> Files:
        is_own = f"{url}/".startswith(f"{bucket}/")
        return S3Files(urls.parse(url), may_create=True) if is_own else open_files(url)

    files, scratch = _files_or(str(bucket)), home.folder() / "scratch"
    return Stores(made.url, made.url, made.queue, made.status, files, scratch, open_own, least_pause=0.1)


def _files_or(default: Location) -> str:
    return files_location(os.environ.get("P2PMR_FILES") or default)


_OPENERS = {"": _embedded, "redis": _redis, "rediss": _redis, "aws": _aws}
