"""Hosts made of namespaces, and Ray and Dask clusters on them. Nothing there reaches a real network."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from support import Namespaces, need, wait_until

OWN_ADDRESS = "10.77.255.1"
"""On each host's loopback device, since Ray makes no cluster on 127.0.0.1."""
RAY, DASK = f"{OWN_ADDRESS}:6379", "tcp://127.0.0.1:8786"
RAY_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": "for-tests-only",
}


def with_own(folder, *, standing_in):
    """A prefix for commands that see `standing_in` where others see `folder`."""
    need("unshare")
    if os.geteuid():
        pytest.skip("making namespaces needs root")
    for path in (folder, standing_in):
        path.mkdir(parents=True, exist_ok=True)
    script = 'mount --bind "$1" "$2" && shift 2 && exec "$@"'
    return ("unshare", "--mount", "sh", "-c", script, "sh", str(standing_in), str(folder))


class Host(Namespaces):
    """One network namespace. All that runs in it ends with it."""

    def __enter__(self):
        self.prefix, self._processes = self.add(os.urandom(3).hex()), []
        self.callback(self.kill)
        self.run(self.prefix, f"ip addr add {OWN_ADDRESS}/32 dev lo")
        return self

    def spawn(self, *command, until="", **options):
        """Returns once the command has printed `until`."""
        log = Path(self.enter_context(tempfile.NamedTemporaryFile()).name)  # noqa: SIM115
        with log.open("wb") as file:
            process = subprocess.Popen(
                [*self.prefix, *map(str, command)], stdout=file, stderr=file, **options
            )
        self._processes.append(process)
        wait_until(lambda: until in log.read_text() or process.poll() is not None, 90)
        assert until in log.read_text(), log.read_text()
        return process

    def pids(self):
        return list(map(int, subprocess.check_output(["ip", "netns", "pids", self.prefix[-1]]).split()))

    def kill(self):
        while pids := self.pids():
            for pid in pids:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        for process in self._processes:
            process.kill()
            process.wait()

    def serve_at(self, address, others):
        """Each of the others gets a cable to this host and a route to `address`, and none to its fellows."""
        self.run(self.prefix, f"ip addr add {address}/32 dev lo")
        for n, other in enumerate(others):
            self.connect(f"cable{n}", {self.prefix: f"10.77.{n}.1/24", other.prefix: f"10.77.{n}.2/24"})
            self.run(other.prefix, f"ip route add {address} via 10.77.{n}.1")


def ray_node(cpus, *, scratch=None):
    """The command, and what it says when ready. The head is the one with a `scratch` folder."""
    role = (
        ["--head", "--include-dashboard", "false", "--temp-dir", scratch] if scratch else ["--address", RAY]
    )
    command = [sys.executable, "-u", "-m", "ray.scripts.scripts", "start", "--block", *role]
    command += ["--node-ip-address", OWN_ADDRESS, "--num-cpus", cpus, "--disable-usage-stats"]
    return [*command, "--object-store-memory", 80_000_000], "will now block"


def dask_scheduler():
    command = [sys.executable, "-m", "distributed.cli.dask_scheduler", "--host", "127.0.0.1"]
    return [*command, "--no-dashboard", "--dashboard-address", "127.0.0.1:0"], "Scheduler at"


def dask_worker(threads):
    command = [sys.executable, "-m", "distributed.cli.dask_worker", DASK, "--host", "127.0.0.1"]
    return [*command, "--no-dashboard", "--nthreads", threads], "Registered to"
