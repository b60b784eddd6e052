"""Reaches a pool through ssh, for a caller that cannot dial its peers, as behind a jump host."""

import asyncio
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec

from p2pmr.common import home
from p2pmr.errors import Unreachable
from p2pmr.process.daemons import Daemon
from p2pmr.process.dialogue import dialogue
from p2pmr.queries.host_pool import launchers, record
from p2pmr.queries.host_pool.record import Host, Record

FORMAT = 1
PEERS = 3
"""How many peers one tunnel leads to, and how many hosts are tried as its other end."""
OPEN_SECONDS = 20.0
_ENDS_WHEN_BROKEN = "-oServerAliveInterval=5"


class _Stored(msgspec.Struct):
    daemon: Daemon
    entries: list[str]


def entries(pool: Record) -> list[str]:
    """Return the addresses on loopback that lead to the pool, after opening a tunnel if none is open."""
    with _path(pool).with_suffix(".lock").open("wb") as lock:
        home.try_lock(lock, wait=True)
        if (stored := _load(pool)) and stored.daemon.find(_ENDS_WHEN_BROKEN):
            return stored.entries
        with ThreadPoolExecutor(1) as thread:  # the caller's own thread may have a running loop
            stored = thread.submit(lambda: asyncio.run(_open(pool.members))).result()
        home.write_record(_path(pool), FORMAT, msgspec.to_builtins(stored))
        return stored.entries


def close(pool: Record) -> None:
    if stored := _load(pool):
        stored.daemon.end(_ENDS_WHEN_BROKEN, 2)
    for path in (_path(pool), _path(pool).with_suffix(".lock")):
        path.unlink(missing_ok=True)


async def _open(members: list[Host]) -> _Stored:
    failures = []
    for place, host in enumerate(members[:PEERS]):
        ports = {_free_port(): each.address for each in members[place : place + PEERS]}
        forwards = [f"-L127.0.0.1:{port}:{address}" for port, address in ports.items()]
        options = ["-N", "-oControlPath=none", _ENDS_WHEN_BROKEN, *forwards]
        async with dialogue(launchers.ssh_to(host, *options)) as talk:
            deadline = asyncio.get_running_loop().time() + OPEN_SECONDS
            while (status := await talk.exit_status(0.01)) is None:
                if _is_bound([*ports][-1]):
                    talk.let_go()
                    return _Stored(Daemon.of(talk.process.pid), [f"127.0.0.1:{port}" for port in ports])
                if asyncio.get_running_loop().time() > deadline:
                    break
            why = "no answer" if status is None else launchers.why_ended(host, talk.complaints(), status)
            failures.append(f"{host.name}: {why}")
    raise Unreachable(f"cannot open an ssh tunnel to the pool: {'; '.join(failures)}")


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


def _is_bound(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _load(pool: Record) -> _Stored | None:
    stored = home.read_record(_path(pool), FORMAT)
    return msgspec.convert(stored, _Stored) if stored else None


def _path(pool: Record) -> Path:
    return record.folder() / f"tunnel-{pool.id}-{home.this_host()}.json"
