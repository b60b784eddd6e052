"""The children of a host's workers come from one fork server, which an idle worker does not keep."""

import psutil
import pytest
from support import is_running, wait_until

from p2pmr.jobs.workers import child_factory
from p2pmr.process.forked import MAY_RUN_USER_CODE


def parent_of(child):
    return psutil.Process(wait_until(lambda: child.pid)).ppid()


@pytest.mark.skipif(not MAY_RUN_USER_CODE, reason="a fork is not safe here")
def test_the_server_stays_while_it_has_a_child_and_is_started_again(monkeypatch):
    monkeypatch.setattr(child_factory, "IDLE_SECONDS", -1)
    factory = child_factory.ChildFactory()
    try:
        first, second = factory.start(), factory.start()
        server = parent_of(first)
        assert parent_of(second) == server
        factory.end(first), factory.close_if_idle()
        assert is_running(server)
        factory.end(second), factory.close_if_idle()
        assert not is_running(server)
        third = factory.start()
        assert parent_of(third) != server
        factory.end(third)
    finally:
        factory.close()
