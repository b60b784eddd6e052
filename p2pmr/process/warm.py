"""A pool of warm children for an event loop: started on demand, killed at a deadline, ended when idle."""

import asyncio
import select
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from time import monotonic
from typing import Protocol

from p2pmr.process import inspecting
from p2pmr.process.budget import Budget
from p2pmr.process.children import Child
from p2pmr.process.loop_channel import LoopChannel
from p2pmr.process.prints import Printed, Prints
from p2pmr.process.warm_child import PART, QUESTION, RETIRES, STAYS

MAX_CHILDREN = 32
URGENT_CHILDREN = 4
"""More, for urgent calls only, so that those never wait behind calls that hang."""
LASTING_CHILDREN = 16
"""More, for calls that mostly wait and may never end, so that those never hold up the others."""
IDLE_SECONDS = 30.0
STUCK_SECONDS = 0.1
"""Short calls queue for one child. The pool grows only when every child has been on one call this long."""
HOLD_SECONDS = 0.05
"""Replies wait this long for those of the calls queued behind them, so that all leave in one write."""
START_SECONDS = 3.0
SWEEP_SECONDS = 0.5


@dataclass(frozen=True)
class Crash:
    message: str


Spawn = Callable[[], Child]
"""Starts a child whose output is captured."""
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
    child: "_WarmChild | None" = None


class WarmPool:
    """Runs calls in children that it keeps between calls. Each child first gets `greeting`."""

    def __init__(self, spawn: Spawn, greeting: bytes, printed: Printed, budget: Budget | None = None) -> None:
        self._budget = budget
        self._new_child, self._greeting, self._printed = spawn, greeting, printed
        self._loop = asyncio.get_running_loop()
        self._queue: deque[PendingCall] = deque()
        self._children: list[_WarmChild] = []
        self._held: dict[PendingCall, bytes | Crash] = {}
        self._hold_timer: asyncio.TimerHandle | None = None
        self._dying: list[_WarmChild] = []
        self._grow_timer: asyncio.TimerHandle | None = None
        self._sweep_timer: asyncio.TimerHandle | None = None

    def submit(
        self,
        payload: bytes,
        deadline: float,
        done: Done,
        urgent: bool,
        label: str = "",
        sink: Sink | None = None,
        lasts: bool = False,
    ) -> PendingCall:
        """Queue a call, at the front if it is `urgent`. Unless it is cancelled, `done` is called once."""
        call = PendingCall(payload, deadline, done, urgent, label, sink, lasts)
        call.timer = self._loop.call_later(max(0.0, deadline - monotonic()), self._expire, call)
        calls = (*self._queue, *(child.call for child in self._children)) if lasts else ()
        if sum(bool(each and each.lasts) for each in calls) >= LASTING_CHILDREN:
            self._release(call)
            self._held[call] = Crash(f"never started: {LASTING_CHILDREN} other queries follow this task")
            self._loop.call_soon(self._deliver)
            return call
        self._queue.appendleft(call) if urgent else self._queue.append(call)
        self._dispatch()
        return call

    def cancel(self, call: PendingCall) -> None:
        """Drop a call, and end the child that is running it."""
        if self._held.pop(call, None) is not None or call.timer is None:
            return
        if call.child:
            self._remove(call.child)
        else:
            self._queue.remove(call)
        self._release(call)
        self._dispatch()

    def keep_spare(self) -> None:
        """Keep an idle child alive, or start one if all are stuck, because a call is expected soon."""
        spare = next((child for child in self._children if child.call is None), None)
        if spare:
            spare.since = monotonic()
        elif len(self._ordinary()) < MAX_CHILDREN + URGENT_CHILDREN and self._all_stuck():
            self._spawn()

    def _sweep(self) -> None:
        """End idle children, and notice a dead one whose socket a fork still holds open."""
        for child in list(self._children):
            if child.call is None and monotonic() - child.since > IDLE_SECONDS:
                self._remove(child)
            elif child.call and child in self._children and child.process.has_exited():
                self._crashed(child)
        self._dying = [child for child in self._dying if not child.close_if_gone()]
        self._sweep_timer = (
            self._loop.call_later(SWEEP_SECONDS, self._sweep) if self._children or self._dying else None
        )

    def close(self) -> None:
        for call in [*self._queue, *(child.call for child in self._children if child.call)]:
            self._release(call)
        self._queue.clear()
        self._held.clear()
        for child in list(self._children):
            self._remove(child)
        for child in self._dying:
            child.process.wait()
            child.prints.close()

    def _dispatch(self) -> None:
        # The oldest child first, so that the others go idle and the task's cache stays warm.
        for child in self._children:
            if not self._queue:
                return
            if child.call is None and self._may_start(self._queue[0]):
                child.run(self._queue.popleft())
                if self._budget:
                    self._budget.watch()
        if self._queue and self._grow_timer is None:
            self._grow_timer = self._loop.call_later(STUCK_SECONDS if self._ordinary() else 0, self._grow)

    def _may_start(self, call: PendingCall) -> bool:
        if call.urgent or len(self._children) <= MAX_CHILDREN:
            return True
        return sum(child.call is not None for child in self._ordinary()) < MAX_CHILDREN

    def _ordinary(self) -> list["_WarmChild"]:
        return [child for child in self._children if not child.lasts]

    def _grow(self) -> None:
        self._grow_timer, size = None, len(self._ordinary())
        if self._queue and self._all_stuck():
            room = MAX_CHILDREN + URGENT_CHILDREN * self._queue[0].urgent - size
            if self._budget and size:  # one at a time, since each must show its size first
                room = min(room, int(self._budget.has_room(urgent=self._queue[0].urgent)))
            for _ in range(min(len(self._queue), max(size, 1), room)):
                self._spawn()
        self._dispatch()

    def _all_stuck(self) -> bool:
        return all(child.is_stuck(monotonic()) for child in self._ordinary())

    def _spawn(self) -> None:
        try:
            process = self._new_child()
        except OSError as error:
            if self._queue and not self._ordinary():
                self._release(call := self._queue.popleft())
                call.done(Crash(f"could not be started: {error.strerror}"))
        else:
            prints = Prints(process.output, self._printed)
            self._children.append(
                child := _WarmChild(process, prints, self._greeting, self._replied, self._crashed)
            )
            if self._budget:
                self._budget.add(
                    process,
                    lambda: child.call is not None,
                    partial(self._crashed, child),
                    lambda: child.lasts,
                )
            self._sweep_timer = self._sweep_timer or self._loop.call_later(SWEEP_SECONDS, self._sweep)

    def _replied(self, child: "_WarmChild", reply: bytes, retires: bool) -> None:
        call, child.call = child.call, None
        if retires:
            self._remove(child)
        if call:
            self._release(call)
            self._held[call] = reply
        if call and self._queue and call.deadline - monotonic() > 20 * HOLD_SECONDS:
            self._hold_timer = self._hold_timer or self._loop.call_later(HOLD_SECONDS, self._deliver)
        else:
            self._deliver()
        self._dispatch()

    def _deliver(self) -> None:
        """Pass the held replies to their callers."""
        if self._hold_timer:
            self._hold_timer.cancel()
        self._hold_timer = None
        for call in list(self._held):
            if (reply := self._held.pop(call, None)) is not None:  # an earlier one's `done` may cancel it
                call.done(reply)

    def _crashed(self, child: "_WarmChild", why: str = "") -> None:
        """Fail the call of a child that has died.

        With `why`, the child is alive, and is killed for that reason.
        """
        child.channel.detach()
        if why:
            child.process.kill()
        crash = Crash(why or child.process.end())
        child.prints.flush()
        child.may_have_descendants = True
        self._remove(child)
        if call := child.call:
            self._release(call)
            call.done(crash)
        self._dispatch()

    def _expire(self, call: PendingCall) -> None:
        crowded_out = call.child is None and len(self._ordinary()) >= MAX_CHILDREN
        self.cancel(call)
        call.done(
            Crash(f"never started: all {MAX_CHILDREN} were busy with other queries") if crowded_out else None
        )

    def _release(self, call: PendingCall) -> None:
        if call.timer:
            call.timer.cancel()
        call.timer = call.child = None  # each refers back to the call, and a cycle would keep its values

    def _remove(self, child: "_WarmChild") -> None:
        self._children.remove(child)
        if self._budget:
            self._budget.remove(child.process)
        child.end()
        self._dying.append(child)


