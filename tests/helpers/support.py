"""Real processes for the tests."""

import contextlib
import functools
import importlib.util
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest

from p2pmr.common import PACKAGE_FOLDER

ROOT = Path(__file__).parents[2]
TASKS = Path(__file__).parent / "sample_tasks.py"
P2PMR = [sys.executable, "-m", "p2pmr"]
THOROUGH = bool(os.environ.get("P2PMR_TESTS_THOROUGH"))
thorough = pytest.mark.skipif(not THOROUGH, reason="set P2PMR_TESTS_THOROUGH")


def wait_until(condition, seconds=40):
    deadline = time.monotonic() + seconds
    while not (outcome := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return outcome


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def need(tool):
    if not shutil.which(tool):
        (pytest.fail if os.environ.get("P2PMR_TESTS_NEED_TOOLS") else pytest.skip)(f"{tool} is not installed")


def need_module(name):
    if not importlib.util.find_spec(name):
        (pytest.fail if os.environ.get("P2PMR_TESTS_NEED_TOOLS") else pytest.skip)(f"{name} is not installed")


def cli(*words, status=0, prefix=(), **options):
    """Runs the command and checks its exit status, unless that is None."""
    command = [*prefix, *P2PMR, *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
    assert status in (None, done.returncode), done.stderr
    assert PACKAGE_FOLDER not in done.stderr, "a traceback of ours"
    return done


def cli_json(*words, **options):
    return json.loads(cli(*words, "--json", **options).stdout)


def one_line_error(*words, status=2, **options):
    done = cli(*words, status=status, **options)
    assert done.stdout == ""
    (line,) = done.stderr.splitlines()
    return line


def statuses(client):
    return {member.name: member.status for member in client.members()}


def relay_of(client, entry="p0"):
    """A child of the entry peer that has children of its own."""
    tree = client.run("count", trace=True).tree
    return next(
        edge.child for edge in tree if edge.parent == entry and any(e.parent == edge.child for e in tree)
    )


def started(folder):
    """The peers on which the `hold` task has started, each with the ids of the processes that ran it."""
    return {path.name: path.read_text().split() for path in folder.glob("*") if path.read_text()}


@dataclass
class FleetPeer:
    process: subprocess.Popen
    log: Path
    address: str = ""

    def said(self, pattern):
        return re.search(pattern, self.log.read_text())


class Namespaces(contextlib.ExitStack):
    """Hosts on this machine. Each is given as the words that run a command on it."""

    def add(self, name):
        need("ip")
        name = f"p2pmr-test-{os.getpid()}-{name}"
        if subprocess.run(["ip", "netns", "add", name], capture_output=True).returncode:
            pytest.skip("making network namespaces needs root")
        self.callback(subprocess.run, ["ip", "netns", "del", name])
        self.run(host := ("ip", "netns", "exec", name), "ip link set lo up")
        return host

    def connect(self, cable, addresses):
        one, other = addresses
        self.run(one, f"ip link add {cable} type veth peer name {cable} netns {other[-1]}")
        for host, address in addresses.items():
            self.run(host, f"ip addr add {address} dev {cable}", f"ip link set {cable} up")

    def run(self, host, *lines):
        for line in lines:
            subprocess.run([*host, *shlex.split(line)], check=True)


@functools.cache
def _task_cache():
    with tempfile.TemporaryDirectory() as home:
        script = "from p2pmr.queries.execution import catalog; catalog.discover(())"
        subprocess.run([sys.executable, "-c", script], env=os.environ | {"P2PMR_HOME": home}, check=True)
        return Path(home, "tasks.cache").read_bytes()


def own_home(folder):
    """The variables for a peer with this home. It gets the cache of tasks, which halves the peer's start."""
    if not folder.exists():
        folder.mkdir(0o700)
        (folder / "tasks.cache").write_bytes(_task_cache())
        (folder / "tasks.cache").chmod(0o600)
    return {"P2PMR_HOME": str(folder)}


class Fleet(contextlib.ExitStack):
    """Separate `p2pmr peer` commands."""

    def spawn(self, name, *options, listen="127.0.0.1:0", prefix=(), env=None):
        log = self.enter_context(tempfile.NamedTemporaryFile())  # noqa: SIM115
        given = [word for pair in (("--name", name), ("--listen", listen)) if pair[1] for word in pair]
        command = [*prefix, *P2PMR, "peer", *given, *map(str, options)]
        process = subprocess.Popen(command, stderr=log, env={**os.environ, **(env or {})})
        self.callback(process.wait)
        self.callback(process.kill)
        return FleetPeer(process, Path(log.name))

    def start(self, name, *options, ready=True, **more):
        peer = self.spawn(name, *options, **more)
        wait_until(
            lambda: peer.process.poll() is not None or peer.said("is ready" if ready else "listens on .*\n")
        )
        assert peer.process.poll() is None, peer.log.read_text()
        peer.address = peer.said(r'listens on ([^\s"]+)')[1]
        return peer


def worker_of(task):
    """Return the process of the worker whose fork server started a task's process."""
    return task.parent().parent()
