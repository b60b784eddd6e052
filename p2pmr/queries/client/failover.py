"""The peers that a client may call, and moving a call on to the next when one fails."""

from collections.abc import Iterator
from time import monotonic
from typing import Generic, TypeVar

from msgspec.structs import replace

from p2pmr.errors import Error, Refused, Unreachable, Unsigned
from p2pmr.queries.net.asking import Ask, Progress
from p2pmr.queries.net.connection import AsyncConnection, Connection, Conversation
from p2pmr.queries.trust.credentials import Credentials

PATIENCE_SECONDS = 2.0
LONE_PATIENCE_SECONDS = 8.0
"""With no other peer to move to, a silent one gets longer."""

AnyConnection = TypeVar("AnyConnection", Connection, AsyncConnection)


class Entries(Generic[AnyConnection]):
    def __init__(self, kind: type[AnyConnection], addresses: list[str], own: Credentials | None) -> None:
        self._kind: type[AnyConnection] = kind
        self.addresses: list[str] = addresses
        self._own: Credentials | None = own
        self.connections: dict[str, AnyConnection] = {}

    def try_last(self, address: str) -> None:
        self.addresses = [*(other for other in self.addresses if other != address), address]

    def connection(self, address: str) -> AnyConnection:
        if address not in self.connections:
            patience = PATIENCE_SECONDS if len(self.addresses) > 1 else LONE_PATIENCE_SECONDS
            self.connections[address] = self._kind(address, self._own, patience)
        return self.connections[address]


class Attempts(Generic[AnyConnection]):
    """One call's tries, one for each address. Each is a `with` block that swallows a reason to move on."""

    def __init__(self, entries: Entries[AnyConnection]) -> None:
        self._entries: Entries[AnyConnection] = entries
        self._order: list[str] = entries.addresses
        self._errors: list[Error] = []
        self._conversation: Conversation | None = None

    def __iter__(self) -> Iterator[AnyConnection]:
        for address in self._order:
            yield self._entries.connection(address)
            self._entries.try_last(address)
            ask = self._conversation.ask if self._conversation else None
            if ask and monotonic() >= ask.deadline:
                return

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> bool:
        if isinstance(error, Unsigned):
            error.resumed = self._conversation is not None and self._conversation.ask.resumed
        elif isinstance(error, Unreachable | Refused):
            self._errors.append(error)
            return True
        return False

    def conversation(self, ask: Ask, progress: Progress | None) -> Conversation:
        earlier = self._conversation
        resumed = ask.resumed or (earlier is not None and (earlier.asked or earlier.ask.resumed))
        resumable = len(self._errors) + 1 < len(self._order)
        self._conversation = Conversation(replace(ask, resumed=resumed, resumable=resumable), progress)
        return self._conversation

    def failure(self) -> Error:
        first, others = self._errors[0], len(self._errors) - 1
        return (
            type(first)(f"{first} (and {others} more {'peer' if others == 1 else 'peers'} failed)")
            if others
            else first
        )
