"""A pool of warm children for an event loop: started on demand, killed at a deadline, ended when idle."""

import asyncio
import select
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from time import monotonic

from p2pmr.process.budget import Budget
from p2pmr.process.channel import HEADER
from p2pmr.process.children import Child
from p2pmr.process.prints import Printed, Prints
from p2pmr.process.warm_child import RETIRES, STAYS

MAX_CHILDREN = 32
URGENT_CHILDREN = 4
"""More, for urgent calls only, so that those never wait behind calls that hang."""
IDLE_SECONDS = 30.0
STUCK_SECONDS = 0.1
"""Short calls queue for one child. The pool grows only when every child has been on one call this long."""
HOLD_SECONDS = 0.05
"""Replies wait this long for those of the calls queued behind them, so that all leave in one write."""
START_SECONDS = 3.0
TEND_SECONDS = 0.5
_READ_BYTES = 64 << 10


@dataclass(frozen=True)
class Crash:
    message: str


Spawn = Callable[[], Child]
"""Starts a child whose output is captured."""
Done = Callable[[bytes | Crash | None], None]
"""Gets the reply, a crash, or None at the deadline."""


@dataclass(eq=False, slots=True)
class Job:
    payload: bytes
    deadline: float
    done: Done
    urgent: bool
    label: str
    """Names the call beside what it prints."""
    timer: asyncio.TimerHandle | None = None
    worker: "_Worker | None" = None


class WarmPool:
    def __init__(self, spawn: Spawn, greeting: bytes, printed: Printed, budget: Budget | None = None) -> None:
        self._budget = budget
        self._new_child, self._greeting, self._printed = spawn, greeting, printed
        self._loop = asyncio.get_running_loop()
        self._queue: deque[Job] = deque()
        self._workers: list[_Worker] = []
        self._held: dict[Job, bytes] = {}
        self._holding: asyncio.TimerHandle | None = None
        self._dying: list[_Worker] = []
        self._growth: asyncio.TimerHandle | None = None
        self._tending: asyncio.TimerHandle | None = None

    def submit(self, payload: bytes, deadline: float, done: Done, urgent: bool, label: str = "") -> Job:
        job = Job(payload, deadline, done, urgent, label)
        job.timer = self._loop.call_later(max(0.0, deadline - monotonic()), self._expire, job)
        self._queue.appendleft(job) if urgent else self._queue.append(job)
        self._dispatch()
        return job

    def cancel(self, job: Job) -> None:
        if self._held.pop(job, None) is not None or job.timer is None:
            return
        if job.worker:
            self._remove(job.worker)
        else:
            self._queue.remove(job)
        self._settle(job)
        self._dispatch()

    def keep_spare(self) -> None:
        spare = next((worker for worker in self._workers if worker.job is None), None)
        if spare:
            spare.since = monotonic()
        elif len(self._workers) < MAX_CHILDREN + URGENT_CHILDREN and self._all_stuck():
            self._spawn()

    def _tend(self) -> None:
        """End the idle, and notice a death that left the socket open in a fork."""
        for worker in list(self._workers):
            if worker.job is None and monotonic() - worker.since > IDLE_SECONDS:
                self._remove(worker)
            elif worker.job and worker in self._workers and worker.child.has_exited():
                self._died(worker)
        self._dying = [worker for worker in self._dying if not worker.close_if_gone()]
        self._tending = (
            self._loop.call_later(TEND_SECONDS, self._tend) if self._workers or self._dying else None
        )

    def close(self) -> None:
        for job in [*self._queue, *(worker.job for worker in self._workers if worker.job)]:
            self._settle(job)
        self._queue.clear()
        self._held.clear()
        for worker in list(self._workers):
            self._remove(worker)
        for worker in self._dying:
            worker.child.wait()
            worker.prints.close()

    def _dispatch(self) -> None:
        # The oldest child first, so that the others go idle and the task's cache stays warm.
        for worker in self._workers:
            if not self._queue:
                return
            if worker.job is None and self._may_start(self._queue[0]):
                worker.run(self._queue.popleft())
                if self._budget:
                    self._budget.watch()
        if self._queue and self._growth is None:
            self._growth = self._loop.call_later(STUCK_SECONDS if self._workers else 0, self._grow)

    def _may_start(self, job: Job) -> bool:
        if job.urgent or len(self._workers) <= MAX_CHILDREN:
            return True
        return sum(worker.job is not None for worker in self._workers) < MAX_CHILDREN

    def _grow(self) -> None:
        self._growth, size = None, len(self._workers)
        if self._queue and self._all_stuck():
            room = MAX_CHILDREN + URGENT_CHILDREN * self._queue[0].urgent - size
            if self._budget and size:  # one at a time, since each must show its size first
                room = min(room, int(self._budget.has_room(urgent=self._queue[0].urgent)))
            for _ in range(min(len(self._queue), max(size, 1), room)):
                self._spawn()
        self._dispatch()

    def _all_stuck(self) -> bool:
        return all(worker.is_stuck(monotonic()) for worker in self._workers)

    def _spawn(self) -> None:
        try:
            child = self._new_child()
        except OSError as error:
            if self._queue and not self._workers:
                self._settle(job := self._queue.popleft())
                job.done(Crash(f"could not be started: {error.strerror}"))
        else:
            prints = Prints(child.output, self._printed)
            self._workers.append(worker := _Worker(child, prints, self._greeting, self._replied, self._died))
            if self._budget:
                self._budget.add(child.pid, lambda: worker.job is not None, partial(self._died, worker))
            self._tending = self._tending or self._loop.call_later(TEND_SECONDS, self._tend)

    def _replied(self, worker: "_Worker", reply: bytes, retires: bool) -> None:
        job, worker.job = worker.job, None
        if retires:
            self._remove(worker)
        if job:
            self._settle(job)
            self._held[job] = reply
        if job and self._queue and job.deadline - monotonic() > 20 * HOLD_SECONDS:
            self._holding = self._holding or self._loop.call_later(HOLD_SECONDS, self._hand_over)
        else:
            self._hand_over()
        self._dispatch()

    def _hand_over(self) -> None:
        if self._holding:
            self._holding.cancel()
        self._holding = None
        for job in list(self._held):
            if (reply := self._held.pop(job, None)) is not None:  # an earlier one's `done` may cancel it
                job.done(reply)

    def _died(self, worker: "_Worker", why: str = "") -> None:
        """With `why`, the child is still alive, and is killed for that reason."""
        worker.detach()
        if why:
            worker.child.kill()
        crash = Crash(why or worker.child.end())
        worker.prints.flush()
        worker.may_have_descendants = True
        self._remove(worker)
        if job := worker.job:
            self._settle(job)
            job.done(crash)
        self._dispatch()

    def _expire(self, job: Job) -> None:
        crowded_out = job.worker is None and len(self._workers) >= MAX_CHILDREN
        self.cancel(job)
        job.done(
            Crash(f"never started: all {MAX_CHILDREN} were busy with other queries") if crowded_out else None
        )

    def _settle(self, job: Job) -> None:
        if job.timer:
            job.timer.cancel()
        job.timer = job.worker = None  # each refers back to the job, and a cycle would keep its values

    def _remove(self, worker: "_Worker") -> None:
        self._workers.remove(worker)
        if self._budget:
            self._budget.remove(worker.child.pid)
        worker.end()
        self._dying.append(worker)


