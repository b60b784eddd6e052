"""What the caller's home stores about a host pool."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote

import msgspec
from msgspec import Struct

from p2pmr.common import addresses, home
from p2pmr.errors import BadInput

FORMAT = 1
Route = Literal["ssh address", "address", "tunnel"]


class Host(Struct):
    name: str
    destination: str
    """The host as ssh or Slurm knows it."""
    ssh: tuple[str, ...] = ()
    """The ssh command with its options. A node of a Slurm allocation has none."""
    python: str = ""
    """The interpreter that the user chose."""
    found_python: str = ""
    """The interpreter that ran the peer last."""
    wheel: str = ""
    """The digest of the wheel that was installed last."""
    port: int = 0
    """The port that the user chose."""
    options: dict[str, Any] = {}
    confined: bool = False
    address: str = ""
    """Where the other peers reach it. Without one it is no part of the pool, but may have a peer to stop."""
    ssh_address: str = ""

    def entry(self, route: Route) -> str:
        """Return where a caller reaches the peer."""
        if route == "ssh address" and self.ssh_address:
            return str(addresses.parse(self.address)._replace(host=self.ssh_address))
        return self.address


class Record(Struct):
    id: str
    allocation: str = ""
    """The id of the Slurm job that the pool ends with."""
    hosts: dict[str, Host] = {}
    network: str = ""
    route: Route = "ssh address"

    @property
    def members(self) -> list[Host]:
        return [host for host in self.hosts.values() if host.address]


def folder() -> Path:
    return home.folder() / "hosts"


def this_allocation() -> str:
    return os.environ.get("SLURM_JOB_ID", "")


def path_for(allocation: str) -> Path:
    """Return the file of an allocation's pool, or with "" of the ssh pool. Clusters may share a home."""
    name = f"slurm-{os.environ.get('SLURM_CLUSTER_NAME', '')}-{allocation}" if allocation else "ssh"
    return folder() / f"{quote(name, safe='')}.json"


def load(allocation: str) -> Record | None:
    stored = home.read_record(path := path_for(allocation), FORMAT)
    try:
        return None if stored is None else msgspec.convert(stored, Record)
    except msgspec.ValidationError:
        raise BadInput(f"{path} is damaged; restore or remove it") from None


def current() -> Record | None:
    """Return the pool of the allocation that this command runs in, or else the ssh pool."""
    return (load(allocation) if (allocation := this_allocation()) else None) or load("")


def save(record: Record) -> None:
    """Store the record. An allocation's stays when it is empty, so that no command there finds another."""
    if record.hosts or record.allocation:
        home.write_record(path_for(record.allocation), FORMAT, msgspec.to_builtins(record))
    else:
        path_for("").unlink(missing_ok=True)


@contextlib.contextmanager
def changing(allocation: str) -> Iterator[Record]:
    """Yield the record, or a new one, and store it however the block ends."""
    home.make_private(folder())
    with path_for(allocation).with_suffix(".lock").open("wb") as lock:
        if not home.try_lock(lock):
            raise BadInput("another `p2pmr pool up` or `pool down` is changing this pool")
        record = load(allocation) or Record(os.urandom(4).hex(), allocation)
        try:
            yield record
        finally:
            save(record)
