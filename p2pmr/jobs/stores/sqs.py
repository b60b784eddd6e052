"""The queue on SQS. A name stands for a new SQS queue each time that it is used after a drop.

A deleted queue's name is barred for a minute and a purge eats what follows it, so neither would let a job
be resumed at once. The status store says which queue is current.
"""

import math
import os
import re
import threading
from base64 import b64decode, b64encode
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from p2pmr.common.retries import tries
from p2pmr.errors import StoreError
from p2pmr.files.cloud.aws_client import Service, unless
from p2pmr.jobs.stores.interfaces import Lease, Queue, Status

_TABLE = "queues"
_BATCH = 10
_GONE = ("AWS.SimpleQueueService.NonExistentQueue", "QueueDoesNotExist")
_STALE = ("ReceiptHandleIsInvalid", "InvalidParameterValue", "AWS.SimpleQueueService.MessageNotInflight")
_LONGEST_LEASE = 12 * 3600


class SqsQueue(Queue):
    def __init__(self, prefix: str, title: str, status: Status) -> None:
        self._prefix, self._title, self._status = prefix, title, status
        self._sqs = Service("sqs", title)
        self._urls: dict[str, str] = {}
        self._thread = threading.local()

    def send(self, queue: str, bodies: Sequence[bytes]) -> None:
        batches = [bodies[start : start + _BATCH] for start in range(0, len(bodies), _BATCH)]
        for _ in tries():
            # Named before it is made, so that every sender makes the same one.
            fresh = f"{self._prefix}{os.urandom(8).hex()}".encode()
            name = self._status.put_if_absent(_TABLE, f"{queue}/", fresh).decode()
            with unless(*_GONE, "AWS.SimpleQueueService.QueueDeletedRecently"):  # too new, or just dropped
                if name not in self._urls:
                    self._urls[name] = self._sqs.call("create_queue", QueueName=name)["QueueUrl"]
                with ThreadPoolExecutor(8) as threads:
                    list(threads.map(partial(self._send_batch, self._urls[name]), batches))
                return
            self._urls.pop(name, None)
        raise StoreError(f"{self._title}: the queue {name} cannot be made")

    def receive(self, queue: str, seconds: float) -> Lease | None:
        """Return a message. A short poll may miss messages and a long one delays a phase's end.

        So the poll is short only straight after a message was received.
        """
        last, self._thread.last = getattr(self._thread, "last", None), None
        url = last[1] if last and last[0] == queue else self._url(queue)
        if not url:
            return None
        with unless(*_GONE):
            reply = self._sqs.call(
                "receive_message",
                QueueUrl=url,
                VisibilityTimeout=_whole(seconds),
                WaitTimeSeconds=0 if last else 1,
            )
            for message in reply.get("Messages", ()):
                self._thread.last = queue, url
                return Lease(queue, f"{url} {message['ReceiptHandle']}", b64decode(message["Body"]))
        return None

    def renew(self, lease: Lease, seconds: float) -> None:
        self._with_receipt("change_message_visibility", lease, VisibilityTimeout=_whole(seconds))

    def finish(self, lease: Lease) -> None:
        self._with_receipt("delete_message", lease)

    def drop(self, queue: str) -> None:
        url = self._url(queue)
        self._status.delete(_TABLE, f"{queue}/")
        if url:
            self._delete(url)

    def destroy(self) -> list[str]:
        """Delete every queue of the store, and give their names."""
        found: list[str] = []
        place: dict[str, str] = {}
        while True:
            page = self._sqs.call("list_queues", QueueNamePrefix=self._prefix, MaxResults=1000, **place)
            found += page.get("QueueUrls", ())
            if not page.get("NextToken"):
                break
            place = {"NextToken": page["NextToken"]}
        # Another store's prefix may start with this one.
        own = [url for url in found if re.search(f"/{self._prefix}[0-9a-f]{{16}}$", url)]
        for url in own:
            self._delete(url)
        return [url.rpartition("/")[2] for url in own]

    def _url(self, queue: str) -> str | None:
        name = (self._status.get(_TABLE, f"{queue}/") or b"").decode()
        if name and name not in self._urls:
            with unless(*_GONE):
                self._urls[name] = self._sqs.call("get_queue_url", QueueName=name)["QueueUrl"]
        return self._urls.get(name)

    def _send_batch(self, url: str, bodies: Sequence[bytes]) -> None:
        entries = [{"Id": str(n), "MessageBody": b64encode(body).decode()} for n, body in enumerate(bodies)]
        for _ in tries():
            failed = self._sqs.call("send_message_batch", QueueUrl=url, Entries=entries).get("Failed")
            if not failed:
                return
            entries = [entry for entry in entries if entry["Id"] in {each["Id"] for each in failed}]
        raise StoreError(f"{self._title}: SQS keeps refusing a message with {failed[0]['Code']}")

    def _with_receipt(self, operation: str, lease: Lease, **arguments: int) -> None:
        url, _, handle = lease.receipt.partition(" ")
        with unless(*_GONE, *_STALE):
            self._sqs.call(operation, QueueUrl=url, ReceiptHandle=handle, **arguments)

    def _delete(self, url: str) -> None:
        with unless(*_GONE):
            self._sqs.call("delete_queue", QueueUrl=url)


def _whole(seconds: float) -> int:
    return min(math.ceil(seconds), _LONGEST_LEASE)
