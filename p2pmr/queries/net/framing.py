"""Packs one link's messages into batches, and unpacks them. It does no I/O.

Small frames all leave in the next batch. Large ones go a chunk a batch, so they starve nothing. So do
the items of streams and the blocks of payloads, of which a whole window may be waiting.
Each message comes out with an upper bound on how long ago it was sent, though the two ends share no
clock: a batch says what time the receiver's clock had at least reached when the batch left.
"""

from collections import deque
from typing import Annotated

import msgspec

from p2pmr.queries.net.mapreduce_pb2 import Batch
from p2pmr.queries.node.messages import AnyMessage, Block, Echo, Items
from p2pmr.values import MAX_VALUE_BYTES

CHUNK_BYTES = 128 << 10
MAX_WAITING_BYTES = 3 * MAX_VALUE_BYTES
MAX_WAITING_FRAMES = 50_000
DRIFT = 2e-4
"""How fast two clocks may run apart."""
MAX_CLOCK_ERROR = 0.5

_BULK = Items, Block, Echo
_Time = Annotated[float, msgspec.Meta(ge=-1e12, le=1e12)]
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(tuple[_Time, AnyMessage]).decode


class LinkError(Exception):
    """The link cannot go on."""


class Framer:
    def __init__(self) -> None:
        self._small: deque[bytes] = deque()
        self._bulk: deque[bytes] = deque()
        self._large: deque[memoryview] = deque()
        self._waiting_bytes = 0
        self._chunks = bytearray()
        self._had_chunk = self._must_confirm = False
        self._offset, self._offset_at = float("-inf"), 0.0

    @property
    def has_output(self) -> bool:
        return bool(self._small or self._bulk or self._large or self._must_confirm)

    def confirm_chunks(self) -> None:
        """Have a batch say that chunks have arrived, if any have since the last batch."""
        self._must_confirm = self._had_chunk

    def push(self, message: AnyMessage, now: float) -> None:
        frame = _encode((now, message))
        self._waiting_bytes += len(frame)
        if (
            self._waiting_bytes > MAX_WAITING_BYTES
            or len(self._small) + len(self._bulk) >= MAX_WAITING_FRAMES
        ):
            raise LinkError("too much is waiting to be sent")
        if isinstance(message, _BULK):
            self._bulk.append(frame)
        elif len(frame) > CHUNK_BYTES:
            self._large.append(memoryview(frame))
        else:
            self._small.append(frame)

    def pull(self, now: float) -> Batch:
        frames, size = [], 0
        while (lane := self._small or self._bulk) and size < CHUNK_BYTES:
            frames.append(lane.popleft())
            size += len(frames[-1])
        batch = Batch(my_clock=now, your_clock=now + self._known_offset(now), frames=frames)
        if self._large:
            rest = self._large.popleft()
            batch.chunk, batch.last_chunk = bytes(rest[:CHUNK_BYTES]), len(rest) <= CHUNK_BYTES
            size += min(len(rest), CHUNK_BYTES)
            if not batch.last_chunk:
                self._large.appendleft(rest[CHUNK_BYTES:])
        if self._had_chunk:
            batch.receiving, self._had_chunk, self._must_confirm = True, False, False
        self._waiting_bytes -= size
        return batch

    def feed(self, batch: Batch, now: float) -> tuple[list[tuple[AnyMessage, float]], bool]:
        """Return a batch's messages with their delays, and whether a large frame is moving either way."""
        their_clock, in_transit = batch.my_clock, now - batch.your_clock
        if not (in_transit > -MAX_CLOCK_ERROR and abs(their_clock) < 1e12):
            raise LinkError("a clock jumped")  # say, a host was suspended; a new link starts afresh
        self._offset, self._offset_at = max(their_clock - now, self._known_offset(now)), now
        frames: list[bytes | bytearray] = list(batch.frames)
        if chunk := batch.chunk:
            self._chunks += chunk
            self._had_chunk = True
            if len(self._chunks) > MAX_WAITING_BYTES:
                raise LinkError("a frame is too large")
            if batch.last_chunk:
                frames.append(self._chunks)
                self._chunks = bytearray()
        try:
            stamped = [_decode(frame) for frame in frames]
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise LinkError(f"damaged frame: {error}") from None
        messages = [(message, max(0.0, in_transit + their_clock - sent)) for sent, message in stamped]
        return messages, bool(chunk) or batch.receiving

    def _known_offset(self, now: float) -> float:
        return self._offset - DRIFT * (now - self._offset_at)
