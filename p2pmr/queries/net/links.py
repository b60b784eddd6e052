"""Links between peers: one long-lived stream each, on which either end may send."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Iterable
from time import monotonic
from typing import Any, Protocol

import grpc
from google.protobuf.message import DecodeError

from p2pmr.common import logs
from p2pmr.errors import Error, Unreachable
from p2pmr.queries.net import channels, diagnosis, protocol, status
from p2pmr.queries.net.framing import Framer, LinkError
from p2pmr.queries.net.link_auth import LinkAuth
from p2pmr.queries.net.mapreduce_pb2 import Batch, Hello, Notice
from p2pmr.queries.net.mapreduce_pb2_grpc import OverlayStub
from p2pmr.queries.node.events import BEAT, Beat, Event, LinkLost, LinkWanted, Received
from p2pmr.queries.node.messages import AnyMessage, Request
from p2pmr.queries.node.table import Contact
from p2pmr.queries.trust.callers import UNKNOWN, Caller
from p2pmr.queries.trust.certificates import Holder
from p2pmr.queries.trust.keyring import Keyring

CONNECT_SECONDS = 5.0
IDLE_SECONDS = 120.0
"""When an unused link is closed. It is longer than a round of probes, so links to neighbours stay open."""
MAX_DIALLED = 128
DIAGNOSIS_SECONDS = 10.0
"""The least time between two diagnoses of why one peer cannot be dialled."""

_EOF = grpc.aio.EOF
_log = logging.getLogger("p2pmr")


class Report(Protocol):
    def __call__(self, event: Event, sender: Caller = UNKNOWN) -> None:
        """Take an event. With a message, `sender` is who its link's certificate shows."""


class _Link:
    def __init__(self, contact: Contact, dialled: bool, auth: LinkAuth) -> None:
        self.contact, self.dialled, self.auth = contact, dialled, auth
        self.notice: Notice | None = None
        self.framer = Framer()
        self.scopes: set[str] = set()
        """The scopes of the requests that wait for the greeting. The other end must be in them all."""
        self.has_output = asyncio.Event()
        self.task: asyncio.Task[Any] | None = None
        self.greeted = self.closing = self.writing = False
        self.used = monotonic()
        self.waited = 0.0
        """The seconds spent waiting for the greeting, counted in beats."""


def _require_in(scopes: Iterable[str], link: _Link) -> None:
    """Keep a limited caller's query from a peer that only claims to be in the scope."""
    if not all(map(link.auth.is_in, scopes)):
        raise LinkError("its certificate does not have the name or the tags that it claims for it")


