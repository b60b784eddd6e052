"""Inspects this command's standard input and output without reading or writing them."""

import os
import select
import stat

from p2pmr.process.pipes import waiting_bytes


def input_is_waiting() -> bool:
    """Return whether stdin has bytes to give now. A terminal never has, and nothing is consumed."""
    try:
        mode = os.fstat(0).st_mode
        if stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode):
            return waiting_bytes(0) > 0
        # Some files, such as those of /proc, do not know their size.
        return not os.isatty(0) and bool(os.pread(0, 1, os.lseek(0, 0, os.SEEK_CUR)))
    except OSError:  # as under nohup, which opens it for writing
        return False


def output_is_closed() -> bool:
    """Return whether stdout is a pipe that nobody reads any more. A terminal that hung up is not."""
    poll = select.poll()
    poll.register(1, select.POLLOUT)  # macOS tells of no hang-up unless some event is awaited
    is_closed = any(events & (select.POLLERR | select.POLLHUP) for _, events in poll.poll(0))
    return is_closed and stat.S_ISFIFO(os.fstat(1).st_mode)