class _WarmChild:
    """One child of the pool, and the call that it is running."""

    def __init__(
        self,
        process: Child,
        prints: Prints,
        greeting: bytes,
        replied: Callable[["_WarmChild", bytes, bool], None],
        crashed: Callable[["_WarmChild"], None],
    ) -> None:
        self.process, self.prints, self._replied = process, prints, replied
        self.may_have_descendants = False
        self.call: PendingCall | None = None
        self.since = monotonic()
        self._ready = self._sends_parts = self._is_paused = False
        self._cpu_seen: float | None = None
        self.channel = LoopChannel(process.channel, self._received, partial(crashed, self))
        self.channel.send(greeting)

    @property
    def lasts(self) -> bool:
        return self.call is not None and self.call.lasts

    def run(self, call: PendingCall) -> None:
        self.call, call.child, self.since, self._cpu_seen = call, self, monotonic(), None
        self.prints.begin_call(call.label)
        self.channel.send(call.payload)
        call.payload = b""  # it holds a copy of both values of a fold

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

    def end(self) -> None:
        """End the child. The search for its descendants is slow, so it is made only if there may be some."""
        self.channel.detach()
        self.process.stop() if self.call or self.may_have_descendants else self.process.kill()

    def close_if_gone(self) -> bool:
        if is_gone := self.process.is_gone():
            self.prints.close()
            self.call = None  # the channel refers back to the child, and that cycle would keep the values
        return is_gone

    def _received(self, message: bytes) -> None:
        state = message[:1]
        if state == PART:
            self._pass_on(message[1:])
            return
        if state == QUESTION:
            if self.call and self.call.sink:
                self._sends_parts = True
                self.call.sink.put_question(message[1:], self.channel.send)
            return
        self._resume()
        self.since, self._sends_parts = monotonic(), False
        self.may_have_descendants |= state != STAYS
        if self._ready:
            self._replied(self, message[1:], state == RETIRES)
        self._ready = True

    def _pass_on(self, part: bytes) -> None:
        if self.call and (sink := self.call.sink):
            self._sends_parts = True
            sink.write(part)
            if sink.is_full and not self._is_paused:
                self._is_paused = True
                self.channel.pause()
                sink.on_room(self._resume)

    def _resume(self) -> None:
        if self._is_paused:
            self._is_paused = False
            self.channel.resume()
