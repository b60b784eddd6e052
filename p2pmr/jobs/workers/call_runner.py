"""Runs the attempts of a `p2pmr.map`: calls its function for each item of a batch, and saves the answers.

An item that fails does not fail its task. It is tried again here, and then its error is its answer.
"""

import math
import os
import pickle
import select
import shutil
import socket
import tempfile
import time
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Protocol

from p2pmr.common import home
from p2pmr.errors import BadInput, StoreError
from p2pmr.jobs.calls import child as answers
from p2pmr.jobs.calls.records import Batch, Call
from p2pmr.jobs.calls.results import Results
from p2pmr.jobs.lifecycle.stored_job import StoredJob
from p2pmr.jobs.programs import program
from p2pmr.jobs.state.progress import Assignment, Failure
from p2pmr.jobs.state.records import Commit, Opened, dump, load
from p2pmr.jobs.workers.attempt_loop import Outcome
from p2pmr.jobs.workers.child import LOG_NAME, read_log, take_log
from p2pmr.jobs.workers.offers import Offers
from p2pmr.process.children import Child

SAVED_BYTES = 32 << 20
_POLL_SECONDS = 0.05

AWAITED: set[str] = set()
"""The jobs that this process waits for. Their functions print to its own stdout and stderr."""
Answers = Generator[Sequence[bytes], None, None]


def save_interval(worked: float) -> float:
    """Return the seconds between two saves, which grow with the work so that the files stay few."""
    return min(max(0.1, worked / 100), 30.0)


class Calls(Protocol):
    """A place where the function is called."""

    scratch: Path | None
    """The folder with the log of what the calls print, if they have one."""

    def answers(self, job: StoredJob, call: Call, batch: Batch, positions: list[int]) -> Answers:
        """Yield the answers for these items in order, as they come, and nothing while none comes.

        It may end early, after a failure or a pause. Raises BadInput if nothing can be called.
        """

    def pause(self) -> None:
        """Begin no further item of those that `answers` was given."""

    def close(self) -> None: ...


class CallRunner:
    """A `Runner` for the tasks of one job."""

    def __init__(self, job: StoredJob, calls: Calls) -> None:
        self._calls, self._call = calls, load(job.spec.code.body, Call)
        self._results = Results(job.stores, self._call.results)
        self._opened: list[Opened] = []
        self._began = self._saved = time.monotonic()

    def run(self, job: StoredJob, assignment: Assignment, go_on: Callable[[str], bool]) -> Outcome:
        assert assignment.input and assignment.input.items
        began, batch = time.monotonic(), load(assignment.input.items, Batch)
        try:
            if not self._answer_all(job, assignment.task, batch, go_on):
                self.close()
                return Outcome(None)
        except (BadInput, StoreError) as error:
            log = take_log(self._calls.scratch)
            self.close()
            return Outcome(Failure(str(error)), log)
        count, seconds = len(batch.keys), time.monotonic() - began
        commit = Commit(attempt=assignment.attempt, records_in=count, records_out=count, seconds=seconds)
        return Outcome(commit, take_log(self._calls.scratch))

    def read_log(self, most: int) -> bytes:
        return read_log(self._calls.scratch, most)

    def close(self) -> None:
        self._calls.close()

    def _answer_all(self, job: StoredJob, task: int, batch: Batch, go_on: Callable[[str], bool]) -> bool:
        """Answer the task's own items, and then any that are offered. Return False if stopped first."""
        earlier = self._results.saved(f"{job.id}/{task}/").values()
        answered = {key for saved in earlier for key in self._results.answers(saved)}

        def answer(batch: Batch, positions: Iterable[int], offers: Offers | None) -> bool:
            waiting = deque(position for position in positions if batch.keys[position] not in answered)
            return self._answer(job, task, batch, waiting, offers, go_on)

        offers = Offers(job, task)
        if not batch.keys:
            offers.ask(self._call.batches, partial(go_on, "asking for items"))
        offered = offers.offered()
        return answer(batch, (at for at in range(len(batch.keys)) if at not in offered), offers) and all(
            answer(load(job.inputs[other].items or b"", Batch), piece, None)
            for other, piece in offers.taken()
        )

    def _answer(
        self,
        job: StoredJob,
        task: int,
        batch: Batch,
        waiting: deque[int],
        offers: Offers | None,
        go_on: Callable[[str], bool],
    ) -> bool:
        """Save an answer for each waiting item, or offer it. Return False if stopped first."""
        failures, unsaved, size, is_paused = Counter[int](), dict[bytes, bytes](), 0, False

        def is_wanted() -> bool:
            return go_on(f"{len(waiting):,} of {len(batch.keys):,} items left")

        def save() -> None:
            if unsaved:
                self._results.note_opened(job.id, self._opened)
                self._opened = []
                self._results.save(job.spec, task, self._call.code, unsaved, is_wanted)
                self._saved = time.monotonic()
                unsaved.clear()

        def offer_if_paused() -> None:
            """Offer all but the first item, which may be running, and those that have failed here."""
            nonlocal is_paused
            if offers and is_paused:
                offers.make([at for at in islice(waiting, 1, None) if not failures[at]], batch.items.size)
                offered, is_paused = offers.offered(), False
                kept = [at for number, at in enumerate(waiting) if not (number and at in offered)]
                waiting.clear()
                waiting.extend(kept)

        try:
            while waiting:
                with closing(self._calls.answers(job, self._call, batch, list(waiting))) as coming:
                    for some in coming:
                        for answer in some:
                            if answer[:1] == answers.OPENED:
                                self._opened += load(answer[1:], list[Opened])
                                continue
                            position = waiting.popleft()
                            if answer[:1] == answers.RAISED and failures[position] < self._call.retries:
                                failures[position] += 1
                                waiting.append(position)
                            else:
                                unsaved[batch.keys[position]], size = answer, size + len(answer)
                        if not some:  # so no answer is on its way
                            offer_if_paused()
                        if offers and offers.is_due():
                            self._calls.pause()
                            is_paused = True
                        now = time.monotonic()
                        if size > SAVED_BYTES or now - self._saved > save_interval(now - self._began):
                            save()
                            size = 0
                        if not is_wanted():
                            return False
                offer_if_paused()
        finally:
            save()
        return True


