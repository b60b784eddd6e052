"""The parent's side of one warm child: the calls that it has been sent, and what it sends back."""

import asyncio
import select
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from time import monotonic
from typing import Protocol

from p2pmr.process import inspecting
from p2pmr.process.children import Child
from p2pmr.process.loop_channel import LoopChannel
from p2pmr.process.prints import Printed, Prints
from p2pmr.process.warm_child import BATCH, HALTS, PART, QUESTION, RETIRES, STAYS

STUCK_SECONDS = 0.1
"""A call that takes this long holds up no other: its batch is taken back, and the pool may grow."""
START_SECONDS = 3.0


@dataclass(frozen=True)
class Crash:
    message: str


Done = Callable[[bytes | Crash | None], None]
"""Gets the reply, a crash, or None at the deadline."""


class Sink(Protocol):
    """Takes the parts and questions that a call sends before its reply. A full sink holds the call up."""

    @property
    def is_full(self) -> bool: ...
    def write(self, data: bytes) -> None: ...
    def on_room(self, callback: Callable[[], object]) -> None: ...
    def put_question(self, question: bytes, answer: Callable[[bytes], None]) -> None: ...


@dataclass(eq=False, slots=True)
class PendingCall:
    payload: bytes
    deadline: float
    done: Done
    urgent: bool
    label: str
    """Names the call beside what it prints."""
    sink: Sink | None = None
    lasts: bool = False
    timer: asyncio.TimerHandle | None = None
    child: "WarmChild | None" = None
    is_over: bool = False
    """Whether it has been answered or cancelled."""


class Pool(Protocol):
    """What a child reports to."""

    def replied(self, child: "WarmChild", call: PendingCall, reply: bytes, retires: bool) -> None: ...
    def take_back(self, child: "WarmChild", calls: Sequence[PendingCall]) -> None: ...
    def crashed(self, child: "WarmChild") -> None: ...


class WarmChild:
    """One child of a pool, the call that it is running, and those of its batch that follow.

    The child replies to each call before it starts the next, and starts none after the batch's time limit.
    So once that has passed and the replies are read, `ahead` holds only calls that will never start.
    """

    def __init__(self, process: Child, greeting: bytes, printed: Printed, pool: Pool) -> None:
        self.process, self._pool = process, pool
        self.prints = Prints(process.output, printed, self.catch_up)
        self.may_have_descendants = False
        self.takes_batches = False
        """Whether its last call ended plainly, so that it is likely to run a whole batch."""
        self.call: PendingCall | None = None
        self.ahead: deque[PendingCall] = deque()
        self.since = monotonic()
        self._ready = self._sends_parts = self._is_paused = self._is_first = False
        self._cpu_seen: float | None = None
        self._limit: asyncio.TimerHandle | None = None
        self._channel = LoopChannel(process.channel, self._received, partial(pool.crashed, self))
        self._channel.send(greeting)

    @property
    def lasts(self) -> bool:
        return self.call is not None and self.call.lasts

    def run(self, calls: Sequence[PendingCall]) -> None:
        """Send a batch of calls to a child that is idle."""
        self._begin(calls[0], is_first=True)  # before it can print
        start_by = monotonic() + STUCK_SECONDS
        self._channel.send(BATCH.pack(len(calls), start_by), *[call.payload for call in calls])
        for call in calls:
            call.child = self
        calls[0].payload = b""  # it holds a copy of the values of a fold, and is never sent again
        if len(calls) > 1:
            self.ahead.extend(calls[1:])
            self._set_limit(start_by)

    def catch_up(self) -> None:
        """Read the replies that have come, so that `call` is the one that the child is on."""
        if self.ahead:
            self._channel.drain()

    def unstarted(self) -> list[PendingCall]:
        """Give up the rest of the batch, and return it. The child must be known not to start it."""
        if self._limit:
            self._limit.cancel()
        calls, self._limit = list(self.ahead), None
        self.ahead.clear()
        return calls

    def is_stuck(self, now: float) -> bool:
        """Return whether its call blocks or computes for long.

        Waiting for a core does not count, since more children would make that worse.
        """
        if self.call is None or now - self.since < (STUCK_SECONDS if self._ready else START_SECONDS):
            return False
        if self._sends_parts:
            return True
        wants_core, cpu_seconds = inspecting.activity(self.process.pid)
        if not wants_core:
            return bool(self.process.pid) and not self._has_replied()
        if self._cpu_seen is None:
            self._cpu_seen = cpu_seconds
        return cpu_seconds - self._cpu_seen >= STUCK_SECONDS / 2

    def _has_replied(self) -> bool:
        poll = select.poll()
        poll.register(self.process.socket, select.POLLIN)
        return bool(poll.poll(0))

    def detach(self) -> None:
        self._channel.detach()

    def end(self) -> None:
        """End the child. The search for its descendants is slow, so it is made only if there may be some."""
        self.detach()
        self.process.stop() if self.call or self.may_have_descendants else self.process.kill()

    def close_if_gone(self) -> bool:
        if is_gone := self.process.is_gone():
            self.prints.close()
            self.call = None  # the channel refers back to the child, and that cycle would keep the values
        return is_gone

    def _begin(self, call: PendingCall, is_first: bool = False) -> None:
        self.call, self._is_first, self.since, self._cpu_seen = call, is_first, monotonic(), None
        self.prints.begin_call(call.label, has_started=not is_first)

    def _set_limit(self, start_by: float) -> None:
        wait = max(0.0, start_by - monotonic()) + 0.001
        self._limit = asyncio.get_running_loop().call_later(wait, self._end_batch, start_by)

    def _end_batch(self, start_by: float) -> None:
        if monotonic() < start_by:  # a timer may fire early
            self._set_limit(start_by)
            return
        limit = self._limit
        self.catch_up()
        if self._limit is limit:  # otherwise the replies have ended this batch
            self._pool.take_back(self, self.unstarted())

    def _received(self, message: bytes) -> None:
        state = message[:1]
        if state == PART:
            self._pass_on(message[1:])
        elif state == QUESTION:
            if self.call and self.call.sink:
                self._sends_parts = True
                self.call.sink.put_question(message[1:], self._channel.send)
        elif state == HALTS:
            # During a first call, it concerns an earlier batch that was taken back.
            if (call := self.call) and not self._is_first:
                self.call = None
                self._pool.take_back(self, [call, *self.unstarted()])
        else:
            self._resume()
            self.since, self._sends_parts, self.takes_batches = monotonic(), False, state == STAYS
            self.may_have_descendants |= state != STAYS
            if self._ready and self.call:
                self._finish(self.call, message[1:], state)
            self._ready = True

    def _finish(self, call: PendingCall, reply: bytes, state: bytes) -> None:
        self.call = None
        if state == STAYS and self.ahead:
            self._begin(self.ahead.popleft())
        elif state != STAYS:
            self.prints.flush()
        self._pool.replied(self, call, reply, state == RETIRES)

    def _pass_on(self, part: bytes) -> None:
        if self.call and (sink := self.call.sink):
            self._sends_parts = True
            sink.write(part)
            if sink.is_full and not self._is_paused:
                self._is_paused = True
                self._channel.pause()
                sink.on_room(self._resume)

    def _resume(self) -> None:
        if self._is_paused:
            self._is_paused = False
            self._channel.resume()
