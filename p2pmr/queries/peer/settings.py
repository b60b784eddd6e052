"""Builds a peer's settings from its options, and checks them before anything starts."""

import os
import re
import socket
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from p2pmr.common import addresses, config, logs
from p2pmr.common.addresses import Address, PathLike
from p2pmr.errors import BadInput
from p2pmr.files import Access
from p2pmr.queries.trust import bundles

MAX_TAG_CHARS = 4096
MIN_READER_MEMORY = 32 << 20
_WORD = re.compile(r"\w[\w.:/@-]{0,127}")


@dataclass(frozen=True)
class Settings:
    listen: Address
    advertise: Address | None = None
    outbound_only: bool | None = None
    """If None, the peer only dials out if its seeds cannot dial it."""
    metrics: Address | None = None
    seeds: tuple[Address, ...] = ()
    name: str | None = None
    tags: Mapping[str, str] = field(default_factory=dict)
    access: Access = field(default_factory=Access)
    allow_exec: bool = False
    insecure: bool = False
    fanout: int | None = None
    patience: float = 1.0
    forget_after: float | None = None
    reader_memory: int | None = None
    """The bytes of memory for all the built-in tasks that a reader can start."""
    ephemeral: bool = True
    """Whether it leaves for good when it stops. Otherwise the pool goes on expecting it."""
    local_pool: str = ""
    """The id of the local pool whose disk this peer shares, if any."""

    def __post_init__(self) -> None:
        if self.name is not None and not _WORD.fullmatch(self.name):
            raise BadInput(f"bad name {self.name!r}: use up to 128 letters, digits and any of _.:/@-")
        for key, value in self.tags.items():
            are_texts = isinstance(key, str) and isinstance(value, str)
            if not (are_texts and _WORD.fullmatch(key) and value.isprintable()):
                raise BadInput(
                    f"bad tag {key!r}={value!r}: a key is like a name, and a value is printable text"
                )
        if sum(len(key) + len(value) for key, value in self.tags.items()) > MAX_TAG_CHARS:
            raise BadInput(f"a peer's tags may have at most {MAX_TAG_CHARS} characters in all")
        is_narrow = self.fanout is not None and self.fanout < 2
        if is_narrow or not 1 <= self.patience <= 1000 or not 0 <= (self.forget_after or 0) < 1e12:
            raise BadInput(
                "the fan-out must be at least 2, patience from 1 to 1000, and forget-after not negative"
            )
        if self.reader_memory is not None and self.reader_memory < MIN_READER_MEMORY:
            raise BadInput(f"--reader-memory must be at least {MIN_READER_MEMORY >> 20}MiB; give it a unit")
        if self.insecure and self.allow_exec:
            logs.warning("with --insecure and --allow-exec, any local user can run commands")
        if self.outbound_only and (self.advertise or not self.seeds):
            raise BadInput("a peer that only dials out needs --join, and has no address to --advertise")
        if self.advertise and self.advertise.is_wildcard:
            raise BadInput(f"cannot advertise {self.advertise}: give an address that other peers can dial")
        if self.insecure and (
            far := [a for a in (self.listen, self.advertise, *self.seeds) if a and not a.is_loopback]
        ):
            raise BadInput(f"--insecure is accepted on loopback only, and {far[0]} is not loopback")
        is_dialled_on_loopback = self.listen.is_loopback and not (self.advertise or self.outbound_only)
        if is_dialled_on_loopback and (far := [s for s in self.seeds if s.is_remote]):
            raise BadInput(
                f"{far[0]} could not reach a peer that listens on {self.listen}; give --listen 0.0.0.0:PORT, "
                "or --outbound-only"
            )

    def address(self, port: int, seed_addresses: Iterable[str]) -> Address:
        """Return where other peers reach this one, once it is bound to `port`."""
        if self.advertise:
            return Address(self.advertise.host, self.advertise.port or port)
        if not self.listen.is_wildcard:
            return Address(self.listen.host, port)
        known = (*map(addresses.parse, seed_addresses), *self.seeds)
        return Address(addresses.own_host([seed for seed in known if not seed.is_name]), port)

    @property
    def tests_its_reach(self) -> bool:
        """Whether the peer has its seeds dial it, to find out if it can be dialled."""
        is_settled = self.outbound_only is not None or self.advertise or self.listen.is_loopback
        return bool(self.seeds) and not is_settled

    def name_at(self, port: int) -> str:
        return self.name or socket.gethostname() + ("" if port == addresses.DEFAULT_PORT else f"-{port}")

    @property
    def remembers(self) -> bool:
        """Whether the peer stores its state, which helps only if it can come back under the same name."""
        return not self.local_pool and bool(self.name or self.listen.port)


def with_bundle(given: Mapping[str, Any]) -> config.Options:
    """Return the options, with absent ones taken from their bundle, and `bundle` as the one that was read."""
    bundle = bundles.named(given.get("bundle"))
    options = config.layered({"bundle": bundle}, given, bundle.options if bundle else {})
    if bundle and options.get("insecure"):
        raise BadInput(f"the bundle {bundle.path} holds credentials, so it cannot go with --insecure")
    return options


def settings_from(options: Mapping[str, Any]) -> Settings:
    """Return the settings for options named like `Peer`'s arguments. Absent ones take their defaults."""
    plain = ("name", "tags", "outbound_only", "allow_exec", "insecure", "fanout", "patience")
    places: dict[str, Any] = {
        key: addresses.parse(options[key], any_port=True)
        for key in ("advertise", "metrics")
        if key in options
    }
    memory = options.get("reader_memory")
    return Settings(
        reader_memory=None if memory is None else config.size(memory, "--reader-memory"),
        listen=addresses.parse(options.get("listen", addresses.DEFAULT), any_port=True),
        seeds=tuple(dict.fromkeys(map(addresses.parse, addresses.several(options.get("join", ()))))),
        access=_with_shared(
            access_to(addresses.several(options.get("data_dirs", ()))),
            addresses.several(options.get("shared_dirs", ())),
        ),
        **{key: options[key] for key in (*plain, "forget_after", "ephemeral") if key in options} | places,
    )


def access_to(data_dirs: Iterable[PathLike], anywhere_without: bool = False) -> Access:
    roots = []
    for folder in data_dirs:
        if not os.path.isdir(folder):
            raise BadInput(f"the data directory {os.fspath(folder)} is not a folder")
        roots.append(os.fsencode(os.path.abspath(folder)))
    return Access(tuple(roots), anywhere_without and not roots)


def _with_shared(access: Access, shared_dirs: Iterable[str]) -> Access:
    """Add the shared folders. Each is served too, unless it lies in or around a data directory."""
    roots, shared = list(access.roots), []
    for name, folder in map(config.name_and_path, shared_dirs):
        [path] = access_to([folder]).roots
        shared.append((name.encode() or path, path))
        pairs = ({os.path.realpath(path), os.path.realpath(root)} for root in access.roots)
        if not any(os.path.commonpath(list(pair)) in pair for pair in pairs):
            roots.append(path)
    return Access(tuple(roots), shared=tuple(shared))