class _Worker:
    """One child and its socket, which never blocks the loop."""

    def __init__(
        self,
        child: Child,
        prints: Prints,
        greeting: bytes,
        replied: Callable[["_Worker", bytes, bool], None],
        died: Callable[["_Worker"], None],
    ) -> None:
        self.child, self.prints, self._replied, self._died = child, prints, replied, died
        self.may_have_descendants = False
        self.job: Job | None = None
        self.since = monotonic()
        self._ready = False
        self._cpu_seen: float | None = None
        self._loop = asyncio.get_running_loop()
        self._incoming, self._outgoing = bytearray(), bytearray()
        self._writing = False
        child.socket.setblocking(False)
        self._loop.add_reader(child.socket.fileno(), self._read)
        self._send(greeting)

    def run(self, job: Job) -> None:
        self.job, job.worker, self.since, self._cpu_seen = job, self, monotonic(), None
        self.prints.begin_call(job.label)
        self._send(job.payload)
        job.payload = b""  # it holds a copy of both values of a fold

    def is_stuck(self, now: float) -> bool:
        """Blocked or computing. Only starved of a core is not stuck: more children would make that worse."""
        if self.job is None or now - self.since < (STUCK_SECONDS if self._ready else START_SECONDS):
            return False
        wants_core, cpu_seconds = self.child.activity()
        if not wants_core:
            return bool(self.child.pid) and not self._has_replied()
        if self._cpu_seen is None:
            self._cpu_seen = cpu_seconds
        return cpu_seconds - self._cpu_seen >= STUCK_SECONDS / 2

    def _has_replied(self) -> bool:
        poll = select.poll()
        poll.register(self.child.socket, select.POLLIN)
        return bool(poll.poll(0))

    def detach(self) -> None:
        if (number := self.child.socket.fileno()) >= 0:
            self._loop.remove_reader(number)
            self._loop.remove_writer(number)

    def end(self) -> None:
        """End the child. The search for its descendants is slow, so it is made only if there may be some."""
        self.detach()
        self._incoming, self._outgoing = bytearray(), bytearray()
        self.child.stop() if self.job or self.may_have_descendants else self.child.kill()

    def close_if_gone(self) -> bool:
        if is_gone := self.child.is_gone():
            self.prints.close()
        return is_gone

    def _send(self, message: bytes) -> None:
        self._outgoing += HEADER.pack(len(message))
        self._outgoing += message
        self._write()

    def _write(self) -> None:
        try:
            del self._outgoing[: self.child.socket.send(self._outgoing)]
        except BlockingIOError:
            pass
        except ConnectionError:  # the reader will find it dead
            self._outgoing.clear()
        if self._outgoing and not self._writing:
            self._loop.add_writer(self.child.socket.fileno(), self._write)
        elif self._writing and not self._outgoing:
            self._loop.remove_writer(self.child.socket.fileno())
        self._writing = bool(self._outgoing)

    def _read(self) -> None:
        try:
            data = self.child.socket.recv(_READ_BYTES << 2 if self._incoming else _READ_BYTES)
        except BlockingIOError:
            return
        except ConnectionError:
            data = b""
        if not data:
            self._died(self)
            return
        incoming = self._incoming
        incoming += data
        while len(incoming) >= HEADER.size and len(incoming) >= (
            end := HEADER.size + HEADER.unpack_from(incoming)[0]
        ):
            flag, reply = (
                incoming[HEADER.size : HEADER.size + 1],
                bytes(memoryview(incoming)[HEADER.size + 1 : end]),
            )
            del incoming[:end]
            self.since = monotonic()
            self.may_have_descendants |= flag != STAYS
            if self._ready:
                self._replied(self, reply, flag == RETIRES)
            self._ready = True
