"""Holds the items that one map has emitted, until the caller has them.

A peer's items are one run of bytes, which is sent as TCP would: in chunks, within a window, and again after a
loss. Only the two ends keep state. So a relay or an entry peer can be lost with whatever it held.
"""

from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from p2pmr.queries.node.messages import Chunk, Credit
from p2pmr.queries.node.outcome import Outcome

QUERY_WINDOW = 16 << 20
"""The bytes that all the peers of a query may have on their way. Each has an equal part, within limits."""
MAX_WINDOW = 4 << 20
MIN_WINDOW = 16 << 10
CHUNK_BYTES = 127 << 10
SHORT_CHUNKS = 4
"""How many short chunks may leave between two credits. Later items wait, and then travel together."""


def window_for(peers: int) -> int:
    return max(MIN_WINDOW, QUERY_WINDOW // max(peers, 1))


class Source(Struct, frozen=True, gc=False):
    peer: str
    run: str
    window: int
    route: int
    """The computation through which the chunks go: the last that brought a credit from the caller."""
    acked: int = 0
    sent: tuple[bytes, ...] = ()
    """The data of the chunks from `acked` to `offset`."""
    offset: int = 0
    waiting: memoryview = memoryview(b"")
    turn: int = 0
    short_chunks: int = 0
    is_map_paused: bool = False
    idle: int = 0
    """Beats since the caller last took anything."""
    unheard: int = 0
    """Beats for which it has waited with no sign of a caller."""
    is_dropping: bool = False
    outcome: Outcome | None = None
    """How the map ended. It is held back until the caller has every item."""

    @property
    def is_drained(self) -> bool:
        return not (self.sent or self.waiting)

    @property
    def has_room(self) -> bool:
        return len(self.waiting) < self._chunk_bytes

    @property
    def _chunk_bytes(self) -> int:
        return min(CHUNK_BYTES, self.window // 2)

    def probe(self) -> Chunk:
        """Return an empty chunk, from which the caller can tell whether any was lost."""
        return Chunk(self.peer, self.run, self.acked, self.offset, self.turn)

    def add(self, data: bytes) -> Self:
        waiting = b"" if self.is_dropping else b"".join((self.waiting, data))
        return replace(self, waiting=memoryview(waiting), is_map_paused=True)

    def credited(self, credit: Credit, route: int, out: list[Chunk]) -> Self:
        """Forget what the caller has, and send the rest again if it asks for that."""
        if credit.offset is None:
            return replace(self, unheard=0, route=self.route if self.sent else route)
        acked, sent, turn = self.acked, self.sent, self.turn
        while sent and acked + len(sent[0]) <= credit.offset:
            acked, sent = acked + len(sent[0]), sent[1:]
        if credit.lost_in == turn:  # so one loss causes one repeat, however many chunks show it
            turn, offset = turn + 1, acked
            for data in sent:
                out.append(Chunk(self.peer, self.run, acked, offset, turn, data))
                offset += len(data)
        return replace(
            self, route=route, acked=acked, sent=sent, turn=turn, short_chunks=0, idle=0, unheard=0
        )

    def send(self, out: list[Chunk]) -> Self:
        """Cut as many chunks from the waiting bytes as the window allows."""
        size, waiting, sent = self._chunk_bytes, self.waiting, self.sent
        offset, short = self.offset, self.short_chunks
        while waiting and offset - self.acked + size <= self.window:
            if len(waiting) < size and (short := short + 1) > SHORT_CHUNKS and sent:
                break
            data, waiting = bytes(waiting[:size]), waiting[size:]
            out.append(Chunk(self.peer, self.run, self.acked, offset, self.turn, data))
            sent, offset = (*sent, data), offset + len(data)
        waiting = waiting or memoryview(b"")  # an empty view would keep all of its bytes
        return replace(self, waiting=waiting, sent=sent, offset=offset, short_chunks=short)

    def drop(self) -> Self:
        """Return the source that has given up on its caller, and keeps no item from now on."""
        return replace(self, sent=(), waiting=memoryview(b""), is_dropping=True)
