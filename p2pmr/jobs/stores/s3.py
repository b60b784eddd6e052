"""The file store on S3, or on a server that speaks its protocol."""

import errno
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain

from p2pmr.errors import StoreError
from p2pmr.files.cloud.aws_client import unless
from p2pmr.files.cloud.objects import Bucket, bucket_of, code_of
from p2pmr.files.cloud.s3_requests import S3Bucket
from p2pmr.files.urls import Url
from p2pmr.jobs.stores.interfaces import Files

PART_BYTES = 8 << 20
_PARTS_OF_ONE_SIZE = 1000  # an upload has at most 10,000


class S3Files(Files):
    """Keeps a job's files as objects below `root`. With `may_create`, the first write makes the bucket."""

    def __init__(self, root: Url, *, may_create: bool = False) -> None:
        self._root, self._may_create = root, may_create
        self._s3 = S3Bucket(root)
        self._opened: Bucket | None = None

    def put(self, name: str, chunks: Iterable[bytes | memoryview]) -> None:
        key, parts = self._root.child(name).key, _parts(chunks)
        first = next(parts)
        with self._explained("PutObject"):
            bucket = self._bucket(create=self._may_create)
            if len(first) < PART_BYTES:
                return bucket.put(key, first)
        return self._s3.upload_parts(key, filter(None, chain([first], parts)))

    def read(self, name: str, start: int, size: int) -> bytes:
        return b"".join(self.read_on(name, start, [size])) if size else b""

    def read_on(self, name: str, start: int, sizes: Sequence[int]) -> Iterator[bytes]:
        """Yield the ranges with one request, unless its connection breaks."""
        with self._explained("GetObject"), suppress(FileNotFoundError):
            chunks = self._bucket().stream(self._root.child(name).key, start, start + sum(sizes))
            held = bytearray()
            for size in sizes:
                while len(held) < size and (chunk := next(chunks, b"")):
                    held += chunk
                yield bytes(memoryview(held)[:size])
                del held[:size]

    def delete(self, folder: str) -> None:
        key = self._root.child(folder).key
        with self._explained("DeleteObjects"):
            try:
                bucket = self._bucket()
                bucket.delete(bucket.below(key))
                bucket.abort_below(key)
            except OSError as error:
                if error.errno != errno.ENXIO:  # without a bucket there is nothing to delete
                    raise

    def remove_bucket(self) -> bool:
        """Delete the bucket with all that it holds, and return whether there was one."""
        self.delete("")
        with unless("NoSuchBucket"):
            self._s3.call("delete_bucket")
            return True
        return False

    def _bucket(self, *, create: bool = False) -> Bucket:
        if not self._opened:
            try:
                self._opened = bucket_of(self._root)
            except OSError as error:
                if not (create and error.errno == errno.ENXIO):
                    raise
                self._s3.create()
                self._opened = bucket_of(self._root)
        return self._opened

    @contextmanager
    def _explained(self, operation: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            why = f"{operation} gave {code}" if (code := code_of(error)) else error.strerror
            raise StoreError(f"{self._root}: {why}") from None


def _parts(chunks: Iterable[bytes | memoryview]) -> Iterator[bytes]:
    """Join chunks into the parts of an upload. Only the last is smaller than PART_BYTES."""
    waiting, size, count = [], 0, 0
    for chunk in chunks:
        waiting.append(chunk)
        if (size := size + len(chunk)) >= PART_BYTES << count // _PARTS_OF_ONE_SIZE:
            yield b"".join(waiting)
            waiting, size, count = [], 0, count + 1
    yield b"".join(waiting)
