"""A worker dies before and after each store call, over a queue that repeats, delays, reorders and loses."""

import contextlib
import dataclasses
import functools
import itertools
import os
import random
import threading
from collections import Counter
from pathlib import Path

import pytest
from job_helpers import finish_inline, lines, listing, objects_in, thorough, write
from msgspec.structs import replace
from support import THOROUGH

import p2pmr
from p2pmr.jobs.inline import InlineRunner
from p2pmr.jobs.lifecycle import job_request, resuming, submit
from p2pmr.jobs.options import Options
from p2pmr.jobs.programs import code
from p2pmr.jobs.publishing import open_output
from p2pmr.jobs.stores import Lease, Queue, Status, open_stores
from p2pmr.jobs.workers.attempt_loop import Outcome, Timing
from p2pmr.jobs.workers.worker import Worker

WORDS = ["a b a", "c a b", "d d", "e"]
TIMING = Timing(lease=0, grace=0, idle=0)


class Frequencies(p2pmr.Job):
    """Its first step is not deterministic, so a mix of two attempts' data would show."""

    def steps(self):
        return [
            p2pmr.Step(mapper=self.scatter, reducer=self.gather, partitions=2),
            p2pmr.Step(aggregate="sum", partitions=1),
        ]

    def scatter(self, _, line):
        for word in line.split():
            self.increment_counter("words", word)
            yield os.urandom(4), word

    def gather(self, _, words):
        for word in words:
            yield word, 1


class Crash(BaseException):
    pass


class UnrulyQueue(Queue):
    def __init__(self, draw):
        self.draw, self.messages = draw, []

    def send(self, queue, bodies):
        for body in bodies:
            self.messages += [body] * self.draw.choice([0, *[1] * 20, *[2] * 8, 3])

    def receive(self, queue, seconds):
        """A message stays in the queue until it is finished, so a lease hides nothing."""
        if self.messages and self.draw.random() < 0.8:
            return Lease(queue, "", self.draw.choice(self.messages))
        return None

    def renew(self, lease, seconds):
        pass

    def finish(self, lease):
        if lease.body in self.messages and self.draw.random() < 0.9:
            self.messages.remove(lease.body)

    def drop(self, queue):
        pass


class Fuse:
    """Blows when a point is passed for the n-th time. After that no call of its process has any effect."""

    def __init__(self, point, passes):
        self.point, self.left = point, passes

    def tick(self, point):
        self.left -= point == self.point
        if self.left < 0:
            raise Crash

    def guard(self, store):
        fuse = self

        class Guarded:
            def __getattr__(self, name):
                def call(*arguments):
                    fuse.tick(f"before {name}")
                    result = getattr(store, name)(*arguments)
                    fuse.tick(f"after {name}")
                    return result

                return call

        return Guarded()

    def around(self, stores):
        return dataclasses.replace(
            stores,
            queue=self.guard(stores.queue),
            status=self.guard(stores.status),
            open_files=lambda url: self.guard(stores.open_files(url)),
        )


class RenewingRunner(InlineRunner):
    """Asks to go on before and after each attempt, which with no lease time renews the lease."""

    def run(self, job, assignment, go_on):
        if go_on("starting"):
            outcome = super().run(job, assignment, go_on)
            if go_on("finishing"):
                return outcome
        return Outcome(None)


def whole_command(stores, request):
    job = submit.submit(stores, request, attended=True).job
    Worker(stores, RenewingRunner(Frequencies), TIMING, threading.Event()).work(job.id)
    return job


CALLS = sorted({*Queue.__abstractmethods__, *Status.__abstractmethods__, "read", "export"})
# A death just after a read leaves the very state that a death just before it does.
READS = {"get", "keys", "scan", "read"}
POINTS = [f"before {call}" for call in CALLS] + [f"after {call}" for call in CALLS if call not in READS]


@functools.cache
def captured():
    job, found = code.capture(Frequencies)
    return job, replace(found, packages=[])  # listing them would take a third of the time


def dies_and_is_finished(opened, point, passes):
    """False if the job passes the point less often."""
    expected = Counter(" ".join(WORDS).split())
    stores = dataclasses.replace(opened, queue=UnrulyQueue(random.Random(point.split()[1])), least_pause=0)
    output = f"{point} {passes}"
    request = job_request.Request(*captured(), None, WORDS, output, Options(lines_per_task=2))
    with contextlib.suppress(Crash):
        whole_command(Fuse(point, passes).around(stores), request)
        return False
    handle = p2pmr.JobHandle(whole_command(stores, request).id, stores).wait()
    assert lines(output) == [f"{word}\t{count}" for word, count in sorted(expected.items())]
    assert listing(output) == ["_SUCCESS", "part-00000"]
    status = handle.status()
    assert status.counters == {"words": expected}
    assert len(status.attempts) <= sum(phase.total for phase in status.phases) + 1
    if stores.default_files.startswith("s3://"):
        assert not objects_in(f"{stores.default_files}/{handle.id}")
    assert not Path(stores.default_files, handle.id).exists()
    return True


