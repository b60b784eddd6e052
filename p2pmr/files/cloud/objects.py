"""Object stores, through obstore: a bucket's few operations, and all buckets as a read-only filesystem."""

import errno
import io
import os
import re
import threading
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from p2pmr.common import retries
from p2pmr.errors import StoreError, needing
from p2pmr.files import urls

with needing("aws", "input or output in an object store"):
    import obstore
    from obstore import exceptions, store

if TYPE_CHECKING:
    from p2pmr.files.cloud.s3_requests import S3Bucket

READ_AHEAD_BYTES = 8 << 20
LARGEST_COPY = 1 << 30
"""S3 copies up to 5 GiB in one request, but gives no sign of progress meanwhile."""
_KEPT_BEHIND = 2 << 20
_STATUS = re.compile(r"status code: (\d{3}[ A-Za-z]*)")
_CODE = re.compile(r"<Code>(\w+)</Code>")
_MARKER_SUFFIX = "_$folder$"
_MARKER_TYPES = ("application/x-directory", "httpd/unix-directory")
_NO_ANSWER = "no answer from the store; check its address and the credentials in the environment"
_TRANSCODED = (
    "no usable answer from the store; check the credentials in the environment, and clear the object's "
    "Content-Encoding if it has one, since GCS then serves no ranges"
)
_HIDING = threading.Lock()

Moved = Callable[[int], None]
"""Is told how many bytes have been moved so far."""


