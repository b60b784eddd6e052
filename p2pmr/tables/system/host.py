"""The tables `peers`, `processes`, `ports` and `disks`."""

import os
import socket
import stat
from collections.abc import Collection, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import psutil
import pyarrow as pa

from p2pmr.common import VERSION
from p2pmr.files.reader import Reader
from p2pmr.process import resources
from p2pmr.tables.formats import TIMESTAMP
from p2pmr.tables.system import machine
from p2pmr.tables.system.table import DUPLICATE, Peer, Row, SystemTable, namespace

TEXT, INTEGER, NUMBER, FLAG = pa.string(), pa.int64(), pa.float64(), pa.bool_()

# Past what Linux keeps of a name, psutil takes the rest from the command line.
_NAME_LENGTH = 15 if psutil.LINUX else None
_OF_THE_PEER = {"name", "address", "tags", "version", "python"}


class Peers(SystemTable):
    schema = pa.schema(
        {"name": TEXT, "address": TEXT, "tags": pa.map_(TEXT, TEXT), "version": TEXT, "hostname": TEXT}
        | {name: INTEGER if name in ("cpus", *machine.SIZES) else NUMBER for name in machine.NUMBERS}
        | dict.fromkeys(machine.TEXTS, TEXT)
        | {DUPLICATE: FLAG}
    )

    def views(self) -> list[str]:
        return [f"{machine.identity()} quota {resources.container()}"]

    def is_by_peer(self, peer: Peer, names: Collection[str]) -> bool:
        is_of_machines = self.may_be_added_up(names) and _OF_THE_PEER.isdisjoint(names)
        return peer.is_column or not is_of_machines

    def may_be_added_up(self, names: Collection[str]) -> bool:
        return not set(names).isdisjoint(machine.NUMBERS)

    def rows(self, reader: Reader, peer: Peer, names: Collection[str]) -> Iterator[Row]:
        own = {
            "name": peer.name,
            "address": peer.address,
            "tags": peer.tags,
            "hostname": socket.gethostname(),
        }
        yield own | {"version": VERSION} | machine.measure("/")


class Processes(SystemTable):
    """It has no command line and no environment, since those hold secrets and a reader may run SQL."""

    schema = pa.schema(
        {"pid": INTEGER, "ppid": INTEGER, "name": TEXT, "user": TEXT, "state": TEXT, "started": TIMESTAMP}
        | {"cpu_seconds": NUMBER, "memory": INTEGER, "virtual_memory": INTEGER, "threads": INTEGER}
        | {DUPLICATE: FLAG}
    )

    def views(self) -> list[str]:
        return [namespace("pid")]

    def rows(self, reader: Reader, peer: Peer, names: Collection[str]) -> Iterator[Row]:
        if _process(1) is None:
            reader.unreadable.append(
                "this peer may not see other users' processes, so only its own are listed; "
                "under systemd, set ProtectProc=default"
            )
        rows = [row for pid in psutil.pids() if (row := _process(pid))]
        if hidden := sum(row["memory"] is None and row["state"] != psutil.STATUS_ZOMBIE for row in rows):
            reader.notes.append(f"This peer may not measure {hidden:,} processes, whose figures are NULL.")
        yield from rows


def _process(pid: int) -> Row | None:
    """Return a process's row, or None if it has ended or is hidden."""
    wanted = ["ppid", "name", "username", "status", "create_time", "cpu_times", "memory_info", "num_threads"]
    try:
        found = psutil.Process(pid).as_dict(wanted)
    except psutil.Error:
        return None
    if found["status"] is None:
        return None
    times, memory, started = found["cpu_times"], found["memory_info"], found["create_time"]
    return {
        "pid": pid,
        "ppid": found["ppid"],
        "name": found["name"] and found["name"][:_NAME_LENGTH],
        "user": found["username"],
        "state": found["status"],
        "started": started and datetime.fromtimestamp(started, UTC),
        "cpu_seconds": times and round(times.user + times.system, 2),
        "memory": memory and memory.rss,
        "virtual_memory": memory and memory.vms,
        "threads": found["num_threads"],
    }


