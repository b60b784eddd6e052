"""Joins one running map to the node: hands over its items as the node wants them, and fetches its blocks."""

import asyncio
from collections.abc import Callable

import msgspec

from p2pmr.errors import BadInput

FULL_BYTES = 256 << 10
MAX_WAITING_BYTES = 32 << 20


class MapOutlet:
    """An `Outlet` on the peer's loop. What a map writes in one turn of the loop is handed over together."""

    def __init__(self, hand_over: Callable[[bytes], None], want: Callable[[tuple[int, ...]], None]) -> None:
        self._want = want
        self._answer: Callable[[bytes], None] | None = None
        self._hand_over, self._loop = hand_over, asyncio.get_running_loop()
        self._buffer = bytearray()
        self._is_wanted, self._is_closed = True, False
        self._on_room: list[Callable[[], object]] = []

    @property
    def is_full(self) -> bool:
        return len(self._buffer) >= FULL_BYTES

    def write(self, data: bytes) -> None:
        if self._is_closed:
            return
        if len(self._buffer) > MAX_WAITING_BYTES:
            raise BadInput(
                f"{MAX_WAITING_BYTES >> 20} MiB of items wait for the caller, and a map on the peer's loop "
                "cannot be made to wait; make it async, and `await ctx.drain()` after `ctx.emit`"
            )
        if self._is_wanted and not self._buffer:
            self._loop.call_soon(self._flush)
        self._buffer += data

    async def drain(self) -> None:
        while self.is_full:
            self.on_room((room := asyncio.Event()).set)
            await room.wait()

    def ask(self, question: bytes) -> bytes:
        raise BadInput("a map that is inline or async cannot wait for a payload; make it a plain method")

    def put_question(self, question: bytes, answer: Callable[[bytes], None]) -> None:
        """Take the numbers of the blocks that a map in a child wants."""
        self._answer = answer
        self._want(msgspec.msgpack.decode(question, type=tuple[int, ...]))

    def give(self, blocks: tuple[bytes, ...]) -> None:
        answer, self._answer = self._answer, None
        if answer:
            answer(msgspec.msgpack.encode(blocks))

    def on_room(self, callback: Callable[[], object]) -> None:
        """Call back once, when the waiting items have been handed over."""
        self._on_room.append(callback)

    def resume(self) -> None:
        self._is_wanted = True
        if self._buffer:
            self._loop.call_soon(self._flush)

    def close(self) -> None:
        """Hand over what is left, now that the map has ended."""
        self._is_wanted = self._is_closed = True
        self._flush()

    def _flush(self) -> None:
        if self._is_wanted and self._buffer:
            data, self._buffer, self._is_wanted = bytes(self._buffer), bytearray(), False
            self._hand_over(data)
            while self._on_room:
                self._on_room.pop()()
