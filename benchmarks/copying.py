"""`copy` to 16 hosts on links of 50 Mbit/s, beside `clush --copy` over sshd; its memory, and `fetch`.

python benchmarks/copying.py [MB on the links] [MB for the memory]

The hosts are network namespaces on one bridge, so this needs root, iproute2 and OpenSSH.
"""

import contextlib
import filecmp
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import psutil
from fleet import Fleet, wait_until
from harness import (
    FLOOR,
    P2PMR,
    fair_environment,
    helpers_of,
    interleaved,
    print_comparisons,
    print_table,
    time_command,
)
from wan import ip

import p2pmr

HOSTS = 16
SMALL_FILES = 10_000
LINK = "tbf rate 50mbit burst 128kb latency 50ms"
"""A smaller burst has the kernel cut up each large packet, for all the hosts on the same few cores."""
SSHD = """
mount -t tmpfs tmpfs /run && mkdir /run/sshd && mount --bind "$1" "$2" && exec /usr/sbin/sshd -D -e -f "$3"
"""
RECEIVER = """
import socket
server = socket.create_server(("", 9000))
print(flush=True)
connection, _ = server.accept()
while connection.recv(1 << 20):
    pass
"""
SENDER = """
import socket, sys, time
start = time.perf_counter()
connection = socket.create_connection((sys.argv[1], 9000))
connection.sendfile(open(sys.argv[2], "rb"))
connection.shutdown(socket.SHUT_WR)
connection.recv(1)
print(time.perf_counter() - start)
"""


def address(number: int) -> str:
    return f"10.79.0.{number + 1}"


@contextlib.contextmanager
def hosts_on_a_switch(count: int) -> Iterator[list[list[str]]]:
    """Gives the command prefix of each host. Each link is limited in both directions."""
    switch, *names = (f"copy{os.getpid()}-{name}" for name in ("switch", *range(count)))
    with contextlib.ExitStack() as stack:
        for name in (switch, *names):
            ip(f"netns add {name}")
            stack.callback(ip, f"netns del {name}")
        ip(f"-n {switch} link add name switch up type bridge")
        for number, name in enumerate(names):
            ip(f"-n {switch} link add port{number} type veth peer name eth0 netns {name}")
            ip(f"-n {switch} link set port{number} master switch up")
            ip(f"-n {name} addr add {address(number)}/24 dev eth0")
            ip(f"-n {name} link set eth0 up")
            ip(f"-n {name} link set lo up")
            ip(f"netns exec {switch} tc qdisc add dev port{number} root {LINK}")
            ip(f"netns exec {name} tc qdisc add dev eth0 root {LINK}")
        yield [["ip", "netns", "exec", name] for name in names]


def random_file(path: Path, megabytes: int) -> Path:
    with path.open("wb") as file:
        file.writelines(os.urandom(1_000_000) for _ in range(megabytes))
    return path


def require_copies(source: Path, folder: Path, count: int) -> None:
    copies = list(folder.glob(f"*/{source.name}"))
    assert len(copies) == count and all(filecmp.cmp(source, copy, shallow=False) for copy in copies)


def time_plain(caller: list[str], host: list[str], source: Path) -> float:
    with subprocess.Popen([*host, sys.executable, "-c", RECEIVER], stdout=subprocess.PIPE) as receiver:
        receiver.stdout.readline()
        return float(subprocess.check_output([*caller, sys.executable, "-c", SENDER, address(1), source]))


def time_copy(command: list[str | Path], source: Path, folder: Path) -> float:
    """Checks every host's copy and removes it, so that the next run sends the whole file again."""
    seconds = time_command(command, source.parent / "output", runs=1)
    require_copies(source, folder, HOSTS)
    for copy in folder.glob(f"*/{source.name}"):
        copy.unlink()
    return seconds


@contextlib.contextmanager
def by_p2pmr(caller: list[str], hosts: list[list[str]], source: Path) -> Iterator[Callable[[], float]]:
    scratch, entry = source.parent, f"{address(1)}:7470"
    with Fleet(scratch) as fleet:
        for number, host in enumerate(hosts, 1):
            listen = f"{address(number)}:7470"
            fleet.start(f"h{number}", "--listen", listen, "--join", entry, "--allow-exec", prefix=host)
        members = [*caller, *P2PMR, "members", "--peer", entry]
        wait_until(lambda: all(map(fleet.is_ready, fleet.processes)))
        wait_until(lambda: subprocess.check_output(members).count(b"alive") == len(hosts))
        command = [*caller, *P2PMR, "copy", "--peer", entry, source, f"{scratch}/ours/{{peer}}/"]
        yield partial(time_copy, command, source, scratch / "ours")