class Ports(SystemTable):
    """The TCP sockets that listen, and the UDP sockets that take packets from anyone."""

    schema = pa.schema(
        {"protocol": TEXT, "address": TEXT, "port": INTEGER, "pid": INTEGER, "process": TEXT, "user": TEXT}
        | {DUPLICATE: FLAG}
    )

    def views(self) -> list[str]:
        return [namespace("net")]

    def rows(self, reader: Reader, peer: Peer, names: Collection[str]) -> Iterator[Row]:
        try:
            sockets = psutil.net_connections("inet")
        except (psutil.AccessDenied, OSError):
            reader.unreadable.append("this peer may not list the host's sockets")
            return
        owners: dict[tuple[str, str, int], set[int | None]] = {}
        for each in sockets:
            is_udp = each.type == socket.SOCK_DGRAM
            if each.laddr and (not each.raddr if is_udp else each.status == psutil.CONN_LISTEN):
                # An IPv6 socket that is bound to an IPv4 address shows it as ::ffff:127.0.0.1.
                address = each.laddr.ip.removeprefix("::ffff:") if "." in each.laddr.ip else each.laddr.ip
                key = ("udp" if is_udp else "tcp", address, each.laddr.port)
                owners.setdefault(key, set()).add(each.pid)
        unknown = 0
        for (protocol, address, port), pids in sorted(owners.items()):
            pid = min(filter(None, pids), default=None)
            owner = (_process(pid) if pid else None) or {}
            unknown += not owner
            row = {"protocol": protocol, "address": address, "port": port, "pid": pid}
            yield row | {"process": owner.get("name"), "user": owner.get("user")}
        if unknown and {"pid", "process", "user"} & set(names):
            reader.notes.append(
                "Where this peer may not see who holds a port, pid, process and user are NULL."
            )


class Disks(SystemTable):
    """The mounts that store files. A second mount of one disk is a duplicate too."""

    schema = pa.schema(
        {"mount": TEXT, "device": TEXT, "type": TEXT, "size": INTEGER, "used": INTEGER, "free": INTEGER}
        | {"used_percent": NUMBER, "inodes": INTEGER, "inodes_free": INTEGER}
        | {DUPLICATE: FLAG}
    )

    def views(self) -> list[str]:
        return [each for view, mount, _ in _mounts() for each in (view, _at(view, mount))]

    def rows(self, reader: Reader, peer: Peer, names: Collection[str]) -> Iterator[Row]:
        seen = set()
        for view, mount, status in _mounts():
            row = {"mount": mount.mountpoint, "device": mount.device, "type": mount.fstype}
            if "mount" in names and DUPLICATE not in names:  # each mount is asked for
                view = _at(view, mount)
            if view in seen and DUPLICATE not in names:
                continue
            row[DUPLICATE] = view in seen or peer.is_duplicate(view)
            seen.add(view)
            if status is None:
                reader.notes.append(f"This peer cannot measure {mount.mountpoint}, whose sizes are NULL.")
            yield row | (_sizes(status) if status else {})


def _at(view: str, mount: Any) -> str:
    """Return the view of one mount of a disk."""
    return f"{view} at {mount.mountpoint!a}"


def _mounts() -> Iterator[tuple[str, Any, os.statvfs_result | None]]:
    """Yield each mount's view, its entry and its sizes, if this peer may have those."""
    # The last mount at a place covers the others. To measure an automounter's would mount it.
    for path, mount in sorted({each.mountpoint: each for each in psutil.disk_partitions(True)}.items()):
        if mount.fstype == "autofs":
            continue
        status, device = None, path
        with suppress(OSError):
            if not stat.S_IMODE((top := os.stat(path)).st_mode):  # systemd hides a path under such a mount
                continue
            status, device = os.statvfs(path), str(top.st_dev)
        if status is None or status.f_blocks:
            view = mount.device if machine.is_remote(mount.device) else f"{machine.identity()} disk {device}"
            yield ascii(view), mount, status


def _sizes(status: os.statvfs_result) -> Row:
    """Return the figures as `df` has them: what is kept for root is neither used nor free."""
    used, free = (status.f_blocks - status.f_bfree) * status.f_frsize, status.f_bavail * status.f_frsize
    counts = {"size": status.f_blocks * status.f_frsize, "used": used, "free": free}
    counts |= {"inodes": status.f_files, "inodes_free": status.f_favail}
    known = {name: count for name, count in counts.items() if 0 <= count < 1 << 63}  # some say "no limit" so
    return known | {"used_percent": round(100 * used / (used + free or 1), 1)}
