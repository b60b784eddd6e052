"""The messages between the owner of a local pool and its launcher."""

from msgspec import Struct

MAX_PEERS = 1000


class Plan(Struct, frozen=True):
    size: int
    tasks: tuple[bytes, ...]
    data_dirs: tuple[bytes, ...]


class PoolPeer(Struct, frozen=True):
    name: str
    address: str
    pid: int


class Launched(Struct, frozen=True):
    peers: tuple[PoolPeer, ...] = ()
    error: str = ""
