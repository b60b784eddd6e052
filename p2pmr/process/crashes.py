"""Has a process print where in Python it was when it crashes."""

import faulthandler
import sys


def report_to(descriptor: int, *, all_threads: bool) -> None:
    if sys.version_info >= (3, 14):  # the stack of C would push Python's out of the lines that are shown
        faulthandler.enable(descriptor, all_threads, c_stack=False)
    else:
        faulthandler.enable(descriptor, all_threads)
