"""Settings of the garbage collector and of malloc, for p2pmr's own processes and never a user's program."""

import atexit
import gc

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LARGE_BYTES, _REUSED_BYTES = 4 << 20, 16 << 20


def collect_rarely() -> None:
    """Have the collector run seldom, and skip what is left at exit.

    Imports and a map's buffers make very many objects and no cycles, which it would walk over and over.
    """
    gc.set_threshold(200_000, 20, 100)
    atexit.register(gc.freeze)


def stay_small() -> None:
    """Keep a long-lived peer small: collect often, and give large blocks back to the system when freed."""
    # Left alone, glibc puts blocks of up to 32 MiB in its heap, where the gaps between kept values stay.
    _keep_in_heap(_LARGE_BYTES)
    freeze()
    gc.set_threshold(2000, 10, 10)


def reuse_memory() -> None:
    """Have a job's child reuse freed blocks. Otherwise the system clears new pages for every batch."""
    _keep_in_heap(_REUSED_BYTES)


def _keep_in_heap(size: int) -> None:
    """Have glibc take blocks of up to `size` from its heap, and keep twice that much of free space."""
    import ctypes

    if set_option := getattr(ctypes.CDLL(None), "mallopt", None):
        set_option(_M_MMAP_THRESHOLD, size)
        set_option(_M_TRIM_THRESHOLD, 2 * size)


def freeze() -> None:
    """Leave all that exists now out of later collections. Forks then keep sharing its memory."""
    gc.freeze()


def collect() -> None:
    """Collect now. Large Arrow buffers in a cycle make too few objects to set the collector off."""
    gc.collect()