class Links:
    """A peer's links. Sending never waits or fails; a LinkLost event says that messages may be lost."""

    def __init__(
        self, me: Contact, local_pool: str, keyring: Keyring, patience: float, report: Report
    ) -> None:
        self._hello = Hello(
            protocol=protocol.VERSION,
            name=me.name,
            address=me.address,
            origin=me.origin,
            local_pool=local_pool,
        )
        self._keyring, self._report = keyring, report
        self.on_failure: Callable[[Contact, object], None] = lambda contact, error: None
        """Called when a seed cannot be reached, or a member refuses the link. Probes find silent members."""
        self._connect_seconds = CONNECT_SECONDS * patience
        self._current: dict[Contact, _Link] = {}
        self._all: set[_Link] = set()
        self._heard: set[Contact] = set()
        self._transferring: set[Contact] = set()
        self._diagnoses: dict[Contact, asyncio.Task[None]] = {}
        self._closed = False
        keyring.on_new_credentials.append(self._show_new_certificate)
        keyring.on_new_revocations += [self.drop_invalid, self._send_notices]

    def __len__(self) -> int:
        return len(self._all)

    def set_address(self, address: str) -> None:
        self._hello.address = address

    def send(self, to: Contact, message: AnyMessage, now: float) -> None:
        if self._closed:
            return
        link = self._current.get(to)
        if link is None:
            link = self._current[to] = _Link(to, not to.is_outbound, LinkAuth(self._keyring))
            self._start(link, self._dial(link) if link.dialled else self._await_call(link))
        elif not (link.greeted or link.dialled) and isinstance(message, Request):
            self._report(LinkWanted(to))  # the first call for it may have gone to the wrong anchors
        try:
            if isinstance(message, Request) and (scope := message.terms.caller.scope):
                if link.greeted:
                    _require_in([scope], link)
                else:
                    link.scopes.add(scope)
            link.framer.push(message, now)
        except LinkError as error:
            logs.warning(f"dropped the link to {to.name}: {error}")
            self._break(link)
        link.used = now
        link.has_output.set()

    async def accept(self, context: Any, dialler: Holder | None) -> None:
        """Serve one incoming stream. Raises unless it ended with nothing lost."""
        await context.send_initial_metadata(())  # gRPC cannot abort a call that was cancelled in sending it
        link = _Link(Contact("", ""), False, LinkAuth(self._keyring, dialler))
        task = self._start(link, self._answer(link, context))
        try:
            await asyncio.wait([task])
        finally:
            task.cancel()
        if task.cancelled() or task.exception():
            raise Error("the link was dropped" if task.cancelled() else str(task.exception()))

    def disconnect(self, contact: Contact) -> None:
        for link in [link for link in self._all if link.contact == contact and link.greeted]:
            self._break(link)

    def drop_invalid(self) -> None:
        """Drop the links to peers whose certificate has expired or been revoked."""
        for link in list(self._all):
            if objection := link.auth.objection():
                logs.warning(f"dropped the link to {link.contact.name}: {objection}")
                self._break(link)

    def beat(self, counts: bool) -> Beat:
        """Return what the links saw since the last beat, and close those that are idle, stuck or too many."""
        beat = Beat(self._heard, self._transferring, counts)
        self._heard, self._transferring = set(), set()
        now = monotonic()
        if beat.transferring:  # once a beat, since a batch for each chunk would double the wake-ups
            for link in self._all:
                link.framer.confirm_chunks()
                if link.framer.has_output:
                    link.has_output.set()
        for link in [link for link in self._all if counts and not link.greeted]:
            link.waited += BEAT
            if link.waited > self._connect_seconds:
                self._break(link)
        dialled = [link for link in self._all if link.dialled and link.greeted and not link.closing]
        for rank, link in enumerate(sorted(dialled, key=lambda link: -link.used)):
            if now - link.used > (IDLE_SECONDS if rank < MAX_DIALLED else self._connect_seconds):
                self._wind_down(link)
        for link in [link for link in self._all if link.closing and now - link.used > 2 * IDLE_SECONDS]:
            self._break(link)
        return beat

    async def close(self, flush_seconds: float) -> None:
        self._closed = True
        deadline = monotonic() + flush_seconds
        while monotonic() < deadline and any(link.framer.has_output or link.writing for link in self._all):
            await asyncio.sleep(0.01)
        tasks = [link.task for link in self._all if link.task] + list(self._diagnoses.values())
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _show_new_certificate(self) -> None:
        """Show the new certificate: by a new handshake on links that this peer dialled, else by a notice."""
        for link in [link for link in self._all if link.dialled]:
            self._wind_down(link)
        self._send_notices()

    def _send_notices(self) -> None:
        for link in self._all:
            if link.greeted:
                self._notify(link)

    def _notify(self, link: _Link) -> None:
        if notice := link.auth.notice():
            link.notice = link.notice or Notice()
            link.notice.MergeFrom(notice)
            link.has_output.set()

    def _start(self, link: _Link, coroutine: Any) -> asyncio.Task[Any]:
        self._all.add(link)
        link.task = task = asyncio.create_task(coroutine)
        task.add_done_callback(lambda _: self._ended(link, task))
        return task

    async def _dial(self, link: _Link) -> None:
        options = channels.dialling(IDLE_SECONDS)  # `beat` gives up sooner
        link.auth, own = LinkAuth(self._keyring), self._keyring.credentials
        async with channels.open_channel(grpc.aio, link.contact.address, own, options) as channel:
            call = OverlayStub(channel).Link()  # type: ignore[no-untyped-call]
            with contextlib.suppress(asyncio.InvalidStateError):  # refused, and the read says why
                await call.write(self._greeting(None))
            self._greet(link, await call.read())
            await self._pump(link, call)

    async def _await_call(self, link: _Link) -> None:
        """Hold the messages for a peer that cannot be dialled, until it dials and its link takes them."""
        self._report(LinkWanted(link.contact))
        await asyncio.Future()

    def _greeting(self, notice: Notice | None) -> Batch:
        self._hello.revocations_version = self._keyring.verifier.revocations.version
        return Batch(hello=self._hello, my_clock=monotonic(), notice=notice)

    async def _answer(self, link: _Link, context: Any) -> None:
        self._greet(link, await context.read())
        notice, link.notice = link.notice, None
        await context.write(self._greeting(notice))
        await self._pump(link, context)

    def _greet(self, link: _Link, batch: Any) -> None:
        if batch is _EOF:
            raise LinkError("it hung up")
        hello, ours = batch.hello, self._hello
        if mismatch := protocol.mismatch(hello.protocol, hello.name, ours.name):
            raise LinkError(mismatch)
        if link.contact.name not in ("", hello.name):
            raise LinkError(f"{link.contact.address} is now the address of {hello.name!r}")
        if link.contact.origin not in (0, hello.origin):
            raise LinkError(
                f"the {hello.name} at {link.contact.address} was started anew, perhaps for another pool"
            )
        if hello.local_pool and ours.local_pool not in ("", hello.local_pool):
            raise LinkError("it belongs to another local pool")
        link.auth.their_version = hello.revocations_version
        link.auth.hear(batch.notice)
        contact = Contact(hello.name, hello.address, hello.origin)
        _require_in(link.scopes, link)
        if (held := self._current.get(contact)) and not (held.dialled or held.greeted):
            _require_in(held.scopes, link)
            link.framer, held.contact = held.framer, Contact("", "")
            self._break(held)
        link.framer.feed(Batch(my_clock=batch.my_clock, your_clock=float("-inf")), monotonic())
        self._heard.add(contact)
        if not link.closing:  # the newest link wins: an older one may lead to a process that is gone
            self._current[contact] = link
        link.contact, link.greeted = contact, True
        self._notify(link)

    async def _pump(self, link: _Link, stream: Any) -> None:
        reader, writer = asyncio.current_task(), asyncio.create_task(self._write(link, stream))
        writer.add_done_callback(
            lambda _: writer.cancelled() or (writer.exception() and reader and reader.cancel())
        )
        try:
            while (batch := await stream.read()) is not _EOF:
                self._take(link, batch)
            self._wind_down(link)
            await writer
        finally:
            writer.cancel()

    def _take(self, link: _Link, batch: Batch) -> None:
        """Report a batch's messages. Inside the reading loop, they would stay in memory until the next."""
        link.used = now = monotonic()
        messages, transferring = link.framer.feed(batch, now)
        self._heard.add(link.contact)
        if batch.HasField("notice"):
            link.auth.hear(batch.notice)
        if transferring:
            self._transferring.add(link.contact)
        for message, delay in messages:
            self._report(Received(link.contact, message, now - delay), link.auth.sender)

    async def _write(self, link: _Link, stream: Any) -> None:
        while True:
            while link.framer.has_output or link.notice:
                link.writing, batch = True, link.framer.pull(monotonic())
                if link.notice:
                    batch.notice.CopyFrom(link.notice)
                    link.notice = None
                await stream.write(batch)
            link.writing = False
            if link.closing:
                break
            link.has_output.clear()
            await link.has_output.wait()
        if link.dialled:
            await stream.done_writing()

    def _wind_down(self, link: _Link) -> None:
        """Close with nothing lost: each end sends what it has, and reads until the other has too."""
        self._unlist(link)
        link.closing = True
        link.has_output.set()

    def _break(self, link: _Link) -> None:
        self._unlist(link)
        if link.task:
            link.task.cancel()

    def _ended(self, link: _Link, task: asyncio.Task[Any]) -> None:
        self._all.discard(link)
        link.framer = Framer()  # the task's error refers back to the link, which would keep its frames
        self._unlist(link)
        error = None if task.cancelled() else task.exception()
        if self._closed or not (error or task.cancelled()) or not link.contact.address:
            return
        unexplained = isinstance(error, grpc.RpcError) and status.is_unexplained(error)
        if isinstance(error, grpc.RpcError):
            error = status.error_from(error, link.contact.address)
        if not (link.greeted or unexplained):
            self._complain(link.contact, error)
        elif not link.greeted and isinstance(error, Error) and link.contact not in self._diagnoses:
            self._diagnoses[link.contact] = asyncio.create_task(self._diagnose(link.contact, error))
        if not isinstance(
            error,
            Error | LinkError | DecodeError | grpc.aio.BaseError | asyncio.InvalidStateError | None,
        ):
            _log.error("the link to %s failed", link.contact.address, exc_info=error)
        self._heard.discard(link.contact)
        self._report(LinkLost(link.contact))

    async def _diagnose(self, contact: Contact, error: Error) -> None:
        try:
            own = self._keyring.credentials
            self._complain(contact, await diagnosis.explain_async(contact.address, own, error))
            await asyncio.sleep(DIAGNOSIS_SECONDS)
        finally:
            del self._diagnoses[contact]

    def _complain(self, contact: Contact, error: BaseException | None) -> None:
        refused = isinstance(error, Error | LinkError) and not isinstance(error, Unreachable)
        if refused or not contact.name:
            self.on_failure(contact, str(error or "") or diagnosis.SILENT)

    def _unlist(self, link: _Link) -> None:
        for contact in [contact for contact, listed in self._current.items() if listed is link]:
            del self._current[contact]
