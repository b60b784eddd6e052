"""The messages between `p2pmr pool` and its agent on a host.

Each is one line of JSON after a marker, since a login script may print anything on the same stream.
"""

from typing import Any

import msgspec
from msgspec import Struct

from p2pmr.errors import Error

VERSION = 1
MARKER = b"\x1ep2pmr "


class Message(Struct, frozen=True, tag=True):
    pass


class Connected(Message, frozen=True):
    """The shell has read its script."""


class Installed(Message, frozen=True):
    """The install script has finished."""


class Hello(Message, frozen=True):
    """The agent has started. Every version of it sends this message unchanged."""

    version: int
    protocol: int


class Open(Message, frozen=True):
    """Names the peer that the dialogue is about."""

    pool: str
    name: str


class Opened(Message, frozen=True):
    python: str
    addresses: list[str]
    """The host's IP addresses."""
    ssh_address: str
    """The one of them by which ssh came, if any."""
    running: str
    """The address of the peer, if it runs."""
    settings: str
    """The digest with which it was started."""


class Prepare(Message, frozen=True):
    """If the options are good, stop the peer, make a key, and reserve a port: this one, or with 0 any."""

    port: int
    options: dict[str, Any]


class Prepared(Message, frozen=True):
    public_key: bytes
    port: int


class Probe(Message, frozen=True):
    """Find the first of these addresses that accepts a connection."""

    addresses: list[str]


class Probed(Message, frozen=True):
    address: str


class Start(Message, frozen=True):
    authority: bytes
    certificate: bytes
    certified_name: str
    revocations: bytes
    options: dict[str, Any]
    task_cache: bytes
    """The caller's descriptions of the built-in tasks. They hold on a host that shares its installation."""
    settings: str
    seconds: float
    """How long the peer may take to join."""
    stays: bool
    """Whether the agent waits for the peer, since its launcher would end the peer with it."""


class Started(Message, frozen=True):
    address: str


class Stop(Message, frozen=True):
    """Stop the peer, and remove its key and state."""


class Stopped(Message, frozen=True):
    pass


class Failure(Message, frozen=True):
    why: str


Request = Open | Prepare | Probe | Start | Stop
Reply = Connected | Installed | Hello | Opened | Prepared | Probed | Started | Stopped | Failure


def line_of(message: Message) -> bytes:
    return MARKER + msgspec.json.encode(message) + b"\n"


def message_in(line: bytes, kinds: Any) -> Any:
    """Return the message in a line, or None if the line is only noise."""
    _, marker, text = line.partition(MARKER)
    try:
        return msgspec.json.decode(text, type=kinds) if marker else None
    except msgspec.DecodeError as error:
        raise Error(f"the two ends have different versions of p2pmr ({error})") from None
