"""Whole messages over a socket between a parent and its child. Each is sent after its length."""

import socket
import struct
from collections import deque

_HEADER = struct.Struct("!Q")
_READ_BYTES = 64 << 10


def frame(*parts: bytes) -> bytes:
    """Return the bytes that carry the parts as one message."""
    return b"".join([_HEADER.pack(sum(map(len, parts))), *parts])


class Channel:
    """One end of such a socket. Receiving raises EOFError once the other end is gone."""

    def __init__(self, sock: socket.socket) -> None:
        self.socket = sock
        self._unparsed = bytearray()
        self._messages: deque[bytes] = deque()

    def send(self, *parts: bytes) -> None:
        self.socket.sendall(frame(*parts))

    def receive(self) -> bytes:
        """Wait for the next message, and return it."""
        while not self._messages:
            self._read()
        return self._messages.popleft()

    def receive_ready(self) -> list[bytes]:
        """Return the messages that have arrived whole, without waiting."""
        if not self._messages:
            try:
                self._read(socket.MSG_DONTWAIT)
            except BlockingIOError:
                return []
        messages = list(self._messages)
        self._messages.clear()
        return messages

    def close(self) -> None:
        self.socket.close()
        self._unparsed.clear()

    def _read(self, flags: int = 0) -> None:
        unparsed = self._unparsed
        try:
            data = self.socket.recv(4 * _READ_BYTES if unparsed else _READ_BYTES, flags)
        except ConnectionError:
            raise EOFError from None
        if not data:
            raise EOFError
        unparsed += data
        while len(unparsed) >= _HEADER.size:
            end = _HEADER.size + _HEADER.unpack_from(unparsed)[0]
            if len(unparsed) < end:
                break
            self._messages.append(bytes(memoryview(unparsed)[_HEADER.size : end]))
            del unparsed[:end]
