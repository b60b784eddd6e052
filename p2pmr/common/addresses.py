"""HOST:PORT addresses."""

import contextlib
import ipaddress
import os
import re
import socket
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from p2pmr.errors import BadInput

PathLike = str | os.PathLike[str]

DEFAULT_PORT = 7470
DEFAULT = f"127.0.0.1:{DEFAULT_PORT}"
_SHAPE = re.compile(r"(?:\[(?P<v6>[0-9a-fA-F:.]+)\]|(?P<host>[\w.-]{1,253})):(?P<port>[0-9]{1,5})", re.ASCII)


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        ip = self._ip()
        return ip.is_loopback if ip else self.host == "localhost"

    @property
    def is_remote(self) -> bool:
        """Whether the address is known to lead away from loopback. This may look the name up."""
        try:
            found = socket.getaddrinfo(self.host, self.port, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError):
            return False
        return not any(Address(str(where[0]), 0).is_loopback for *_, where in found)

    @property
    def is_name(self) -> bool:
        return self._ip() is None

    @property
    def is_wildcard(self) -> bool:
        ip = self._ip()
        return bool(ip and ip.is_unspecified)

    def resolved(self, family: int = socket.AF_INET) -> list["Address"]:
        """Return the name's IP addresses, or the address itself if it has none.

        All are of one family, or a host with both would count as two.
        """
        try:
            entries = socket.getaddrinfo(*self, type=socket.SOCK_STREAM) if self.is_name else []
        except (OSError, UnicodeError):
            entries = []
        preferred = [entry for entry in entries if entry[0] == family] or entries
        return sorted({Address(str(entry[4][0]), self.port) for entry in preferred}) or [self]

    def _ip(self) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
        try:
            return ipaddress.ip_address(self.host)
        except ValueError:
            return None


def parse(text: str, *, any_port: bool = False) -> Address:
    match = _SHAPE.fullmatch(text) if isinstance(text, str) else None
    if not match or not (0 if any_port else 1) <= int(match["port"]) <= 65535:
        raise BadInput(f"bad address {text!r}: expected HOST:PORT, such as {DEFAULT}")
    return Address(match["v6"] or match["host"], int(match["port"]))


def own_host(seeds: Sequence[Address]) -> str:
    """Return the address at which others most likely reach a peer that listens on every interface."""
    for seed in seeds:
        with contextlib.suppress(OSError, UnicodeError):
            family, *_, remote = socket.getaddrinfo(*seed, type=socket.SOCK_DGRAM)[0]
            with socket.socket(family, socket.SOCK_DGRAM) as probe:
                probe.connect(remote)  # picks a route and sends nothing
                if not Address(host := probe.getsockname()[0], 0).is_loopback:
                    return str(host)
    return next(iter(own_hosts()), "127.0.0.1")


def own_hosts() -> list[str]:
    """Return this host's IP addresses, IPv4 first, but for those of loopback and of one link only."""
    import psutil

    running = {name for name, state in psutil.net_if_stats().items() if state.isup}
    entries = (
        entry for name, entries in psutil.net_if_addrs().items() if name in running for entry in entries
    )
    routed = (e for e in entries if e.family in (socket.AF_INET, socket.AF_INET6) and "%" not in e.address)
    hosts = (entry.address for entry in sorted(routed, key=lambda entry: entry.family))
    return [host for host in hosts if not Address(host, 0).is_loopback]


def is_this_machine(ip: str) -> bool:
    """Say whether `ip` belongs to this host. The route to such an address starts at itself."""
    try:
        with socket.socket(socket.AF_INET6 if ":" in ip else socket.AF_INET, socket.SOCK_DGRAM) as probe:
            probe.connect((ip, 9))  # picks a route and sends nothing
            source = ipaddress.ip_address(probe.getsockname()[0])
            return Address(ip, 0).is_loopback or source == ipaddress.ip_address(ip)
    except (OSError, ValueError):
        return False


def several(given: PathLike | Iterable[PathLike]) -> list[str]:
    """Return a list of strings, whether the caller gave one address, name or path, or many."""
    return [os.fspath(each) for each in ([given] if isinstance(given, str | os.PathLike) else given)]
