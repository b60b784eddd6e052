"""Tells how much a pipe holds, without reading it."""

import fcntl
import struct
import termios


def waiting_bytes(pipe: int) -> int:
    """Return the number of bytes that can be read from a pipe or a socket now."""
    count: int = struct.unpack("i", fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)))[0]
    return count
