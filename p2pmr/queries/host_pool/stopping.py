"""`pool down` on hosts: stops peers, and removes what pools have left in the home."""

import asyncio
import contextlib
import os
import shutil
from collections.abc import Sequence

from p2pmr.errors import Error
from p2pmr.process.dialogue import dialogue
from p2pmr.queries.host_pool import reaching, record, tunnel
from p2pmr.queries.host_pool.messages import Stop, Stopped
from p2pmr.queries.host_pool.record import Host, Record
from p2pmr.queries.host_pool.session import STRAY_PEER, on_each, session
from p2pmr.queries.net import seed_calls
from p2pmr.queries.trust import credentials


async def down(pool: Record, hosts: Sequence[Host], seconds: float, force: bool) -> dict[str, str]:
    """Stop the peers of these hosts. Return why each failed; those stay on record, unless `force`."""
    addresses = {host.name: host.address for host in hosts}

    async def stop(host: Host) -> None:
        async with session(pool.id, host, seconds) as talk:
            if await talk.has_stray_peer(addresses[host.name]):
                host.address = addresses[host.name]
                raise Error(STRAY_PEER)
            await talk.ask(Stop(), Stopped, more_seconds=15)
        del pool.hosts[host.name]

    for host in hosts:
        host.address = ""
    failures = await on_each(hosts, stop)
    tunnel.close(pool)
    if force:
        pool.hosts = {name: host for name, host in pool.hosts.items() if name not in failures}
    if pool.members:
        gone = [host.name for host in hosts if host.name not in pool.hosts]
        failures |= await _forget(pool, gone)
    return failures


async def _forget(pool: Record, names: list[str]) -> dict[str, str]:
    """Have the rest of the pool no longer expect these peers."""
    try:
        entry, _ = await reaching.statuses(pool)
        if known := (await reaching.await_statuses(entry, names, alive=False)).keys() & names:
            await seed_calls.forget(entry, credentials.load("client"), known)
    except Error as error:
        return dict.fromkeys(names, f"the pool still expects it, until `p2pmr forget`: {error}")
    return {}


async def remove_ended_allocations() -> None:
    """Remove the records, keys and logs of the pools whose Slurm jobs have ended."""
    template = record.path_for("0").name.removesuffix("0.json")
    stored = {path.stem.removeprefix(template) for path in record.folder().glob(f"{template}*.json")}
    if not (others := {job for job in stored if job.isdigit()} - {record.this_allocation()}):
        return
    with contextlib.suppress(OSError, Error, TimeoutError):
        # Without the variables of squeue that would hide some jobs.
        squeue = ["env", *(f"-u{name}" for name in os.environ if name.startswith("SQUEUE_")), "squeue"]
        async with asyncio.timeout(10), dialogue([*squeue, "--me", "--all", "-h", "-o%A"]) as talk:
            running = set((await talk.reader.read()).decode().split())
        for job in others - running if record.this_allocation() in running else ():
            if ended := record.load(job):
                shutil.rmtree(record.folder() / ended.id, ignore_errors=True)
            for suffix in (".lock", ".json"):
                record.path_for(job).with_suffix(suffix).unlink(missing_ok=True)
