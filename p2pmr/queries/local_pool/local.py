"""`p2pmr.LocalPool`: a pool that lasts as long as its `with` block, or its program."""

import contextlib
import os
from collections.abc import Iterable
from typing import IO, Self

import msgspec
from msgspec.structs import replace

from p2pmr.common.addresses import PathLike, several
from p2pmr.errors import BadInput
from p2pmr.process.children import Child
from p2pmr.queries.local_pool.messages import MAX_PEERS, Launched, Plan, PoolPeer
from p2pmr.queries.trust import credentials

END_SECONDS = 10.0

Paths = PathLike | Iterable[PathLike]


class LocalPool:
    """A pool of `size` peers on this machine, named p0, p1 and so on.

    With no `data_dirs`, they read any file that a caller names.
    """

    def __init__(self, size: int, *, tasks: Paths = (), data_dirs: Paths = ()) -> None:
        self._plan = plan_for(size, tasks, data_dirs)
        self._launcher: Child | None = None
        self.peers: list[PoolPeer] = []

    @property
    def addresses(self) -> list[str]:
        return [peer.address for peer in self.peers]

    def __enter__(self) -> Self:
        if self._launcher:
            raise BadInput("this pool is running already")
        self._launcher, peers = launch(self._plan)
        self.peers = [replace(peer, address=credentials.LocalAddress(peer.address)) for peer in peers]
        return self

    def __exit__(self, *_: object) -> None:
        launcher, self._launcher = self._launcher, None
        if launcher:
            launcher.end(END_SECONDS)


def plan_for(size: int, tasks: Paths, data_dirs: Paths) -> Plan:
    """Return the plan of a pool. Raises BadInput if its size is not allowed."""
    if not (isinstance(size, int) and 1 <= size <= MAX_PEERS):
        raise BadInput(f"a local pool has from 1 to {MAX_PEERS} peers, not {size!r}")
    return Plan(size, tuple(map(os.fsencode, several(tasks))), tuple(map(os.fsencode, several(data_dirs))))


def launch(plan: Plan, log: IO[bytes] | None = None) -> tuple[Child, list[PoolPeer]]:
    """Start a launcher and wait for its peers. With a `log`, they outlive this process."""
    launcher = Child("p2pmr.queries.local_pool.launcher", session=True, log=log)
    try:
        with contextlib.closing(launcher.channel) as channel:
            credentials.load("peer")
            channel.send(msgspec.msgpack.encode(plan))
            launched = msgspec.msgpack.decode(channel.receive(), type=Launched)
        if launched.error:
            raise BadInput(launched.error)
    except (EOFError, ConnectionError):
        raise BadInput(f"the local pool's launcher {launcher.end()}") from None
    except BaseException:
        launcher.end()
        raise
    return launcher, list(launched.peers)
