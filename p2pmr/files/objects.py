"""Object stores, through obstore: a bucket's few operations, and all buckets as a read-only filesystem."""

import errno
import io
import os
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from pathlib import Path
from typing import Any

from p2pmr.errors import needing
from p2pmr.files import patience, urls

with needing("aws", "input or output in an object store"):
    import obstore
    from obstore import exceptions, store

READ_AHEAD_BYTES = 8 << 20
LARGEST_COPY = 5 << 30
_KEPT_BEHIND = 2 << 20
_STATUS = re.compile(r"status code: (\d{3}[ A-Za-z]*)")
_CODE = re.compile(r"<Code>(\w+)</Code>")


class Bucket:
    """Every failure is an OSError whose text holds no secret."""

    def __init__(self, scheme: str, name: str) -> None:
        self.root = urls.Url(scheme, name)
        retry: Any = {"max_retries": 30, "retry_timeout": timedelta(seconds=patience.SECONDS)}
        options: Any = {"timeout": timedelta(minutes=10)}
        settings = _s3_settings(self.root, options) if scheme == "s3" else {}
        with _plain_errors():
            self._store: Any = store.from_url(
                str(self.root), retry_config=retry, client_options=options, **settings
            )

    def head(self, key: str) -> Any:
        with _plain_errors():
            return self._store.head(key)

    def read(self, key: str, **options: Any) -> bytes:
        with _plain_errors():
            return bytes(self._store.get(key, options=options).bytes())

    def label(self, key: str) -> str:
        """What `put` gave it. Empty if there is none, or no such object."""
        with suppress(FileNotFoundError), _plain_errors():
            return str(self._store.get(key, options={"head": True}).attributes.get("p2pmr", ""))
        return ""

    def delete_labelled(self, key: str, label: str) -> None:
        """Only if it has this label. S3 also refuses if it has got other bytes since that was seen."""
        with suppress(FileNotFoundError):
            with _plain_errors():
                found = self._store.get(key, options={"head": True})
            is_meant = found.attributes.get("p2pmr") == label
            if is_meant and not (
                self.root.scheme == "s3" and _delete_if(self.root, key, found.meta["e_tag"])
            ):
                self.delete([key])

    def children(self, folder: str) -> tuple[list[str], list[str]]:
        """The keys of its files and of its folders. The empty object that marks a folder is neither."""
        with _plain_errors():
            found = self._store.list_with_delimiter(folder or None)
        return [item["path"] for item in found["objects"] if item["path"] != folder], found["common_prefixes"]

    def below(self, folder: str) -> list[str]:
        return [item["path"] for item in self.described(folder)]

    def described(self, folder: str) -> list[Any]:
        """Returns the path, size and time of every object below `folder`."""
        with _plain_errors():
            return [item for item in self._store.list(folder or None).collect() if item["path"] != folder]

    def put(self, key: str, content: bytes | Path, label: str = "") -> None:
        size = len(content) if isinstance(content, bytes) else content.stat().st_size
        with _plain_errors():
            self._store.put(
                key, content, attributes=_labelled(label), chunk_size=_part_size(size), max_concurrency=2
            )

    def put_if_absent(self, key: str, content: bytes) -> bytes:
        """What the object now holds, which also tells a put that lost to its own retry."""
        for _ in patience.tries():
            with suppress(FileExistsError), _plain_errors():
                self._store.put(key, content, mode="create")
            with suppress(FileNotFoundError):  # a race may refuse both writers
                return self.read(key)
        raise OSError(errno.EIO, "a conditional write keeps failing")

    def copy(self, source: str, target: str, size: int) -> None:
        with _plain_errors():
            if size <= LARGEST_COPY:
                self._store.copy(source, target)
            else:
                found = self._store.get(source)
                writer = obstore.open_writer(
                    self._store,
                    target,
                    attributes=found.attributes,
                    buffer_size=_part_size(size),
                    max_concurrency=2,
                )
                for chunk in found:
                    writer.write(chunk)
                writer.close()  # only now, as this makes the object

    def delete(self, keys: Sequence[str]) -> None:
        try:
            with _plain_errors():
                obstore.delete(self._store, list(keys))
        except FileNotFoundError:  # only S3 takes a missing key as deleted
            for key in keys:
                with suppress(FileNotFoundError), _plain_errors():
                    self._store.delete(key)


