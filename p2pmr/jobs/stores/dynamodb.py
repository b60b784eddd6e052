"""The status store on DynamoDB: one table, with consistent reads throughout."""

import math
import os
import time
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

from p2pmr.common.retries import tries
from p2pmr.errors import StoreError
from p2pmr.files.cloud.aws_client import Refusal, Service, unless
from p2pmr.jobs.stores.clock import Clock
from p2pmr.jobs.stores.interfaces import Status

PIECE_BYTES = 350_000
"""An item holds 400 KB. A longer value is written in pieces first, and its item only names them."""
_BATCH = 25
# What is written for each task is spread over partition keys. Listing it costs one query for each.
_SPREAD = {"commit/": 4, "attempt/": 4, "worker/": 2, "log/": 2, "samples/": 4}
# Workers keep listing these keys, and a listing is billed for whole items. So a long value is kept apart.
_LISTED, _LISTED_BYTES = ("phase/", "commit/"), 900
_TABLE_SECONDS = 600.0

Item = dict[str, Any]


class DynamoStatus(Status):
    def __init__(self, name: str, title: str) -> None:
        self._name, self._title = name, title
        self._dynamodb, self._clock = Service("dynamodb", title), Clock()
        self._threads = ThreadPoolExecutor(32)

    def create(self) -> None:
        """Return once the table can be used, whoever made it. One that is being deleted is made anew."""
        keys = {"pk": "HASH", "sk": "RANGE"}
        for _ in tries(_TABLE_SECONDS):
            if (state := self._state()) in ("ACTIVE", "UPDATING"):
                return
            if not state:
                with unless("ResourceInUseException"):  # a description lags behind
                    self._call(
                        "create_table",
                        KeySchema=[{"AttributeName": name, "KeyType": kind} for name, kind in keys.items()],
                        AttributeDefinitions=[{"AttributeName": name, "AttributeType": "S"} for name in keys],
                        BillingMode="PAY_PER_REQUEST",
                    )
        raise StoreError(f"{self._title}: the table {self._name} did not become active; try again")

    def destroy(self) -> bool:
        """Delete the table, wait until it is gone, and return whether there was one."""
        seen: list[str] = []
        for _ in tries(_TABLE_SECONDS):
            state = self._state()
            if not state or ("DELETING" in seen and state != "DELETING"):  # a new job may have made it again
                return bool(seen)
            seen.append(state)
            if state == "ACTIVE":  # which a description may go on saying for a moment
                with unless("ResourceInUseException", "ResourceNotFoundException"):
                    self._call("delete_table")
        raise StoreError(f"{self._title}: the table {self._name} is still being deleted")

    def _state(self) -> str:
        """Return the table's status, which is empty if there is no table."""
        with unless("ResourceNotFoundException"):
            return str(self._call("describe_table")["Table"]["TableStatus"])
        return ""

    def put_if_absent(self, table: str, key: str, value: bytes) -> bytes:
        item = self._item(table, key, value)
        while True:
            try:
                self._call("put_item", Item=item, ConditionExpression="attribute_not_exists(pk)")
            except Refusal as refusal:
                if refusal.code != "ConditionalCheckFailedException":
                    raise
            else:
                return value
            # The winner may be this call's own first try, or may have been deleted since.
            if (stored := self.get(table, key)) is not None:
                return stored

    def put(self, table: str, key: str, value: bytes) -> None:
        self._call("put_item", Item=self._item(table, key, value))

    def get(self, table: str, key: str) -> bytes | None:
        item = self._call("get_item", Key=_key(_partition(table, key), key), ConsistentRead=True).get("Item")
        return self._value(table, item) if item else None

    def keys(self, table: str, prefix: str) -> list[str]:
        return [item["sk"]["S"] for item in self._items(table, prefix, ProjectionExpression="sk")]

    def scan(self, table: str, prefix: str) -> dict[str, bytes]:
        items, pieces = self._items(table, prefix), defaultdict(list)
        if any("v" not in item for item in items):  # one query for all, and not one for each
            for piece in self._query(_pieces(table), prefix):
                pieces[piece["sk"]["S"].rpartition("#")[0] + "#"].append(piece)
        values = ((item["sk"]["S"], self._value(table, item, pieces)) for item in items)
        return {key: value for key, value in values if value is not None}

    def delete(self, table: str, prefix: str) -> None:
        only_keys = {"ProjectionExpression": "pk, sk"}
        pieces = list(self._query(_pieces(table), prefix, **only_keys))
        for keys in (self._items(table, prefix, **only_keys), pieces):
            for start in range(0, len(keys), _BATCH):
                self._write_all([{"DeleteRequest": {"Key": key}} for key in keys[start : start + _BATCH]])

    def now(self) -> float:
        return self._clock.now()

    def _item(self, table: str, key: str, value: bytes) -> Item:
        item = _key(_partition(table, key), key)
        if len(value) <= (_LISTED_BYTES if key.startswith(_LISTED) else PIECE_BYTES):
            return item | {"v": {"B": value}}
        name, count = f"{key}#{os.urandom(8).hex()}#", math.ceil(len(value) / PIECE_BYTES)
        for number in range(count):
            piece = value[number * PIECE_BYTES : (number + 1) * PIECE_BYTES]
            self._call("put_item", Item=_key(_pieces(table), f"{name}{number:06}") | {"v": {"B": piece}})
        return item | {"pieces": {"S": name}, "n": {"N": str(count)}}

    def _value(self, table: str, item: Item, known: Mapping[str, list[Item]] = {}) -> bytes | None:
        if "v" in item:
            return bytes(item["v"]["B"])
        name = item["pieces"]["S"]
        pieces = [piece["v"]["B"] for piece in known.get(name) or self._query(_pieces(table), name)]
        if len(pieces) == int(item["n"]["N"]):
            return b"".join(pieces)
        key = {name: item[name] for name in ("pk", "sk")}
        if self._call("get_item", Key=key, ConsistentRead=True).get("Item") == item:
            raise StoreError(
                f"{self._title} has lost part of a record of {table}; remove the job and run it again"
            )
        return None  # deleted just now

    def _items(self, table: str, prefix: str, **options: str) -> list[Item]:
        first, *others = _partitions(table, prefix)
        more = self._threads.map(lambda each: list(self._query(each, prefix, **options)), others)
        items = [*self._query(first, prefix, **options), *(item for some in more for item in some)]
        return sorted(items, key=lambda item: item["sk"]["S"])

    def _query(self, partition: str, prefix: str, **options: Any) -> Iterator[Item]:
        condition, values = "pk = :pk", {":pk": {"S": partition}}
        if prefix:
            condition, values[":sk"] = f"{condition} AND begins_with(sk, :sk)", {"S": prefix}
        while True:  # a page may be empty and yet not the last
            page = self._call(
                "query",
                KeyConditionExpression=condition,
                ExpressionAttributeValues=values,
                ConsistentRead=True,
                **options,
            )
            yield from page["Items"]
            if "LastEvaluatedKey" not in page:
                return
            options["ExclusiveStartKey"] = page["LastEvaluatedKey"]

    def _write_all(self, requests: list[Item]) -> None:
        left = {self._name: requests}
        for _ in tries():
            if not (
                left := self._dynamodb.call("batch_write_item", RequestItems=left).get("UnprocessedItems")
            ):
                return
        raise StoreError(f"{self._title}: DynamoDB keeps leaving writes unprocessed")

    def _call(self, operation: str, **arguments: Any) -> Any:
        asked = time.monotonic()
        reply = self._dynamodb.call(operation, TableName=self._name, **arguments)
        with suppress(KeyError, ValueError):
            told = parsedate_to_datetime(reply["ResponseMetadata"]["HTTPHeaders"]["date"])
            self._clock.correct(told.timestamp(), asked, resolution=1.0)
        return reply


def _key(partition: str, key: str) -> Item:
    return {"pk": {"S": partition}, "sk": {"S": key}}


def _partition(table: str, key: str) -> str:
    family = key[: key.find("/") + 1]
    return (
        f"{table}#{family}{zlib.crc32(key.encode()) % _SPREAD[family]}" if family in _SPREAD else f"{table}#"
    )


def _partitions(table: str, prefix: str) -> list[str]:
    """Return every partition that may hold a key with this prefix."""
    spread = [
        f"{table}#{family}{shard}"
        for family, count in _SPREAD.items()
        if prefix.startswith(family) or family.startswith(prefix)
        for shard in range(count)
    ]
    return spread if prefix.startswith(tuple(_SPREAD)) else [f"{table}#", *spread]


def _pieces(table: str) -> str:
    return f"{table}#pieces"
