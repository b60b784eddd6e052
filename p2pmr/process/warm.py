"""A pool of warm children for an event loop: started on demand, killed at a deadline, ended when idle."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from time import monotonic

from p2pmr.process.budget import Budget
from p2pmr.process.children import Child
from p2pmr.process.prints import Printed
from p2pmr.process.warm_handle import STUCK_SECONDS, Crash, Done, PendingCall, Sink, WarmChild

MAX_CHILDREN = 32
URGENT_CHILDREN = 4
"""More, for urgent calls only, so that those never wait behind calls that hang."""
LASTING_CHILDREN = 16
"""More, for calls that mostly wait and may never end, so that those never hold up the others."""
IDLE_SECONDS = 30.0
HOLD_SECONDS = 0.1
"""Replies wait this long for those of the calls queued behind them, so that all leave in one write."""
HURRY_SECONDS = 1.0
"""A call that is this near its deadline has a timer, joins no batch, and its reply is not held."""
SWEEP_SECONDS = HURRY_SECONDS / 2
BATCH_CALLS = 64
BATCH_CALL_BYTES = 16 << 10

Spawn = Callable[[], Child]
"""Starts a child whose output is captured."""


class WarmPool:
    """Runs calls in children that it keeps between calls. Each child first gets `greeting`.

    Short calls queue for one child, which gets them in batches. The pool grows only when all are stuck.
    """

    def __init__(self, spawn: Spawn, greeting: bytes, printed: Printed, budget: Budget | None = None) -> None:
        self._budget = budget
        self._new_child, self._greeting, self._printed = spawn, greeting, printed
        self._loop = asyncio.get_running_loop()
        self._queue: deque[PendingCall] = deque()
        self._children: list[WarmChild] = []
        self._held: dict[PendingCall, bytes | Crash] = {}
        self._hold_timer: asyncio.TimerHandle | None = None
        self._dying: list[WarmChild] = []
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
        self._watch(call)
        self._sweep_timer = self._sweep_timer or self._loop.call_later(SWEEP_SECONDS, self._sweep)
        if lasts and sum(each.lasts for each in self._calls()) >= LASTING_CHILDREN:
            self._release(call)
            self._held[call] = Crash(f"never started: {LASTING_CHILDREN} other queries follow this task")
            self._loop.call_soon(self._deliver)
            return call
        self._queue.appendleft(call) if urgent else self._queue.append(call)
        self._dispatch()
        return call

    def cancel(self, call: PendingCall) -> None:
        """Drop a call, and end the child that is running it."""
        if self._held.pop(call, None) is not None or call.is_over:
            return
        if call.child is None:
            self._queue.remove(call)
        elif not call.child.ahead:  # otherwise it may be on another call by now, so `take_back` ends it
            self._remove(call.child)
        self._release(call)
        self._dispatch()

    def keep_spare(self) -> None:
        """Keep an idle child alive, or start one if all are stuck, because a call is expected soon."""
        spare = next((child for child in self._children if child.call is None), None)
        if spare:
            spare.since = monotonic()
        elif len(self._ordinary()) < MAX_CHILDREN + URGENT_CHILDREN and self._all_stuck():
            self._spawn()

    def replied(self, child: WarmChild, call: PendingCall, reply: bytes, retires: bool) -> None:
        if not call.is_over:
            self._release(call)
            self._held[call] = reply
        if child.call is None:
            self._requeue(child.unstarted())
        if retires:
            self._remove(child)
        if (child.call or self._queue) and call.deadline - monotonic() > HURRY_SECONDS:
            self._hold_timer = self._hold_timer or self._loop.call_later(HOLD_SECONDS, self._deliver)
        else:
            self._deliver()
        self._dispatch()

    def take_back(self, child: WarmChild, calls: Sequence[PendingCall]) -> None:
        """Queue again the calls that a child will not start, and end it if its own call was cancelled."""
        self._requeue(calls)
        if child.call and child.call.is_over:
            self._remove(child)
        self._grow()

    def crashed(self, child: WarmChild, why: str = "") -> None:
        """Fail the call of a child that has died.

        With `why`, the child is alive, and is killed for that reason.
        """
        child.detach()
        if why:
            child.process.kill()
        crash = Crash(why or child.process.end())
        child.prints.flush()
        child.may_have_descendants = True
        self._remove(child)
        if (call := child.call) and not call.is_over:
            self._release(call)
            call.done(crash)
        self._dispatch()

    def _sweep(self) -> None:
        """End idle children, notice a dead one whose socket a fork holds open, and watch deadlines."""
        for child in list(self._children):
            if child.call is None and monotonic() - child.since > IDLE_SECONDS:
                self._remove(child)
            elif child.call and not child.ahead and child in self._children and child.process.has_exited():
                self.crashed(child)
        for call in self._calls():
            self._watch(call)
        self._dying = [child for child in self._dying if not child.close_if_gone()]
        is_needed = self._children or self._dying or self._queue
        self._sweep_timer = self._loop.call_later(SWEEP_SECONDS, self._sweep) if is_needed else None

    def _watch(self, call: PendingCall) -> None:
        """Give a call a timer if its deadline is near. Most calls end long before that."""
        if (left := call.deadline - monotonic()) < HURRY_SECONDS and not (call.timer or call.is_over):
            call.timer = self._loop.call_later(max(0.0, left), self._expire, call)

    def _calls(self) -> list[PendingCall]:
        sent = (call for child in self._children for call in (child.call, *child.ahead) if call)
        return [*self._queue, *sent]

    def close(self) -> None:
        for call in self._calls():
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
                child.run(self._next_batch(child))
                if self._budget:
                    self._budget.watch()
        if self._queue and self._grow_timer is None:
            self._grow_timer = self._loop.call_later(STUCK_SECONDS if self._ordinary() else 0, self._grow)

    def _next_batch(self, child: WarmChild) -> list[PendingCall]:
        queue = self._queue
        batch = [queue.popleft()]
        # A budget kills a child at any moment, and must know which call it ends.
        if queue and child.takes_batches and not self._budget and self._joins_batch(batch[0]):
            while queue and len(batch) < BATCH_CALLS and self._joins_batch(queue[0]):
                batch.append(queue.popleft())
        return batch

    def _joins_batch(self, call: PendingCall) -> bool:
        is_plain = not (call.sink or call.lasts or call.timer) and len(call.payload) <= BATCH_CALL_BYTES
        return is_plain and self._may_start(call)

    def _requeue(self, calls: Sequence[PendingCall]) -> None:
        for call in reversed(calls):
            if not call.is_over:
                call.child = None
                self._queue.appendleft(call)

    def _may_start(self, call: PendingCall) -> bool:
        if call.urgent or len(self._children) <= MAX_CHILDREN:
            return True
        return sum(child.call is not None for child in self._ordinary()) < MAX_CHILDREN

    def _ordinary(self) -> list[WarmChild]:
        return [child for child in self._children if not child.lasts]

    def _grow(self) -> None:
        if self._grow_timer:
            self._grow_timer.cancel()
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
            self._children.append(child := WarmChild(process, self._greeting, self._printed, self))
            if self._budget:
                self._budget.add(
                    process,
                    lambda: child.call is not None,
                    partial(self.crashed, child),
                    lambda: child.lasts,
                )
            self._sweep_timer = self._sweep_timer or self._loop.call_later(SWEEP_SECONDS, self._sweep)

    def _deliver(self) -> None:
        """Pass the held replies to their callers."""
        if self._hold_timer:
            self._hold_timer.cancel()
        self._hold_timer = None
        for call in list(self._held):
            if (reply := self._held.pop(call, None)) is not None:  # an earlier one's `done` may cancel it
                call.done(reply)

    def _expire(self, call: PendingCall) -> None:
        crowded_out = call.child is None and len(self._ordinary()) >= MAX_CHILDREN
        self.cancel(call)
        call.done(
            Crash(f"never started: all {MAX_CHILDREN} were busy with other queries") if crowded_out else None
        )

    def _release(self, call: PendingCall) -> None:
        if call.timer:
            call.timer.cancel()
        call.is_over = True
        call.timer = call.child = None  # each refers back to the call, and a cycle would keep its values

    def _remove(self, child: WarmChild) -> None:
        self._children.remove(child)
        self._requeue(child.unstarted())
        if self._budget:
            self._budget.remove(child.process)
        child.end()
        self._dying.append(child)
