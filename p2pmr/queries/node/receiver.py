"""Turns the chunks that reach a caller back into each peer's items, once and in order. It does no I/O."""

import struct
from dataclasses import dataclass, field
from typing import NamedTuple

from p2pmr.queries.node.coverage import Reasons
from p2pmr.queries.node.messages import Chunk, Credit
from p2pmr.queries.node.query import Record

GAP = "some of its items went to another caller, which used the same query id"
TWO_RUNS = "it had emitted items before the query ran again"

_LENGTH = struct.Struct("!I")


def framed(item: bytes) -> bytes:
    """Return an encoded item as it stands among its peer's bytes."""
    return _LENGTH.pack(len(item)) + item


class Delivery(Record, frozen=True):
    """What an entry peer hands to its caller at once."""

    chunks: list[Chunk]
    absent: Reasons | None = None
    """If they have changed, all the peers that are failed, missing or silent now."""


class Received(NamedTuple):
    items: list[tuple[str, bytes]]
    """Each encoded item, after its peer's name."""
    changes: list[tuple[str, str | None]]
    """The peers that have dropped out, each with the reason, or are back, with None."""
    credits: list[Credit]


@dataclass
class Parser:
    """Finds the items in one peer's bytes."""

    offset: int = 0
    unparsed: bytearray = field(default_factory=bytearray)

    def add(self, data: bytes) -> list[bytes]:
        """Take the next bytes, and return the items that they complete."""
        self.offset += len(data)
        self.unparsed += data
        items, start, size = [], 0, len(self.unparsed)
        with memoryview(self.unparsed) as view:
            while (body := start + _LENGTH.size) <= size:
                if (end := body + _LENGTH.unpack_from(view, start)[0]) > size:
                    break
                items.append(bytes(view[body:end]))
                start = end
        del self.unparsed[:start]
        return items


class Receiver:
    def __init__(self) -> None:
        self.lost: dict[str, str] = {}
        """The peers whose items cannot be given once and in order, each with the reason."""
        self._runs: dict[str, str] = {}
        self._streams: dict[tuple[str, str], Parser] = {}
        self._absent: dict[str, str] = {}
        self._dropped_out: dict[str, str] = {}

    def take(self, delivery: Delivery) -> Received:
        received = Received([], [], [])
        if delivery.absent is not None:
            self._absent = dict(delivery.absent)
            received.changes.extend(e for e in delivery.absent if self._dropped_out.get(e[0]) != e[1])
            self._dropped_out.update(self._absent)
        lost_in: dict[tuple[str, str], int | None] = {}
        for chunk in delivery.chunks:
            peer, key = chunk.peer, (chunk.peer, chunk.run)
            # A repair makes the tree forget who was absent, so a return takes a word from the peer too.
            if peer in self._dropped_out and peer not in self._absent:
                del self._dropped_out[peer]
                received.changes.append((peer, None))
            stream = self._streams.setdefault(key, Parser())
            # An entry peer that took over may not know of the items that a first run gave.
            if chunk.data and self._runs.setdefault(peer, chunk.run) != chunk.run:
                self.lost.setdefault(peer, TWO_RUNS)
            if chunk.acked > stream.offset or peer in self.lost:
                self.lost.setdefault(peer, GAP)
                stream.offset = max(stream.offset, chunk.offset + len(chunk.data))
            elif chunk.offset == stream.offset:
                received.items.extend((peer, item) for item in stream.add(chunk.data))
            if chunk.data or chunk.acked < chunk.offset:  # else the source waits for nothing
                lost_in[key] = chunk.turn if chunk.offset > stream.offset else lost_in.get(key)
        received.credits.extend(
            Credit(*key, self._streams[key].offset, turn) for key, turn in lost_in.items()
        )
        return received
