"""Reads, writes, lists and deletes the objects of a bucket on S3, GCS or Azure, through obstore."""

import errno
import os
import re
import threading
from collections.abc import Callable, Iterator, Sequence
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

LARGEST_COPY = 1 << 30
"""S3 copies up to 5 GiB in one request, but gives no sign of progress meanwhile."""
_STREAMED_BYTES = 256 << 10
_STATUS = re.compile(r"status code: (\d{3}[ A-Za-z]*)")
_CODE = re.compile(r"<Code>(\w+)</Code>")
_MARKER_SUFFIX = "_$folder$"
_NO_ANSWER = "no answer from the store; check its address and the credentials in the environment"
_TRANSCODED = (
    "no usable answer from the store; check the credentials in the environment, and clear the object's "
    "Content-Encoding if it has one, since GCS then serves no ranges"
)
_HIDING = threading.Lock()

Moved = Callable[[int], None]
"""Is told how many bytes have been moved so far."""


class Bucket:
    """One bucket of an object store. Every failure is an OSError whose text holds no secret."""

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
                raise _no_bucket() from _Code("NoSuchBucket")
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

    def stream(self, key: str, start: int, end: int) -> Iterator[bytes]:
        """Yield the bytes from `start` to `end`, or to the object's end. A broken reply is resumed."""
        while start < end:
            began = start
            try:
                with self._reading(key):
                    for chunk in self._store.get(key, options={"range": (start, end)}).stream(
                        _STREAMED_BYTES
                    ):
                        start += len(chunk)
                        yield chunk
                return
            except OSError as error:
                if code_of(error) == "InvalidRange":
                    return
                if start == began or error.errno != errno.EIO:  # obstore resumes only in the first minute
                    raise

    def label(self, key: str) -> str:
        """Return the label that `put` gave the object, or "" if it has none or does not exist."""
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
        """Return the path, size and time of every object below `folder`."""
        with _plain_errors():
            return [item for item in self._store.list(folder or None).collect() if not _marks(item, folder)]

    def put(self, key: str, content: bytes, label: str = "") -> None:
        def send() -> None:
            with _plain_errors():
                self._store.put(key, content, attributes=_labelled(label), use_multipart=False)

        retries.retried(send, lambda error: code_of(error) == "RequestTimeout")  # obstore retries no 400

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
        """Write the object unless it exists, and return what it now holds."""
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
                self._s3.abort_below(folder and f"{folder}/")

    def delete_markers(self, keys: Sequence[str]) -> None:
        """Delete each `KEY/`, which obstore lists as `KEY` and cannot name."""
        if self._s3:
            self.delete([f"{key}/" for key in keys])

    def delete(self, keys: Sequence[str]) -> None:
        if self._s3:
            with _plain_refusals():
                return self._s3.delete(keys)
        try:
            with _plain_errors():
                obstore.delete(self._store, list(keys))
        except FileNotFoundError:  # only S3 takes a missing key as deleted
            for key in keys:
                with suppress(FileNotFoundError), _plain_errors():
                    self._store.delete(key)
        return None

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
    """Hide from obstore a variable that would override the endpoint. `os.environ` keeps it."""
    with _HIDING:
        if value := os.environ.get(name := "AWS_ENDPOINT_URL_S3"):
            os.unsetenv(name)
        try:
            yield
        finally:
            if value:
                os.putenv(name, value)


def _no_bucket() -> OSError:
    return OSError(errno.ENXIO, "no such bucket")


class _Code(Exception):
    """The store's code for a failure. It replaces the library's error, whose text may quote a token."""


def code_of(error: Exception) -> str:
    """Return the code with which the store refused a call of a `Bucket`, or "" if there is none."""
    return str(error.__cause__) if isinstance(error.__cause__, _Code) else ""


@contextmanager
def _plain_refusals() -> Iterator[None]:
    """Turn an error of boto3 into an OSError."""
    try:
        yield
    except StoreError as error:
        code = getattr(error, "code", "")
        if code == "NoSuchBucket":
            raise _no_bucket() from _Code(code)
        if code in ("404", "NoSuchKey", "NoSuchUpload"):
            raise FileNotFoundError(errno.ENOENT, "no such object") from _Code(code)
        if code in ("403", "AccessDenied"):
            raise PermissionError(errno.EACCES, "access is denied") from _Code(code)
        raise OSError(errno.EIO, str(error)) from None


@contextmanager
def _plain_errors(otherwise: str = _NO_ANSWER) -> Iterator[None]:
    """Turn an error of obstore into an OSError. `otherwise` is its text if the store gave no answer."""
    try:
        yield
    except (FileNotFoundError, exceptions.BaseError, ValueError) as error:
        found = _CODE.search(str(error)) or _STATUS.search(str(error))
        code = found[1].strip() if found else ""
        raise _as_os_error(error, code, otherwise) from _Code(code)


def _as_os_error(error: Exception, code: str, otherwise: str) -> OSError:
    if code == "NoSuchBucket":
        return _no_bucket()
    if isinstance(error, FileNotFoundError | exceptions.NotFoundError):
        return FileNotFoundError(errno.ENOENT, "no such object")
    if isinstance(error, exceptions.AlreadyExistsError):
        return FileExistsError(errno.EEXIST, "it exists")
    if isinstance(error, exceptions.PreconditionError):
        return OSError(errno.ESTALE, "it was replaced while it was being read")
    if isinstance(error, exceptions.PermissionDeniedError | exceptions.UnauthenticatedError):
        return PermissionError(errno.EACCES, "access is denied")
    if not code and isinstance(error, exceptions.InvalidPathError | ValueError):
        return OSError(errno.EIO, "a name in it has an empty part, dots for a part, or a control character")
    return OSError(errno.EIO, f"the store answered {code}" if code else otherwise)


def bucket_of(url: urls.Url) -> Bucket:
    settings = (item for item in os.environ.items() if item[0].startswith(("AWS_", "AZURE_", "GOOGLE_")))
    return _bucket(url.scheme, url.bucket, frozenset(settings))


@lru_cache(32)
def _bucket(scheme: str, name: str, settings: object) -> Bucket:
    return Bucket(scheme, name)