class ChildCalls:
    """Calls the function in a child process, which is replaced after a crash or a timeout."""

    def __init__(self) -> None:
        self._child: Child | None = None
        self.scratch: Path | None = None

    def answers(self, job: StoredJob, call: Call, batch: Batch, positions: list[int]) -> Answers:
        if self._child and self._child.has_exited():
            self._end()
        child, items = self._child or self._start(job, call), batch.items.read(job.files, job.id)
        self._pause_file.unlink(missing_ok=True)
        with suppress(ConnectionError):  # it is found dead below
            child.channel.send(pickle.dumps({position: batch.keys[position] for position in positions}))
            child.channel.send(items)
        del items
        readable = select.poll()
        readable.register(child.socket, select.POLLIN)
        left, is_ready, silence = len(positions), False, 0.0
        while left:
            began, some = time.monotonic(), []
            if is_sending := bool(readable.poll(min(_POLL_SECONDS, (call.timeout or 1) / 5) * 1000)):
                try:
                    some = child.channel.receive_ready()
                except EOFError:
                    break
            elif child.has_exited() and not readable.poll(0):  # something that it forked holds the socket
                break
            if some and not is_ready:
                if (first := some.pop(0)) != answers.READY:
                    raise BadInput(f"a worker cannot load the function or its items:\n{first[1:].decode()}")
                is_ready = True
            # Time for which this process was itself stopped does not count against the item.
            silence = 0.0 if is_sending or not is_ready else silence + min(time.monotonic() - began, 1.0)
            if silence > (call.timeout or math.inf):
                self._end()
                text = f"it took longer than the timeout of {call.timeout:g} s"
                yield [answers.RAISED + answers.failure(text, [pickle.dumps(TimeoutError(text))])]
                return
            left -= sum(answer[:1] != answers.OPENED for answer in some)
            if some[-1:] == [answers.PAUSED]:
                left, some = 0, some[:-1]
            if some or not is_sending:
                yield some
        else:
            return
        text = f"its process {self._end()}"
        if not is_ready:
            raise BadInput(f"a worker cannot load the function or its items: {text}")
        yield [answers.RAISED + answers.failure(text)]

    def pause(self) -> None:
        self._pause_file.touch()

    @property
    def _pause_file(self) -> Path:
        assert self.scratch
        return self.scratch / answers.PAUSE_NAME

    def close(self) -> None:
        if self._child:
            self._child.end()
        if self.scratch:
            shutil.rmtree(self.scratch, ignore_errors=True)
        self._child = self.scratch = None

    def _start(self, job: StoredJob, call: Call) -> Child:
        spec, is_awaited = job.spec, job.id in AWAITED
        try:
            scratch = self.scratch = self.scratch or Path(
                tempfile.mkdtemp(dir=home.make_private(job.scratch))
            )
            child = self._child = Child(answers.__name__, shares_stdout=is_awaited)
        except OSError as error:
            raise StoreError(f"cannot start a task: {error}") from None
        before, after = program.module_folders(spec, scratch)
        if spec.host == socket.gethostname():  # so an import finds what the caller's found
            before += map(os.fsdecode, spec.python_path)
        log = None if is_awaited else scratch / LOG_NAME
        with suppress(ConnectionError):
            child.channel.send(pickle.dumps((dump(spec), before, after, scratch, log)))
            child.channel.send(call.function.read(job.files, job.id))
        return child

    def _end(self) -> str:
        """End the child and all that it started, and say how it ended, and where if it crashed."""
        assert self._child and self.scratch
        child, self._child = self._child, None
        how, stack, report = child.end(), "", self.scratch / answers.CRASH_NAME
        with suppress(OSError):  # it ended before it made the file
            stack = report.read_text(errors="replace")
            report.unlink()
        theirs = stack.partition(f'  File "{answers.__file__}"')[0]
        return f"{how}\n{theirs}".strip()
