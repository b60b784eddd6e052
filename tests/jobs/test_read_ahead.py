"""Input is fetched in a thread only where that can save time."""

import threading
import time

import pytest

from p2pmr.jobs.transfers import read_ahead


def fetchers(count, wait):
    for number in range(count):
        time.sleep(wait)
        yield number, threading.get_ident()


@pytest.mark.parametrize("has_spare_core", [False, True])
def test_a_source_that_waits_moves_to_a_thread_and_loses_no_item(has_spare_core):
    numbers, threads = zip(*read_ahead(fetchers(6, 0.05), has_spare_core=has_spare_core), strict=True)
    assert numbers == tuple(range(6))
    assert threads.count(threading.get_ident()) == (0 if has_spare_core else 1)
