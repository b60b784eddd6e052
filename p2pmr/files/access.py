"""Which files a peer may read."""

import msgspec


class Access(msgspec.Struct, frozen=True):
    """Paths are absolute, and bytes so that any name survives msgpack."""

    roots: tuple[bytes, ...] = ()
    """The --data-dir folders."""
    anywhere: bool = False
    """Files outside the roots are served too."""
    cwd: bytes = b""
    """Where a relative pattern is tried if no root has a match."""


class Outside(PermissionError):
    """A path leads out of the roots. Nothing is known of what is there."""