# A death before a call leaves the stores as one after the last write does. Only the output may differ, which
# is written before a commit.
@pytest.mark.parametrize(
    "point",
    [each if each.startswith(("after", "before put_if_absent")) else thorough(each) for each in POINTS],
)
def test_the_same_command_finishes_whenever_the_last_one_died(point):
    stores = open_stores()
    deaths = next(passes for passes in itertools.count() if not dies_and_is_finished(stores, point, passes))
    assert deaths, "the job never made this call"


@pytest.mark.slow
@pytest.mark.parametrize("store", ["redis", thorough("redis+s3"), "aws"], indirect=True)
@pytest.mark.parametrize("point", POINTS if THOROUGH else ["after put_if_absent"])
@pytest.mark.timeout(1200)
def test_the_same_command_finishes_on_a_shared_store(store, point):
    """Where files are on moto, which is slow, it dies at every seventh pass."""
    stores = open_stores(store)
    moments = itertools.count(0, 7 if stores.default_files.startswith("s3://") else 1)
    assert next(passes for passes in moments if not dies_and_is_finished(stores, point, passes))


class Interruptions(InlineRunner):
    """Calls `meddle` with the stored files before the first attempt at a stage."""

    def __init__(self, stage, meddle, times=1):
        super().__init__(Frequencies)
        self.stage, self.meddle, self.times = stage, meddle, times

    def run(self, job, assignment, go_on):
        if (assignment.stage, assignment.task) == self.stage and self.times:
            self.times -= 1
            commit = assignment.upstream[0]
            self.meddle(Path(job.stores.default_files, (commit.part or commit.segments[0]).name))
        return super().run(job, assignment, go_on)


def flip_bits(path):
    data = path.read_bytes()
    path.write_bytes(bytes(byte ^ 1 for byte in data[: len(data) * 2 // 3]) + data[len(data) * 2 // 3 :])


def run_with(runner):
    handle = p2pmr.submit_job(Frequencies, items=[" ".join(WORDS)] * 8, output="out", lines_per_task=4)
    Worker(handle.stored_job.stores, runner, Timing(), threading.Event()).work(handle.id)
    return handle


@pytest.mark.parametrize("stage", [(1, 1), (2, 1), (3, 0), (4, 0)])
@pytest.mark.parametrize("meddle", [Path.unlink, lambda path: os.truncate(path, 9), flip_bits])
def test_damage_redoes_its_maker_and_all_after_it(stage, meddle):
    handle = run_with(Interruptions(stage, meddle)).wait()
    assert lines() == ["a\t24", "b\t16", "c\t8", "d\t16", "e\t8"]
    assert handle.counters()["words"]["a"] == 24
    assert "is damaged or missing" in handle.logs()


def test_damage_that_keeps_coming_fails_the_job_and_a_resume_mends_it():
    handle = run_with(Interruptions((1, 0), Path.unlink, times=99))
    with pytest.raises(p2pmr.JobFailed, match="also after it was made again"):
        handle.wait()
    assert not Path("out").exists()
    resuming.resume(handle.stored_job)
    finish_inline(handle, Frequencies)
    assert lines()[0] == "a\t24"


def place(job, parts, output="out"):
    names = [f"part-{number}" for number in range(len(parts))]
    open_output(os.path.abspath(output)).publish(
        job, names, lambda n, path: path.write_text(parts[n]), True, Path()
    )


@pytest.mark.parametrize("moment", range(10))
@pytest.mark.parametrize("wakes", [False, True])
def test_a_publisher_that_dies_or_wakes_late_at_any_rename_harms_nothing(moment, wakes, monkeypatch):
    for name in ("_SUCCESS", "part-0", "part-1", "part-2", "extra/file"):
        write(f"out/{name}", "old\n")
    rename, left = Path.rename, [moment]

    def interrupted(source, target):
        left[0] -= 1
        if left[0] == -1:
            if Path("out/_SUCCESS").exists():
                assert lines() == ["old"] * 3
            place("one", ["new\n", "new\n"])
            assert lines() == ["new", "new"]
            open_output(os.path.abspath("out")).clear_staging("one")
            place("two", ["newest\n"])
            open_output(os.path.abspath("out")).clear_staging("two")
            if not wakes:
                raise Crash
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", interrupted)
    with pytest.raises((Crash, FileNotFoundError)):
        place("one", ["new\n", "new\n"])
        raise Crash
    assert (listing(), lines()) == (["_SUCCESS", "part-0"], ["newest"])
