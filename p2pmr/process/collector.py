"""The garbage collector's settings. Only p2pmr's own processes use them, never a user's program."""

import atexit
import gc


def collect_rarely() -> None:
    """Have the collector run seldom, and skip what is left at exit.

    Imports and a map's buffers make very many objects and no cycles, which it would walk over and over.
    """
    gc.set_threshold(200_000, 20, 100)
    atexit.register(gc.freeze)


def collect_often() -> None:
    """Have the collector keep a long-lived server small, and skip what has been imported."""
    freeze()
    gc.set_threshold(2000, 10, 10)


def freeze() -> None:
    """Leave all that exists now out of later collections. Forks then keep sharing its memory."""
    gc.freeze()


def collect() -> None:
    """Collect now. Large Arrow buffers in a cycle make too few objects to set the collector off."""
    gc.collect()
