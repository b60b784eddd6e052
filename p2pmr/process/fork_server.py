"""A process that has imported what tasks need, and forks children for a local pool or a job's workers.

Such a child starts in a millisecond, and shares its memory with all the others. The server is its parent,
and reaps it. The process that requested it is its owner, and ends it; if the owner dies, the server does.

A fork request is the child's mark and what to preload. It has three descriptors: the child's socket, its
output, and a channel on which the server sends the owner the child's process id, and later its exit status.
"""

import os
import select
import signal
import socket
from collections.abc import Callable
from functools import cache, cached_property, partial
from typing import NamedTuple

from p2pmr.process import collector, ending
from p2pmr.process.channel import Channel
from p2pmr.process.children import Child
from p2pmr.process.forked import Main, fork_leader
from p2pmr.process.process_tree import MARK_CHARS, ProcessTree, new_mark

_REQUEST_BYTES = 128


class ForkServerChild(Child):
    """A Child that a fork server starts.

    The server first calls its `preload` with the name given here, unless it has done so before.
    """

    process: "_ReportedProcess"

    def __init__(self, server: socket.socket, preload: str = "", *, capture: bool = True) -> None:
        ours, theirs = socket.socketpair()
        self.process, self._mark, self._is_ended = _ReportedProcess(Channel(ours)), new_mark(), False
        with theirs, self._connecting(capture) as (channel, output):
            request = (self._mark + preload).encode().ljust(_REQUEST_BYTES)
            socket.send_fds(server, [request], [channel, output, theirs.fileno()])

    @cached_property
    def _tree(self) -> ProcessTree:  # type: ignore[override]
        return ProcessTree(self.pid, self._mark)

    def has_exited(self) -> bool:
        """Return whether the server has reported its exit. If the server dies, only its socket shows that."""
        if self.pid and "_tree" not in vars(self) and not self._is_ended:
            self._tree.watch()  # in case the server dies too; a short call is over before this is asked
        return self.process.poll() is not None

    def is_gone(self) -> bool:
        return (self.has_exited() or self.process.is_closed) and not self._tree.is_stopping

    def kill(self) -> None:
        if self._can_signal():
            super().kill()

    def stop(self) -> None:
        if self._can_signal():
            super().stop()

    def _can_signal(self) -> bool:
        """Return whether its id is known. If not, close the channels, so that the server ends it."""
        self._is_ended = True
        if self.pid:
            return True
        self.process.reports.close()
        self.channel.close()
        return False


class _ReportedProcess:
    """The `Process` of a child that is known only from its fork server's reports."""

    def __init__(self, reports: Channel) -> None:
        self.reports = reports
        self._numbers: list[int] = []

    @property
    def pid(self) -> int:
        """The process id, or 0 until it is known."""
        return self._number(0) or 0

    @property
    def is_closed(self) -> bool:
        return self.reports.socket.fileno() < 0

    def poll(self) -> int | None:
        return self._number(1)

    def wait(self) -> int:
        while (status := self.poll()) is None and not self.is_closed:
            _readable(self.reports.socket)
        return -signal.SIGKILL if status is None else status

    def _number(self, index: int) -> int | None:
        if len(self._numbers) <= index and not self.is_closed:
            try:
                self._numbers += map(int, self.reports.receive_ready())
            except EOFError:
                self.reports.close()
            if len(self._numbers) == 2:
                self.reports.close()
        return self._numbers[index] if index < len(self._numbers) else None


class _ForkRequest(NamedTuple):
    owner: Channel
    mark: str


class ForkServer:
    def __init__(self, main: Main, preload: Callable[[str], None], requests: socket.socket) -> None:
        self._main, self._preload, self._requests = main, cache(preload), requests
        self._children: dict[int, _ForkRequest] = {}
        self._signal_source, self._signal_sink = socket.socketpair()

    def serve(self) -> None:
        """Fork a child for each request, until all owners are gone and all children are reaped."""
        self._signal_sink.setblocking(False)
        signal.set_wakeup_fd(self._signal_sink.fileno(), warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGHUP, signal.SIG_IGN)  # it stays to reap what the owners end
        collector.freeze()
        while self._requests.fileno() >= 0 or self._children:
            ready = _readable(*self._sockets())
            for pid, request in self._children.items():
                if request.owner.socket in ready:  # an owner sends nothing, so it has disconnected
                    self._end(pid)
            if self._signal_source in ready:
                self._signal_source.recv(4096)
                self._reap()
            if self._requests in ready:
                self._take_request()

    def _sockets(self) -> list[socket.socket]:
        return [self._requests, self._signal_source, *(each.owner.socket for each in self._children.values())]

    def _take_request(self) -> None:
        data, fds, *_ = socket.recv_fds(self._requests, _REQUEST_BYTES, 3)
        mark, name = data[:MARK_CHARS], data[MARK_CHARS:].decode().rstrip()
        if not mark:
            self._requests.close()
        if name:
            self._preload(name)
            collector.freeze()
        # Out of descriptors or of processes, no child starts. To its owner, it has died.
        if len(fds) == 3:
            request = _ForkRequest(Channel(socket.socket(fileno=fds.pop())), mark.decode())
            try:
                pid = fork_leader(partial(self._run_child, request.owner), request.mark, *fds)
            except OSError:
                request.owner.close()
            else:
                self._children[pid] = request
                self._report(pid, pid)
        for fd in fds:
            os.close(fd)

    def _run_child(self, owner: Channel, parent: Channel) -> None:
        signal.set_wakeup_fd(-1)
        for number in (signal.SIGCHLD, signal.SIGHUP):
            signal.signal(number, signal.SIG_DFL)
        for inherited in (owner.socket, self._signal_sink, *self._sockets()):
            inherited.close()
        self._main(parent)

    def _reap(self) -> None:
        while self._children and (ended := os.waitpid(-1, os.WNOHANG))[0]:
            self._report(ended[0], os.waitstatus_to_exitcode(ended[1]))
            self._children.pop(ended[0]).owner.close()

    def _report(self, pid: int, number: int) -> None:
        owner = self._children[pid].owner
        try:
            if owner.socket.fileno() >= 0:
                owner.send(b"%d" % number)
        except ConnectionError:
            self._end(pid)

    def _end(self, pid: int) -> None:
        """Kill a child whose owner is gone, and all that it started."""
        request = self._children[pid]
        request.owner.close()
        ending.kill(pid, request.mark)


def _readable(*sockets: socket.socket) -> list[socket.socket]:
    """Wait until any of the open sockets can be read, and return those that can."""
    poll, by_number = select.poll(), {each.fileno(): each for each in sockets if each.fileno() >= 0}
    for number in by_number:
        poll.register(number, select.POLLIN)
    return [by_number[number] for number, _ in poll.poll()]