@contextlib.contextmanager
def by_clush(caller: list[str], hosts: list[list[str]], source: Path) -> Iterator[Callable[[], float]]:
    scratch = source.parent
    key, dest, server, client = (scratch / name for name in ("key", "dest", "sshd_config", "ssh_config"))
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    server.write_text(
        f"HostKey {key}\nAuthorizedKeysFile {key}.pub\nStrictModes no\nPidFile none\n"
        "Subsystem sftp internal-sftp\n"
    )
    client.write_text(f"IdentityFile {key}\nUserKnownHostsFile {scratch}/known_hosts\n")
    (scratch / "known_hosts").write_text(f"* {key.with_suffix('.pub').read_text()}")
    dest.mkdir()
    with contextlib.ExitStack() as stack:
        for number, host in enumerate(hosts, 1):
            (own := scratch / "theirs" / str(number)).mkdir(parents=True)
            command = [*host, "sh", "-c", SSHD, "sh", own, dest, server]
            sshd = stack.enter_context(subprocess.Popen(command, stderr=subprocess.PIPE))
            stack.callback(sshd.terminate)
            assert b"listening" in (said := sshd.stderr.readline()), said
        clush = [Path(sys.executable).with_name("clush"), "-S", "-o", f"-F {client}"]
        targets = ",".join(address(number + 1) for number in range(len(hosts)))
        command = [*caller, *clush, "-w", targets, "--copy", source, "--dest", dest]
        yield partial(time_copy, command, source, scratch / "theirs")


def peaks_during(verb: str, source: Path, pool: p2pmr.LocalPool) -> dict[str, int]:
    """Copies or fetches the file, and returns the highest resident size in MiB of each kind of process."""

    def peak(pid: int) -> int:
        with contextlib.suppress(OSError, IndexError):
            return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) >> 10
        return 0

    folder = source.parent / "local"
    command = [
        *P2PMR,
        verb,
        "--peer",
        pool.addresses[0],
        source.name,
        f"{folder}/{{peer}}/" if verb == "copy" else folder,
    ]
    caller, of_caller = (
        psutil.Popen(command, cwd=source.parent, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL),
        0,
    )
    while caller.poll() is None:
        of_caller = max(of_caller, peak(caller.pid))
        time.sleep(0.01)
    assert caller.returncode == 0
    require_copies(source, folder, len(pool.peers))
    shutil.rmtree(folder)
    return {
        "the command": of_caller,
        "a peer": max(peak(peer.pid) for peer in pool.peers),
        "a task's process": max(peak(each.pid) for each in helpers_of(pool)),
    }


def time_small_files(scratch: Path) -> tuple[str, float, str, float]:
    """Fetches many small files from one peer, beside the fastest way to move them between two processes."""
    for number in range(SMALL_FILES):
        (folder := scratch / "small" / str(number // 100)).mkdir(parents=True, exist_ok=True)
        (folder / str(number)).write_bytes(os.urandom(2000))

    def seconds(command: list[str | Path], copy: Path) -> float:
        took = time_command(command, scratch / "output", runs=1)
        subprocess.run(["diff", "-r", small, copy], check=True)
        shutil.rmtree(fetched)
        return took

    small, fetched = scratch / "small", scratch / "fetched"
    with p2pmr.LocalPool(1) as pool:
        fetch = [*P2PMR, "fetch", "--peer", pool.addresses[0], small, fetched]
        tar = ["sh", "-c", f"cd {scratch} && mkdir fetched && tar c small | tar x -C fetched"]
        ours, theirs = interleaved(
            {
                "fetch": partial(seconds, fetch, Path(f"{fetched}/p0{small}")),
                "tar": partial(seconds, tar, fetched / "small"),
            }
        ).values()
    return f"`fetch` of {SMALL_FILES:,} files of 2 kB", ours, "`tar` into `tar`, with no network", theirs


def main(megabytes: int = 10, large_megabytes: int = 1000) -> None:
    with fair_environment() as scratch:
        source = random_file(scratch / "file", megabytes)
        with (
            hosts_on_a_switch(1 + HOSTS) as (caller, *hosts),
            by_p2pmr(caller, hosts, source) as copy,
            by_clush(caller, hosts, source) as clush,
        ):
            tcp = partial(time_plain, caller, hosts[0], source)
            ours, theirs, plain = interleaved({"copy": copy, "clush": clush, "tcp": tcp}).values()
        files = random_file(scratch / "empty", 0), random_file(scratch / "large", large_megabytes)
        peaks = []
        for verb, count in (("copy", 3), ("fetch", 2)):
            with p2pmr.LocalPool(count) as pool:
                before, after = (peaks_during(verb, file, pool) for file in files)
            peaks += [
                [f"`{verb}`, {count} peers: {kind}", low, after[kind], after[kind] - low]
                for kind, low in before.items()
            ]
        small = time_small_files(scratch)
    work = f"`copy` of {megabytes} MB to {HOSTS} hosts"
    print_comparisons(
        [(work, ours, "`clush --copy`", theirs), (work, ours, f"{FLOOR}, one TCP transfer", plain), small]
    )
    print()
    print_table(
        [
            f"A file of {large_megabytes} MB",
            "Peak for an empty file, MiB",
            "Peak, MiB",
            "Growth, MiB",
        ],
        peaks,
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
