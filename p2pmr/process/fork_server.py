"""A process that has imported what a child needs, and forks one for any of a few peers of a local pool.

Such a child starts in a millisecond, and shares its memory with all the others. The nursery is its parent,
and reaps it. The peer that ordered it is its owner, and ends it; if the owner dies, the nursery does.
"""

import gc
import os
import select
import signal
import socket
import struct
from functools import cached_property, partial
from typing import NamedTuple

from p2pmr.process import ending
from p2pmr.process.channel import Channel
from p2pmr.process.children import Child
from p2pmr.process.forked import Main, fork_leader
from p2pmr.process.process_tree import MARK_CHARS, ProcessTree, new_mark

_NUMBER = struct.Struct("i")
"""What the nursery tells a child's owner: first its process id, and in the end its exit status."""


class Nursling(Child):
    """A Child that a nursery forks. Its output is captured."""

    process: "_Reported"

    def __init__(self, nursery: socket.socket) -> None:
        news, telling = socket.socketpair()
        self.process, self._mark, self._is_ended = _Reported(news), new_mark(), False
        with telling, self._connecting(capture=True) as (channel, output):
            socket.send_fds(nursery, [self._mark.encode()], [channel, output, telling.fileno()])

    @cached_property
    def _tree(self) -> ProcessTree:  # type: ignore[override]
        return ProcessTree(self.pid, self._mark)

    def has_exited(self) -> bool:
        """One that outlives its nursery works on, and only its socket tells of its end."""
        if self.pid and "_tree" not in vars(self) and not self._is_ended:
            self._tree.watch()  # in case the nursery dies too; a short call is over before this is asked
        return self.process.poll() is not None

    def is_gone(self) -> bool:
        return (self.has_exited() or self.process.is_over) and not self._tree.is_stopping

    def kill(self) -> None:
        if self._can_signal():
            super().kill()

    def stop(self) -> None:
        if self._can_signal():
            super().stop()

    def _can_signal(self) -> bool:
        """Return whether its id is known. If not, hang up, so that the nursery ends it."""
        self._is_ended = True
        if pid := self.pid:
            return bool(pid)
        self.process.news.close()
        self.socket.close()
        return False


class _Reported:
    """The `Process` of a child that is known only by what the nursery tells of it."""

    def __init__(self, news: socket.socket) -> None:
        self.news = news
        self._told: list[int] = []

    @property
    def pid(self) -> int:
        """The process id, or 0 until it is known."""
        return self._hear(0, socket.MSG_DONTWAIT) or 0

    @property
    def is_over(self) -> bool:
        return self.news.fileno() < 0

    def poll(self) -> int | None:
        return self._hear(1, socket.MSG_DONTWAIT)

    def wait(self) -> int:
        status = self._hear(1)
        return -signal.SIGKILL if status is None else status

    def _hear(self, place: int, flags: int = 0) -> int | None:
        while len(self._told) <= place and not self.is_over:
            try:
                data = self.news.recv(_NUMBER.size, flags)
            except BlockingIOError:
                return None
            self._told += _NUMBER.unpack(data) if data else ()
            if len(self._told) == 2 or not data:
                self.news.close()
        return self._told[place] if place < len(self._told) else None


class _Order(NamedTuple):
    owner: socket.socket
    mark: str


class Nursery:
    def __init__(self, main: Main, orders: Channel) -> None:
        self._main, self._orders = main, orders
        self._children: dict[int, _Order] = {}
        self._woken, self._waking = socket.socketpair()

    def serve(self) -> None:
        """Fork a child for each order, until nobody is left to give one and all are reaped."""
        self._waking.setblocking(False)
        signal.set_wakeup_fd(self._waking.fileno(), warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGHUP, signal.SIG_IGN)  # it stays to reap what the peers end
        gc.freeze()
        orders = self._orders.socket
        while orders.fileno() >= 0 or self._children:
            ready = _readable(orders, self._woken, *(order.owner for order in self._children.values()))
            for pid, order in self._children.items():
                if order.owner in ready:  # an owner says nothing, so it has hung up
                    self._end(pid)
            if self._woken in ready:
                self._woken.recv(4096)
                self._reap()
            if orders in ready:
                self._take_order()

    def _take_order(self) -> None:
        mark, fds, *_ = socket.recv_fds(self._orders.socket, MARK_CHARS, 3)
        if not mark:
            self._orders.close()
        # Out of descriptors or of processes, no child starts. To its owner, it has died.
        if len(fds) == 3:
            order = _Order(socket.socket(fileno=fds.pop()), mark.decode())
            try:
                pid = fork_leader(partial(self._live, order.owner), order.mark, *fds)
            except OSError:
                order.owner.close()
            else:
                self._children[pid] = order
                self._tell(pid, pid)
        for fd in fds:
            os.close(fd)

    def _live(self, owner: socket.socket, parent: Channel) -> None:
        signal.set_wakeup_fd(-1)
        for number in (signal.SIGCHLD, signal.SIGHUP):
            signal.signal(number, signal.SIG_DFL)
        for each in (owner, self._woken, self._waking, *(order.owner for order in self._children.values())):
            each.close()
        self._orders.close()
        self._main(parent)

    def _reap(self) -> None:
        while self._children and (ended := os.waitpid(-1, os.WNOHANG))[0]:
            self._tell(ended[0], os.waitstatus_to_exitcode(ended[1]))
            self._children.pop(ended[0]).owner.close()

    def _tell(self, pid: int, number: int) -> None:
        owner = self._children[pid].owner
        try:
            if owner.fileno() >= 0:
                owner.send(_NUMBER.pack(number))
        except ConnectionError:
            self._end(pid)

    def _end(self, pid: int) -> None:
        """Kill a child whose owner is gone, and all that it started."""
        order = self._children[pid]
        order.owner.close()
        ending.kill(pid, order.mark)


def _readable(*sockets: socket.socket) -> list[socket.socket]:
    poll, by_number = select.poll(), {each.fileno(): each for each in sockets if each.fileno() >= 0}
    for number in by_number:
        poll.register(number, select.POLLIN)
    return [by_number[number] for number, _ in poll.poll()]
