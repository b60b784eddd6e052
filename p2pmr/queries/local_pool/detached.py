"""The pool of `p2pmr pool up N`, which stays until it is taken down."""

from pathlib import Path

import msgspec
import psutil

from p2pmr.common import home
from p2pmr.errors import BadInput
from p2pmr.process.daemons import Daemon
from p2pmr.queries.local_pool import local
from p2pmr.queries.local_pool.messages import Plan, PoolPeer

FORMAT = 1
_LAUNCHER = r"p2pmr\.[\w.]*launcher"
"""A word in the launcher's command line, whichever release started it."""


class Record(msgspec.Struct, frozen=True):
    launcher: int
    started: float
    peers: tuple[PoolPeer, ...]
    host: str = ""

    @property
    def daemon(self) -> Daemon:
        return Daemon(self.launcher, self.started)


def up(plan: Plan) -> Record:
    folder = home.make_private(home.folder())
    with open(folder / "pool.lock", "wb") as lock:
        home.try_lock(lock, wait=True)
        if current():
            raise BadInput("a local pool is up already; `p2pmr pool down` ends it")
        path = folder / "pool.json"
        if not _is_this_hosts(_records().get(path)):
            path = folder / f"pool-{home.this_host()}.json"
        with open(path.with_suffix(".log"), "wb") as log:
            launcher, peers = local.launch(plan, log)
        try:
            record = Record(*Daemon.of(launcher.pid), tuple(peers), home.this_host())
            home.write_record(path, FORMAT, msgspec.to_builtins(record))
        except BaseException:
            launcher.end()
            raise
    return record


def current() -> Record | None:
    """Return the record of the pool that runs on this host, whatever the host is called by now."""
    return next(filter(_launcher_of, _records().values()), None)


def down() -> Record | None:
    """End the pool, and return its record if it was running."""
    if running := current():
        running.daemon.end(_LAUNCHER, local.END_SECONDS)
    for path, record in _records().items():
        if record == running or _is_this_hosts(record):
            path.unlink(missing_ok=True)
    return running


def running_pids(record: Record) -> set[int]:
    launcher = _launcher_of(record)
    children = {child.pid for child in launcher.children()} if launcher else set()
    return children.intersection(peer.pid for peer in record.peers)


def _records() -> dict[Path, Record]:
    """Return the records of all the hosts that share this home. The first of them has `pool.json`."""
    records = {}
    for path in [home.folder() / "pool.json", *home.folder().glob("pool-*.json")]:
        try:
            if (stored := home.read_record(path, FORMAT)) is not None:
                records[path] = msgspec.convert(stored, Record)
        except msgspec.ValidationError:
            raise BadInput(f"{path} is damaged; remove it") from None
    return records


def _is_this_hosts(record: Record | None) -> bool:
    return record is None or record.host in ("", home.this_host())


def _launcher_of(record: Record) -> psutil.Process | None:
    return record.daemon.find(_LAUNCHER)
