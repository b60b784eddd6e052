"""The file store on S3, or on a server that speaks its protocol."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any

from p2pmr.common.retries import tries
from p2pmr.errors import StoreError
from p2pmr.files.cloud.aws_client import Refusal, unless
from p2pmr.files.cloud.s3_requests import DENIED, S3Bucket
from p2pmr.files.urls import Url
from p2pmr.jobs.stores.interfaces import Files

PART_BYTES = 8 << 20
_PARTS_OF_ONE_SIZE = 1000  # an upload has at most 10,000


class S3Files(Files):
    def __init__(self, root: Url, *, may_create: bool = False) -> None:
        self._root, self._may_create = root, may_create
        self._s3 = S3Bucket(root)

    def put(self, name: str, chunks: Iterable[bytes | memoryview]) -> None:
        key, parts = self._root.child(name).key, _parts(chunks)
        first = next(parts)
        if len(first) < PART_BYTES:
            self._begin("put_object", Key=key, Body=first)
            return
        upload = {"Key": key, "UploadId": self._begin("create_multipart_upload", Key=key)["UploadId"]}
        try:
            sent, size = [], 0
            for number, part in enumerate(filter(None, chain([first], parts)), 1):
                reply = self._s3.call("upload_part", PartNumber=number, Body=part, **upload)
                sent.append({"PartNumber": number, "ETag": reply["ETag"]})
                size += len(part)
            try:
                self._s3.call("complete_multipart_upload", MultipartUpload={"Parts": sent}, **upload)
            except Refusal as refusal:  # which a retry gets when only the first reply was lost
                if refusal.code != "NoSuchUpload" or len(self.read(name, size - 1, 2)) != 1:
                    raise
        except BaseException:
            with suppress(StoreError):
                self._s3.call("abort_multipart_upload", **upload)
            raise

    def read(self, name: str, start: int, size: int) -> bytes:
        return b"".join(self.read_on(name, start, [size])) if size else b""

    def read_on(self, name: str, start: int, sizes: Sequence[int]) -> Iterator[bytes]:
        """With one request, unless its connection breaks."""
        key, last = self._root.child(name).key, start + sum(sizes) - 1
        body: Any = None

        def take(size: int) -> bytes:
            nonlocal body
            try:
                if body is None:
                    span = f"bytes={start}-{last}"
                    body = self._s3.client.get_object(Bucket=self._root.bucket, Key=key, Range=span)["Body"]
                data: bytes = body.read(size)
                while len(data) < size and (more := body.read(size - len(data))):
                    data += more
            except Exception:
                body = None
                raise
            return data

        try:
            for size in sizes:
                yield self._s3.guarded(partial(take, size))
                start += size
        except Refusal as refusal:
            if refusal.code not in ("NoSuchKey", "InvalidRange") and not (
                refusal.code in DENIED and self._s3.lacks(key)
            ):
                raise
        finally:
            if body is not None:
                body.close()

    def delete(self, folder: str) -> None:
        prefix = self._root.child(folder).key
        with unless("NoSuchBucket"):
            self._empty(prefix and prefix + "/")

    def remove_bucket(self) -> bool:
        """With all that it holds. Whether there was one."""
        with unless("NoSuchBucket"):
            self._empty("")
            self._s3.call("delete_bucket")
            return True
        return False

    def _empty(self, prefix: str) -> None:
        place: dict[str, str] = {}
        while True:
            page = self._s3.call("list_objects_v2", Prefix=prefix, **place)
            self._s3.delete([item["Key"] for item in page.get("Contents", ())])
            if not page.get("IsTruncated"):
                break
            place = {"ContinuationToken": page["NextContinuationToken"]}
        self._s3.abort_below(prefix)

    def _begin(self, operation: str, **arguments: Any) -> Any:
        try:
            return self._s3.call(operation, **arguments)
        except Refusal as refusal:
            if refusal.code != "NoSuchBucket" or not self._may_create:
                raise
        region = self._s3.client.meta.region_name
        place = {} if region == "us-east-1" else {"CreateBucketConfiguration": {"LocationConstraint": region}}
        for _ in tries():
            try:
                self._s3.call("create_bucket", **place)
            except Refusal as refusal:
                if refusal.code == "OperationAborted":  # somebody else is creating it
                    continue
                if refusal.code != "BucketAlreadyOwnedByYou":
                    raise
            break
        return self._s3.call(operation, **arguments)


def _parts(chunks: Iterable[bytes | memoryview]) -> Iterator[bytes]:
    """Only the last is smaller than PART_BYTES."""
    waiting, size, count = [], 0, 0
    for chunk in chunks:
        waiting.append(chunk)
        if (size := size + len(chunk)) >= PART_BYTES << count // _PARTS_OF_ONE_SIZE:
            yield b"".join(waiting)
            waiting, size, count = [], 0, count + 1
    yield b"".join(waiting)
