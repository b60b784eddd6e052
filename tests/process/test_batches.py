"""Calls that share a batch in a warm child: each runs once, and a fault costs only its own call."""

import asyncio
from time import monotonic

import pytest

from p2pmr.process import warm_handle
from p2pmr.process.children import Child
from p2pmr.process.warm import WarmPool
from p2pmr.process.warm_handle import Crash

MODULE = """
import os, subprocess, time
from p2pmr.process.children import parent_channel
from p2pmr.process.warm_child import serve

def answer(call, parts):
    name, code = call.decode().split(" ", 1)
    with open(os.environ["STARTED"], "a") as log:
        print(name, file=log)
    exec(code)
    return str(os.getpid()).encode()

serve(parent_channel(), lambda greeting: answer)
"""
CALLS = 8


class Rig:
    """A pool whose one child gets all the calls of `submit` as one batch."""

    def __init__(self, started):
        self.printed, self.calls, self.replies, self._started = [], [], [], started
        self.pool = WarmPool(
            lambda: Child("batch_child", capture=True), b"", lambda *line: self.printed.append(line)
        )

    async def submit(self, codes):
        await self._submit("first", "pass")
        self.calls, self.replies = [], []
        self._submit("second", "pass")  # the others queue behind it
        self.calls, self.replies = [], []
        for index in range(CALLS):
            self._submit(str(index), codes.get(index, "pass"))

    def _submit(self, name, code):
        self.replies.append(reply := asyncio.get_running_loop().create_future())
        payload = f"{name} {code}".encode()
        self.calls.append(self.pool.submit(payload, monotonic() + 100, reply.set_result, False, name))
        return reply

    def started(self):
        return sorted(int(name) for name in self._started.read_text().split() if name.isdigit())

    async def others(self, *left_out):
        return await asyncio.gather(*(each for n, each in enumerate(self.replies) if n not in left_out))


@pytest.fixture
def check(tmp_path, monkeypatch):
    (tmp_path / "batch_child.py").write_text(MODULE)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("STARTED", str(tmp_path / "started"))

    async def run(codes, test):
        rig = Rig(tmp_path / "started")
        try:
            await rig.submit(codes)
            await asyncio.wait_for(test(rig), 60)
        finally:
            rig.pool.close()

    return lambda codes, test: asyncio.run(run(codes, test))


def all_answered(replies):
    return all(isinstance(reply, bytes) for reply in replies)


def test_calls_that_wait_leave_together(check, monkeypatch):
    sizes, run = [], warm_handle.WarmChild.run
    monkeypatch.setattr(
        warm_handle.WarmChild, "run", lambda *given: sizes.append(len(given[1])) or run(*given)
    )

    async def test(rig):
        assert all_answered(await rig.others())
        assert (sizes[:3], rig.started()) == ([1, 1, CALLS], list(range(CALLS)))

    check({}, test)


@pytest.mark.parametrize("fault", ["os._exit(3)", "os.fork() or time.sleep(5); os._exit(3)"])
def test_a_crash_costs_only_its_own_call(check, fault):
    async def test(rig):
        assert await rig.replies[3] == Crash("exited with status 3")
        assert all_answered(await rig.others(3))
        assert rig.started() == list(range(CALLS))

    check({3: fault}, test)


def test_the_calls_behind_one_that_hangs_run_elsewhere_and_its_end_harms_none(check):
    async def test(rig):
        assert all_answered(await rig.others(3))
        process = rig.calls[3].child.process
        rig.pool.cancel(rig.calls[3])
        assert process.wait() < 0
        assert (rig.started(), rig.replies[3].done()) == (list(range(CALLS)), False)

    check({3: "time.sleep(600)"}, test)


def test_calls_that_outlast_their_batch_run_once_each(check):
    async def test(rig):
        assert all_answered(await rig.others())
        assert rig.started() == list(range(CALLS))

    check(dict.fromkeys(range(CALLS), "time.sleep(0.0495)"), test)


def test_the_calls_behind_one_that_leaks_get_a_new_process(check):
    async def test(rig):
        pids = await rig.others()
        assert pids[3] not in pids[4:]
        assert all_answered(pids) and rig.started() == list(range(CALLS))

    check({3: "subprocess.Popen(['sleep', '600'])"}, test)


@pytest.mark.parametrize("place", [0, 3, CALLS - 1])
@pytest.mark.parametrize("code", ["pass", "time.sleep(600)"])
def test_a_call_that_is_cancelled_in_a_batch_ends_and_harms_no_other(check, place, code):
    async def test(rig):
        while not (rig.calls[place].child or rig.calls[place].is_over):
            await asyncio.sleep(0)
        rig.pool.cancel(rig.calls[place])
        assert all_answered(await rig.others(place))
        while rig.pool._calls():
            await asyncio.sleep(0.01)
        assert [n for n in rig.started() if n != place] == [n for n in range(CALLS) if n != place]

    check({place: code}, test)


def test_each_printed_line_has_the_label_of_its_own_call(check):
    async def test(rig):
        await rig.others()
        while len(rig.printed) < 4:
            await asyncio.sleep(0.01)
        assert sorted(rig.printed) == [(name, name) for name in "1256"]

    check({1: "print(1)", 2: "os.write(2, b'2\\n')", 5: "print(5, end='')", 6: "print(6)"}, test)
