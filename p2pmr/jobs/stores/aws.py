"""A store on AWS: one DynamoDB table, an SQS queue for each running job, and a bucket. All bear its name."""

import os
import re

import msgspec

from p2pmr.common.formats import check_version
from p2pmr.errors import BadInput, StoreError
from p2pmr.files.cloud.aws_client import Refusal
from p2pmr.files.urls import Url
from p2pmr.jobs.stores.dynamodb import DynamoStatus
from p2pmr.jobs.stores.s3 import S3Files
from p2pmr.jobs.stores.sqs import SqsQueue

FORMAT = 1
_URL = re.compile(r"aws://([a-z0-9][a-z0-9-]{0,39})/?")


class _About(msgspec.Struct):
    format: int
    bucket: str = ""
    """Its name is partly random, because all accounts share one space of names."""


class Resources:
    def __init__(self, address: str) -> None:
        if not (match := _URL.fullmatch(address)):
            raise BadInput("--store must be aws://PREFIX, with up to 40 small letters, digits and hyphens")
        self.url, self._name = f"aws://{match[1]}", f"{match[1]}-p2pmr"
        self.status = DynamoStatus(self._name, self.url)
        self.queue = SqsQueue(f"{self._name}-", self.url, self.status)

    def bucket(self, *, create: bool) -> Url | None:
        """Return the store's bucket, or None if there is no such store.

        The first file put makes the bucket.
        """
        try:
            record = self.status.get("store", "about")
        except Refusal as refusal:
            if refusal.code != "ResourceNotFoundException":
                raise
            record = None
        if record is None:
            if not create:
                return None
            self.status.create()
            about = _About(FORMAT, f"{self._name}-{os.urandom(8).hex()}")
            record = self.status.put_if_absent("store", "about", msgspec.json.encode(about))
        about = msgspec.json.decode(record, type=_About)
        check_version(self.url, about.format, FORMAT, StoreError)
        return Url("s3", about.bucket)

    def remove(self) -> list[str]:
        """Delete the store, and return what it had. The table goes last, since it names the bucket."""
        removed = [f"the queue {name}" for name in self.queue.destroy()]
        if bucket := self.bucket(create=False):
            if S3Files(bucket).remove_bucket():
                removed.append(f"the bucket {bucket.bucket}")
            # A table answers for a while as it is deleted. Without this record, a new job waits for its end.
            self.status.delete("store", "about")
        if self.status.destroy():
            removed.append(f"the table {self._name}")
        return removed
