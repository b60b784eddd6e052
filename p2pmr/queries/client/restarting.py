"""The caller's side of a restart: has each peer check that it would start, restarts it, and waits for it."""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Iterable

from p2pmr import values
from p2pmr.common import names
from p2pmr.errors import Error, QueryFailed, Unreachable
from p2pmr.queries.client.request import Options
from p2pmr.queries.execution import catalog
from p2pmr.queries.net import mapreduce_pb2 as wire
from p2pmr.queries.net import protocol
from p2pmr.queries.net.connection import BlockingConnection, complete
from p2pmr.queries.net.failover import PATIENCE_SECONDS
from p2pmr.queries.result import Result
from p2pmr.queries.trust.credentials import Credentials

POLL_SECONDS = 0.2


def after_command(ran: Result, restart: Callable[[list[str]], "Restart"], timeout: float) -> Result:
    """Restart the peers on which `exec` succeeded, and return its result with those that failed to."""
    groups = (group for group in ran.value or () if not group["exit_code"])
    peers = [name for group in groups for name in group["peers"] if name not in ran.failed]
    if ran.stopped_early:
        failed, notes, elapsed = dict.fromkeys(peers, "not restarted, since the run was stopped"), {}, 0.0
    else:
        restarted = restart(peers).run(timeout)
        failed, notes, elapsed = restarted.failed, restarted.notes, restarted.elapsed
    return dataclasses.replace(
        ran,
        answered=ran.answered - len(failed),
        failed=ran.failed | failed,
        notes=ran.notes | notes,
        elapsed=ran.elapsed + elapsed,
    )


class Restart:
    """One restart of some peers. Any step may be repeated, since the entry peer may be among them."""

    def __init__(self, run: Callable[..., Result], own: Credentials | None, peers: Iterable[str]) -> None:
        """`run` is `Client.run`."""
        self._run, self._own = run, own
        self._waiting = dict.fromkeys(peers, "no time to ask it")
        """The peers that are not back, with the last that was heard of each."""
        self._old_boots: dict[str, int] = {}
        self._leaving_protocol: dict[str, str] = {}
        """The addresses of the peers that will speak another protocol, which no query then reaches."""
        self._failed: dict[str, str] = {}
        self._versions: dict[str, str] = {}
        self._scope = ""

    def run(self, timeout: float) -> Result:
        """Return a Result whose value has the version of each peer that is back. The others have failed."""
        began = time.monotonic()
        while self._waiting and (left := began + timeout - time.monotonic()) > 0:
            self._ask(max(left, 5.0))
            for name in self._leaving_protocol.keys() & self._waiting:
                self._ask_directly(name)
            time.sleep(POLL_SECONDS * bool(self._waiting))
        for name, why in self._waiting.items():
            what = "it did not come back" if name in self._old_boots else "it could not be restarted"
            self._failed[name] = f"{what} within {timeout:g} s ({why})"
        notes: dict[str, list[str]] = {}
        for name in names.in_order(self._versions):
            apart = "; it speaks another protocol now" * (name in self._leaving_protocol)
            notes.setdefault(f"restarted, with p2pmr {self._versions[name]}{apart}", []).append(name)
        elapsed, data = time.monotonic() - began, values.encode(self._versions)
        return Result(
            len(self._versions), self._failed, {}, [], False, 0, elapsed, data, notes=notes, scope=self._scope
        )

    def _ask(self, timeout: float) -> None:
        options: Options = {"on": names.as_target(self._waiting), "timeout": timeout, "partial": True}
        try:
            result = self._run(catalog.RESTART, self._old_boots, **options)
        except Error as error:
            if not (self._old_boots or isinstance(error, Unreachable | QueryFailed)):
                self._failed |= dict.fromkeys(self._waiting, f"not restarted: {error}")
                self._waiting.clear()
            self._waiting = dict.fromkeys(self._waiting, str(error))
            return
        self._scope = result.scope
        self._waiting |= result.why_missing | result.failed
        for name in result.failed.keys() - self._old_boots:
            self._failed[name] = self._waiting.pop(name)
        for (boot, version, next_protocol, address), (name,) in (result.value or {}).items():
            if next_protocol != protocol.VERSION:
                self._leaving_protocol[name] = address
            self._saw(name, boot, version)

    def _ask_directly(self, name: str) -> None:
        connection = BlockingConnection(self._leaving_protocol[name], self._own, PATIENCE_SECONDS)
        with contextlib.suppress(Error), contextlib.ExitStack() as cleanup:
            cleanup.callback(lambda: complete(connection.aclose()))
            reply = complete(connection.call("Examine", wire.ExamineRequest()))
            if reply.name == name and not reply.not_ready:
                self._saw(name, reply.boot, reply.version)

    def _saw(self, name: str, boot: int, version: str) -> None:
        if self._old_boots.setdefault(name, boot) == boot:
            self._waiting[name] = "it has not stopped yet"
        else:
            self._versions[name] = version
            del self._waiting[name]
