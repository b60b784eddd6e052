"""A channel for an event loop, which it never blocks."""

import asyncio
from collections.abc import Callable

from p2pmr.process.channel import Channel, frame
from p2pmr.process.pipes import waiting_bytes


class LoopChannel:
    """Passes each message of a channel to `received`, and calls `ended` once the other end is gone."""

    def __init__(
        self, channel: Channel, received: Callable[[bytes], object], ended: Callable[[], object]
    ) -> None:
        self._channel, self._received, self._ended = channel, received, ended
        self._loop, self._fd = asyncio.get_running_loop(), channel.socket.fileno()
        self._unsent = bytearray()
        channel.socket.setblocking(False)
        self._loop.add_reader(self._fd, self._read)

    def send(self, *messages: bytes) -> None:
        was_waiting = bool(self._unsent)
        for message in messages:
            self._unsent += frame(message)
        if not (was_waiting or self._write()):
            self._loop.add_writer(self._fd, self._on_writable)

    def drain(self) -> None:
        """Pass on all the messages that have arrived by now."""
        while self._fd >= 0 and waiting_bytes(self._fd):
            self._read()

    def pause(self) -> None:
        """Stop reading, so that the other end blocks once the socket is full."""
        if self._fd >= 0:
            self._loop.remove_reader(self._fd)

    def resume(self) -> None:
        if self._fd >= 0:
            self._loop.add_reader(self._fd, self._read)

    def detach(self) -> None:
        """Stop reading and writing. Call this before the socket is closed."""
        if self._fd >= 0:
            self._loop.remove_reader(self._fd)
            self._loop.remove_writer(self._fd)
        self._fd = -1
        self._unsent.clear()

    def _on_writable(self) -> None:
        if self._write():
            self._loop.remove_writer(self._fd)

    def _write(self) -> bool:
        """Send what the socket takes now, and return whether that was all."""
        try:
            del self._unsent[: self._channel.socket.send(self._unsent)]
        except BlockingIOError:
            pass
        except ConnectionError:  # `_read` reports the end
            self._unsent.clear()
        return not self._unsent

    def _read(self) -> None:
        try:
            messages = self._channel.receive_ready()
        except EOFError:
            self.detach()
            self._ended()
        else:
            for message in messages:
                if self._fd >= 0:
                    self._received(message)