def _labelled(label: str) -> dict[str, str]:
    return {"p2pmr": label} if label else {}


def _part_size(size: int) -> int:
    return max(8 << 20, size // 9000)


def _delete_if(root: urls.Url, key: str, e_tag: str) -> bool:
    """False if the server has no such request. obstore has none either."""
    from p2pmr.files.amazon import Refusal, Service

    for _ in patience.tries():
        try:
            Service("s3", str(root)).call("delete_object", Bucket=root.bucket, Key=key, IfMatch=e_tag)
        except Refusal as refusal:
            if refusal.code == "ConditionalRequestConflict":
                continue
            if refusal.code == "NotImplemented":
                return False
            if refusal.code not in ("PreconditionFailed", "NoSuchKey"):
                raise OSError(errno.EIO, f"the store answered {refusal.code}") from None
        return True
    raise OSError(errno.EIO, "a conditional delete keeps failing")


def _s3_settings(root: urls.Url, options: dict[str, Any]) -> dict[str, Any]:
    """boto3's, so that profiles, roles and endpoints mean the same for input as for --files."""
    from p2pmr.files.amazon import Refusal, Service

    s3 = Service("s3", str(root))
    try:
        headers = s3.call("head_bucket", Bucket=root.bucket)["ResponseMetadata"]["HTTPHeaders"]
    except Refusal as refusal:  # a login may be limited to one prefix
        if refusal.code in ("404", "NoSuchBucket"):
            raise OSError(errno.ENXIO, "no such bucket") from None
        headers = refusal.headers

    def credentials() -> dict[str, Any]:
        found = s3.guarded(lambda: s3.session.get_credentials().get_frozen_credentials())
        return {
            "access_key_id": found.access_key,
            "secret_access_key": found.secret_key,
            "token": found.token,
            "expires_at": datetime.now(UTC) + timedelta(minutes=9),
        }

    meta = s3.client.meta
    settings = {
        "credential_provider": credentials,
        "region": headers.get("x-amz-bucket-region", meta.region_name),
    }
    if not re.fullmatch(r"https://s3(\.[\w-]+)?\.amazonaws\.com", meta.endpoint_url):
        settings["endpoint"] = meta.endpoint_url
        options["allow_http"] = meta.endpoint_url.startswith("http:")
    if authorities := s3.session._session.get_config_variable("ca_bundle"):
        options["root_certificate"] = Path(authorities).read_bytes()
    return settings


@contextmanager
def _plain_errors() -> Iterator[None]:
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
        elif isinstance(error, exceptions.InvalidPathError) or "path segment" in str(error):
            why = "a name in it has an empty part, dots for a part, or a control character"
        else:
            why = "no answer from the store; check its address and the credentials in the environment"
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
        found = self._bucket.head(url.key)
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
        bucket = bucket_of(url)
        if url.key:
            with suppress(FileNotFoundError):
                bucket.head(url.key)
                return _entry(url, url.key, "file")
        if any(bucket.children(url.key)) or not url.key:
            return _entry(url, url.key, "directory")
        raise FileNotFoundError(errno.ENOENT, "no such object")

    def ls(self, path: str) -> list[dict[str, Any]]:
        url = urls.parse(path)
        files, folders = bucket_of(url).children(url.key)
        for key in set(files) & set(folders):
            if bucket_of(url).head(key)["size"]:  # some tools mark a folder with an empty object of its name
                raise OSError(errno.EINVAL, f"{key} is both an object and a folder")
        entries = [_entry(url, key, "file") for key in set(files) - set(folders)]
        return entries + [_entry(url, key, "directory") for key in folders]

    def open(self, path: str) -> ObjectStream:
        return ObjectStream(urls.parse(path))


def _entry(url: urls.Url, key: str, kind: str) -> dict[str, Any]:
    return {"name": str(url._replace(key=key)), "type": kind}
