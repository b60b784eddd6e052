"""The pool of `p2pmr pool up`, which stays until it is taken down."""

import contextlib
import fcntl
import re
import time
from pathlib import Path

import msgspec
import psutil

from p2pmr.common import home
from p2pmr.errors import BadInput
from p2pmr.queries.local_pool import local
from p2pmr.queries.local_pool.messages import Plan, PoolPeer

FORMAT = 1
_LAUNCHER = re.compile(r"p2pmr\.[\w.]*launcher")


class Record(msgspec.Struct, frozen=True):
    launcher: int
    started: float
    """Seconds after boot. It tells the launcher from a later process with the same id."""
    peers: tuple[PoolPeer, ...]


def up(plan: Plan) -> Record:
    folder = home.make_private(home.folder())
    with open(folder / "pool.lock", "wb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if current():
            raise BadInput("a local pool is up already; `p2pmr pool down` ends it")
        with open(folder / "pool.log", "wb") as log:
            launcher, peers = local.launch(plan, log)
        try:
            record = Record(launcher.pid, _started(psutil.Process(launcher.pid)), tuple(peers))
            home.write_record(_record_path(), FORMAT, msgspec.to_builtins(record))
        except BaseException:
            launcher.end()
            raise
    return record


def current() -> Record | None:
    """Return the pool's record, if the pool is running."""
    stored = home.read_record(_record_path(), FORMAT)
    try:
        record = None if stored is None else msgspec.convert(stored, Record)
    except msgspec.ValidationError:
        raise BadInput(f"{_record_path()} is damaged; remove it") from None
    return record if record and _launcher_of(record) else None


def down() -> Record | None:
    """End the pool, and return its record if it was running."""
    record = current()
    if record and (launcher := _launcher_of(record)):
        deadline = time.monotonic() + local.END_SECONDS
        with contextlib.suppress(psutil.NoSuchProcess):
            launcher.terminate()
            while _launcher_of(record):
                time.sleep(0.01)
                if time.monotonic() > deadline:
                    launcher.kill()
    _record_path().unlink(missing_ok=True)
    return record


def running_pids(record: Record) -> set[int]:
    launcher = _launcher_of(record)
    children = {child.pid for child in launcher.children()} if launcher else set()
    return children.intersection(peer.pid for peer in record.peers)


def _record_path() -> Path:
    return home.folder() / "pool.json"


def _launcher_of(record: Record) -> psutil.Process | None:
    """Return the launcher if it still runs, whichever release started it."""
    with contextlib.suppress(psutil.Error):
        process = psutil.Process(record.launcher)
        # After a reboot, another program may have both its id and its start time.
        if abs(_started(process) - record.started) < 2 and any(map(_LAUNCHER.fullmatch, process.cmdline())):
            return process
    return None


def _started(process: psutil.Process) -> float:
    return process.create_time() - psutil.boot_time()