class Bucket:
    """Every failure is an OSError whose text holds no secret."""

    def __init__(self, scheme: str, name: str) -> None:
        self.root = urls.Url(scheme, name)
        self._s3: S3Bucket | None = None
        retry: Any = {"max_retries": 30, "retry_timeout": timedelta(seconds=retries.SECONDS)}
        # A transfer may take any time, so long as it does not stall.
        options: Any = {"timeout": timedelta(days=30), "read_timeout": timedelta(minutes=5)}
        settings: dict[str, Any] = {}
        if scheme == "s3":
            from p2pmr.files.cloud import s3_requests

            self._s3 = s3_requests.S3Bucket(self.root)
            if not (found := self._s3.obstore_settings()):
                raise OSError(errno.ENXIO, "no such bucket")
            settings, options = found[0], options | found[1]
        with _plain_errors(), _endpoint_variable_hidden():
            self._store: Any = store.from_url(
                str(self.root), retry_config=retry, client_options=options, **settings
            )

    def head(self, key: str) -> Any:
        """Return the object's `meta` and `attributes`."""
        with self._reading(key):
            return self._store.get(key, options={"head": True})

    def read(self, key: str, **options: Any) -> bytes:
        with self._reading(key):
            return bytes(self._store.get(key, options=options).bytes())

    def label(self, key: str) -> str:
        """What `put` gave it. Empty if there is none, or no such object."""
        with suppress(FileNotFoundError):
            return str(self.head(key).attributes.get("p2pmr", ""))
        return ""

    def deletes_on_condition(self, trial: str) -> bool:
        """Return whether a conditional delete spares the object `trial`. Some servers ignore conditions."""
        with _plain_refusals():
            return bool(self._s3 and self._s3.deletes_on_condition(trial))

    def delete_labelled(self, key: str, label: str) -> None:
        """Delete the object if it has this label, and has got no other bytes since that was seen."""
        with suppress(FileNotFoundError):
            if (found := self.head(key)).attributes.get("p2pmr") == label:
                if not self._s3:
                    raise OSError(errno.ENOTSUP, f"delete {self.root.child(key)}, and resume the job")
                with _plain_refusals():
                    self._s3.delete_if(key, found.meta["e_tag"])

    def children(self, folder: str) -> tuple[dict[str, int], set[str]]:
        """Return the sizes of its files by key, and the keys of its folders.

        Tools mark a folder with an empty object: `NAME/`, `NAME_$folder$`, or `NAME` beside `NAME/...`.
        """
        with _plain_errors():
            found = self._store.list_with_delimiter(folder or None)
        files, folders = {}, set(found["common_prefixes"])
        for item in found["objects"]:
            key = item["path"]
            if _marks(item, folder):
                continue
            if not item["size"] and key.endswith(_MARKER_SUFFIX):
                folders.add(key.removesuffix(_MARKER_SUFFIX))
            elif item["size"] or key not in folders:
                files[key] = item["size"]
        return files, folders

    def below(self, folder: str) -> list[str]:
        return [item["path"] for item in self.described(folder)]

    def described(self, folder: str) -> list[Any]:
        """Returns the path, size and time of every object below `folder`."""
        with _plain_errors():
            return [item for item in self._store.list(folder or None).collect() if not _marks(item, folder)]

    def put(self, key: str, content: bytes, label: str = "") -> None:
        with _plain_errors():
            self._store.put(key, content, attributes=_labelled(label))

    def upload(self, key: str, path: Path, label: str, moved: Moved) -> None:
        size = path.stat().st_size
        step = max(8 << 20, size // 9000)  # an upload has at most 10,000 parts
        with path.open("rb") as file, _plain_errors():

            def chunks() -> Iterator[bytes]:
                for chunk in iter(partial(file.read, step), b""):
                    yield chunk
                    moved(file.tell())

            content = chunks() if size > step else file.read()
            self._store.put(key, content, attributes=_labelled(label), chunk_size=step, max_concurrency=2)

    def put_if_absent(self, key: str, content: bytes) -> bytes:
        """What the object now holds, which also tells a put that lost to its own retry."""
        for _ in retries.tries():
            with suppress(FileExistsError), _plain_errors():
                self._store.put(key, content, mode="create")
            with suppress(FileNotFoundError):  # a race may refuse both writers
                return self.read(key)
        raise OSError(errno.EIO, "a conditional write keeps failing")

    def copy(self, source: str, target: str) -> None:
        with self._reading(source):
            self._store.copy(source, target)

    def copy_large(self, source: str, target: str, begun: Callable[[str], None], moved: Moved) -> None:
        """Copy an object of over LARGEST_COPY. If that takes an upload, `begun` gets its id for `abort`."""
        if not self._s3:
            return self.copy(source, target)
        with self._reading(source), _plain_refusals():
            return self._s3.copy_by_ranges(source, target, begun, moved)

    def abort(self, key: str, upload: str) -> None:
        if self._s3:
            with _plain_refusals():
                self._s3.abort(key, upload)

    def abort_below(self, folder: str) -> None:
        """Abort the unfinished uploads. Only S3 keeps them for ever."""
        if self._s3:
            with _plain_refusals():
                self._s3.abort_below(f"{folder}/")

    def delete_markers(self, keys: Sequence[str]) -> None:
        """Delete each `KEY/`, which obstore lists as `KEY` and cannot name."""
        if self._s3:
            with _plain_refusals():
                self._s3.delete([f"{key}/" for key in keys])

    def delete(self, keys: Sequence[str]) -> None:
        try:
            with _plain_errors():
                obstore.delete(self._store, list(keys))
        except FileNotFoundError:  # only S3 takes a missing key as deleted
            for key in keys:
                with suppress(FileNotFoundError), _plain_errors():
                    self._store.delete(key)

    @contextmanager
    def _reading(self, key: str) -> Iterator[None]:
        """Report a missing key as missing, also to a login that is denied it."""
        try:
            with _plain_errors(_TRANSCODED if self.root.scheme == "gs" else _NO_ANSWER):
                yield
        except PermissionError:
            with _plain_refusals():
                if not (self._s3 and self._s3.lacks(key)):
                    raise
            raise FileNotFoundError(errno.ENOENT, "no such object") from None


def _labelled(label: str) -> dict[str, str]:
    return {"p2pmr": label} if label else {}


def _marks(item: Any, folder: str) -> bool:
    """Return whether an object listed in `folder` is the marker of that folder itself."""
    return item["path"] == folder or (
        not item["size"] and item["path"] == f"{folder}/{_MARKER_SUFFIX}".lstrip("/")
    )


@contextmanager
def _endpoint_variable_hidden() -> Iterator[None]:
    """Hides from obstore the variable that it would prefer to the endpoint given. `os.environ` keeps it."""
    with _HIDING:
        if value := os.environ.get(name := "AWS_ENDPOINT_URL_S3"):
            os.unsetenv(name)
        try:
            yield
        finally:
            if value:
                os.putenv(name, value)


@contextmanager
def _plain_refusals() -> Iterator[None]:
    """Turn what S3 answers boto3 into an OSError."""
    try:
        yield
    except StoreError as error:
        code = getattr(error, "code", "")
        if code == "NoSuchBucket":
            raise OSError(errno.ENXIO, "no such bucket") from None
        if code in ("404", "NoSuchKey", "NoSuchUpload"):
            raise FileNotFoundError(errno.ENOENT, "no such object") from None
        if code in ("403", "AccessDenied"):
            raise PermissionError(errno.EACCES, "access is denied") from None
        raise OSError(errno.EIO, str(error)) from None


@contextmanager
def _plain_errors(otherwise: str = _NO_ANSWER) -> Iterator[None]:
    """The library's own text quotes the request and the reply, and so perhaps a token."""
    try:
        yield
    except (FileNotFoundError, exceptions.NotFoundError):
        raise FileNotFoundError(errno.ENOENT, "no such object") from None
    except exceptions.AlreadyExistsError:
        raise FileExistsError(errno.EEXIST, "it exists") from None
    except exceptions.PreconditionError:
        raise OSError(errno.ESTALE, "it was replaced while it was being read") from None
    except (exceptions.PermissionDeniedError, exceptions.UnauthenticatedError):
        raise PermissionError(errno.EACCES, "access is denied") from None
    except (exceptions.BaseError, ValueError) as error:
        if found := _CODE.search(str(error)) or _STATUS.search(str(error)):
            why = f"the store answered {found[1].strip()}"
        elif isinstance(error, exceptions.InvalidPathError | ValueError):
            why = "a name in it has an empty part, dots for a part, or a control character"
        else:
            why = otherwise
        raise OSError(errno.EIO, why) from None


def bucket_of(url: urls.Url) -> Bucket:
    settings = (item for item in os.environ.items() if item[0].startswith(("AWS_", "AZURE_", "GOOGLE_")))
    return _bucket(url.scheme, url.bucket, frozenset(settings))


@lru_cache(32)
def _bucket(scheme: str, name: str, settings: object) -> Bucket:
    return Bucket(scheme, name)


class ObjectStream(io.RawIOBase):
    """One version of an object. Reading fails once it has been replaced."""

    def __init__(self, url: urls.Url) -> None:
        self._bucket, self._key = bucket_of(url), url.key
        found = self._bucket.head(url.key).meta
        self.size: int = found["size"]
        self._same = {"if_match": found["e_tag"]} if found["e_tag"] else {}
        self.version = zlib.crc32(str(found["e_tag"] or found["last_modified"]).encode()) + 1
        """Stands in for an inode."""
        self._position = self._held_from = self._wanted_until = 0
        self._held = b""

    def will_read_until(self, end: int) -> None:
        self._wanted_until = end

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self.size)[whence]
        return self._position

    def read(self, size: int | None = -1) -> bytes:
        start = self._position
        end = self.size if size is None or size < 0 else min(self.size, start + size)
        if start >= end:
            return b""
        held_until = self._held_from + len(self._held)
        if not self._held_from <= start <= held_until + _KEPT_BEHIND * (start < self._wanted_until):
            self._held, self._held_from, held_until = b"", start, start
        if end > held_until:
            until = min(self.size, max(end, min(self._wanted_until, start + READ_AHEAD_BYTES)))
            kept = self._held[-_KEPT_BEHIND - max(0, held_until - start) :]
            self._held_from = held_until - len(kept)
            self._held = kept + self._bucket.read(self._key, range=(held_until, until), **self._same)
        self._position = end
        return self._held[start - self._held_from : end - self._held_from]


