"""Keeps a command's output and exit status its own while it loads the code of a job."""

import contextlib
import os
import sys
import threading
from collections.abc import Iterator
from typing import NoReturn


@contextlib.contextmanager
def protecting_the_command() -> Iterator[None]:
    """Send what the job's code prints to stderr, and turn its `os._exit` into an error.

    Otherwise a `print` would spoil the job's id or the JSON, and `os._exit(0)` would pass for success.
    Only a command does this, since the process is then ours and not a user's program.
    """
    leave, caller = os._exit, (os.getpid(), threading.get_ident())

    def refuse(status: int) -> NoReturn:
        if os._exit is refuse and caller == (os.getpid(), threading.get_ident()):
            raise SystemExit(f"it called os._exit({status})")
        leave(status)

    with contextlib.redirect_stdout(sys.stderr):
        os._exit = refuse
        try:
            yield
        finally:
            os._exit = leave
