"""Holds a query's chunks between the part that gets them and the part that takes them."""

import dataclasses
import threading
from collections.abc import Callable, Iterator, Sequence

import msgspec

from p2pmr.errors import BadInput
from p2pmr.queries.node.coverage import Reasons
from p2pmr.queries.node.messages import Chunk, Credit
from p2pmr.queries.node.receiver import Delivery, Receiver
from p2pmr.queries.result import Result

DELIVERY_BYTES = 1 << 20

_decode_delivery = msgspec.msgpack.Decoder(Delivery).decode
_decode_credits = msgspec.msgpack.Decoder(list[Credit]).decode


class ItemQueue:
    """The chunks on their way to a caller, and the way back for credits. Any thread may use it.

    The sources' windows bound its data, and it keeps one probe for each source.
    """

    def __init__(self, wake: Callable[[], object]) -> None:
        self.credit: Callable[[Sequence[Credit]], object] = lambda credits: None
        """Sends credits toward the sources. Whoever fills the queue sets it."""
        self.had_items = False
        self._wake, self._lock = wake, threading.Lock()
        self._chunks: list[Chunk] = []
        self._probes: dict[tuple[str, str], Chunk] = {}
        self._absent: Reasons = ()
        self._absent_taken: Reasons = ()
        self._taken: dict[tuple[str, str], tuple[int, int]] = {}
        """For each source, the highest offset and turn among the chunks that were taken."""

    def put(self, chunks: Sequence[Chunk], absent: Reasons | None = None) -> None:
        if not chunks and absent in (None, self._absent):
            return
        with self._lock:
            self.had_items |= any(chunk.data or chunk.offset for chunk in chunks)
            self._chunks += [chunk for chunk in chunks if chunk.data]
            self._probes.update({(chunk.peer, chunk.run): chunk for chunk in chunks if not chunk.data})
            self._absent = self._absent if absent is None else absent
        self._wake()

    def put_encoded(self, data: bytes) -> None:
        delivery = _decode_delivery(data)
        self.put(delivery.chunks, delivery.absent)

    def credit_encoded(self, data: bytes) -> None:
        """Pass on a caller's credits, but for no more than it was given, or the queue would have no bound."""
        try:
            credits = {(credit.peer, credit.run): credit for credit in _decode_credits(data)}
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise BadInput(f"damaged credits: {error}") from None
        earned = []
        for key, credit in credits.items():
            if key in self._taken and credit.offset is not None:
                offset, turn = self._taken[key]
                lost_in = credit.lost_in if (credit.lost_in or 0) <= turn else None
                earned.append(Credit(*key, min(credit.offset, offset), lost_in))
        self.credit(earned)

    def clear(self) -> None:
        with self._lock:
            self._chunks, self._probes = [], {}

    def take(self) -> Iterator[Delivery]:
        """Yield all that waits now, in deliveries of about `DELIVERY_BYTES` at most."""
        with self._lock:
            waiting, self._chunks, self._probes = [*self._chunks, *self._probes.values()], [], {}
            absent = None if self._absent == self._absent_taken else self._absent
            self._absent_taken = self._absent
        waiting.reverse()
        while waiting:
            chunks, size = [], 0
            while waiting and size < DELIVERY_BYTES:
                chunks.append(chunk := waiting.pop())
                size += len(chunk.data)
                offset, turn = self._taken.get(key := (chunk.peer, chunk.run), (0, 0))
                self._taken[key] = max(offset, chunk.offset + len(chunk.data)), max(turn, chunk.turn)
            yield Delivery(chunks)
        if absent is not None:
            yield Delivery([], absent)


def with_gaps(result: Result, receiver: Receiver) -> Result:
    """Return the result in which each peer has failed whose items the receiver did not all get."""
    gaps = sorted(set(receiver.lost).difference(result.failed, result.why_missing, result.skipped))
    failed = result.failed | {peer: receiver.lost[peer] for peer in gaps}
    return dataclasses.replace(result, answered=result.answered - len(gaps), failed=failed)