class Objects:
    """Paths are URLs."""

    def info(self, path: str) -> dict[str, Any]:
        url = urls.parse(path)
        bucket, found = bucket_of(url), None
        absence: OSError = FileNotFoundError(errno.ENOENT, "no such object")
        try:
            found = bucket.head(url.key) if url.key else None
        except (FileNotFoundError, PermissionError) as error:  # a login limited to `KEY/*` is denied `KEY`
            absence = error
        if found and found.meta["size"]:
            return _entry(url, url.key, "file")
        if (found and _is_marker(found)) or any(bucket.children(url.key)) or not url.key:
            return _entry(url, url.key, "directory")
        if not found:
            raise absence
        return _entry(url, url.key, "file")

    def ls(self, path: str) -> list[dict[str, Any]]:
        url = urls.parse(path)
        bucket = bucket_of(url)
        files, folders = bucket.children(url.key)
        for key in files.keys() & folders:
            raise OSError(errno.EINVAL, f"{key} is both an object and a folder")
        empty = [key for key, size in files.items() if not size and key.rpartition("/")[2][0] not in "._"]
        with ThreadPoolExecutor(16) as threads:
            heads = zip(empty, threads.map(bucket.head, empty), strict=True)
            folders |= {key for key, found in heads if _is_marker(found)}
        entries = [_entry(url, key, "file") for key in files.keys() - folders]
        return entries + [_entry(url, key, "directory") for key in folders]

    def open(self, path: str) -> ObjectStream:
        return ObjectStream(urls.parse(path))


def _is_marker(found: Any) -> bool:
    """Return whether an empty object says that it stands for a folder, as those of blobfuse and s3fs do."""
    attributes = {name.lower(): text for name, text in found.attributes.items()}
    kind = str(attributes.get("content-type", ""))
    return str(attributes.get("hdi_isfolder")).lower() == "true" or kind.startswith(_MARKER_TYPES)


def _entry(url: urls.Url, key: str, kind: str) -> dict[str, Any]:
    name = str(url._replace(key=key))
    return {"name": name, "destination": name, "type": kind, "inode": 0}
