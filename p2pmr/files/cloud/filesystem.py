"""Shows all buckets as one read-only filesystem, whose paths are URLs."""

import errno
import io
import os
import zlib
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from p2pmr.files import urls
from p2pmr.files.cloud.objects import bucket_of

READ_AHEAD_BYTES = 8 << 20
_KEPT_BEHIND = 2 << 20
_MARKER_TYPES = ("application/x-directory", "httpd/unix-directory")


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
    """Looks up, lists and opens URLs, as `Disk` does paths."""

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
