"""The caller's end of one connection to the agent on a host."""

import asyncio
import contextlib
import random
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from typing import TypeVar

from p2pmr.common import addresses
from p2pmr.errors import Error, Unreachable
from p2pmr.process.dialogue import Dialogue, dialogue
from p2pmr.queries.host_pool import launchers, messages, scripts
from p2pmr.queries.host_pool.messages import Failure, Hello, Installed, Message, Open, Opened, Probe, Probed
from p2pmr.queries.host_pool.record import Host

INSTALL_SECONDS = 1800.0
ATTEMPTS = 5
HOSTS_AT_ONCE = 64
STRAY_PEER = (
    "its peer's port is still in use, but p2pmr's home there has no record of the peer; "
    "bring that home back, or end the process that has the port"
)
M = TypeVar("M", bound=Message)


class Session:
    """Every method raises an Error that says why the host failed."""

    hello: Hello
    opened: Opened

    def __init__(self, host: Host, talk: Dialogue, seconds: float) -> None:
        self.host, self.dialogue, self._seconds = host, talk, seconds

    async def begin(self, pool: str, wheel: scripts.Wheel | None) -> None:
        self.dialogue.writer.write(scripts.for_host(self.host, wheel))
        await self._receive(messages.Connected, self._seconds)
        if wheel:
            await self._receive(Installed, INSTALL_SECONDS)
        self.hello = await self._receive(Hello, self._seconds)
        if self.hello.version != messages.VERSION:
            raise Error("it has another version of p2pmr; give --install WHEEL")
        self.opened = await self.ask(Open(pool, self.host.name), Opened)

    async def ask(self, request: Message, kind: type[M], more_seconds: float = 0) -> M:
        self.dialogue.writer.write(messages.line_of(request))
        return await self._receive(kind, self._seconds + more_seconds)

    async def has_stray_peer(self, address: str) -> bool:
        """Return whether the peer's address is in use, though the agent finds no record of the peer."""
        if self.opened.settings or not address or addresses.parse(address).host not in self.opened.addresses:
            return False
        return bool((await self.ask(Probe([address]), Probed, more_seconds=2)).address)

    async def _receive(self, kind: type[M], seconds: float) -> M:
        try:
            async with asyncio.timeout(seconds):
                reply = await self._next_reply()
        except TimeoutError:
            said = "".join(f" ({line})" for line in self.dialogue.complaints()[-1:])
            raise Unreachable(f"no answer in {seconds:g} s{said}") from None
        if not isinstance(reply, kind):
            raise Error(
                reply.why if isinstance(reply, Failure) else f"it sent {type(reply).__name__} too soon"
            )
        return reply

    async def _next_reply(self) -> Message:
        while True:
            try:
                line = await self.dialogue.reader.readline()
            except ValueError:  # noise with no line end
                continue
            except ConnectionError:
                line = b""
            if not line:
                status = await self.dialogue.exit_status(2)
                raise Unreachable(launchers.why_ended(self.host, self.dialogue.complaints(), status))
            reply: Message | None = messages.message_in(line, messages.Reply)
            if reply:
                return reply


@contextlib.asynccontextmanager
async def session(
    pool: str, host: Host, seconds: float, wheel: scripts.Wheel | None = None
) -> AsyncIterator[Session]:
    """Connect to the host and start its agent, which has `seconds` for each answer."""
    command = launchers.shell_on(host)
    for attempt in range(1, ATTEMPTS + 1):
        async with contextlib.AsyncExitStack() as stack:
            try:
                begun = Session(host, await stack.enter_async_context(dialogue(command)), seconds)
                await begun.begin(pool, wheel)
            except OSError as error:
                raise Error(f"cannot run {command[0]}: {error.strerror}") from None
            except Unreachable as error:
                if attempt == ATTEMPTS or not launchers.was_turned_away(str(error)):
                    raise
            else:
                yield begun
                return
        await asyncio.sleep(random.uniform(0, attempt / 2))


async def on_each(hosts: Iterable[Host], work: Callable[[Host], Awaitable[None]]) -> dict[str, str]:
    """Do the work for many hosts at a time, and return why it failed for each that it did."""
    room, failures = asyncio.Semaphore(HOSTS_AT_ONCE), {}

    async def attempt(host: Host) -> None:
        try:
            async with room:
                await work(host)
        except Error as error:
            failures[host.name] = str(error)

    async with asyncio.TaskGroup() as group:
        for host in hosts:
            group.create_task(attempt(host))
    return failures
