"""A real Salt master and its minions on loopback, for commands.py."""

import contextlib
import ctypes
import json
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil
from fleet import wait_until
from harness import DATA

ENVIRONMENT = DATA / "salt"
_CLONE_NEWNET = 0x40000000
_CLIENT = """
import json, sys, salt.client
client = salt.client.LocalClient(sys.argv[1])
for line in sys.stdin:
    print(json.dumps(client.cmd("*", "cmd.run", [json.loads(line)])), flush=True)
"""


def install() -> None:
    """Installs Salt in an environment of its own, since it pins its dependencies."""
    if not (ENVIRONMENT / "bin" / "salt").exists():
        subprocess.run([sys.executable, "-m", "venv", ENVIRONMENT], check=True)
        pip = [ENVIRONMENT / "bin" / "pip", "install", "--quiet", "salt"]
        subprocess.run(pip, check=True, stdout=sys.stderr)


def leave_the_network() -> None:
    """Moves this thread, and all that it starts, to a new network namespace that has only loopback."""
    if ctypes.CDLL(None, use_errno=True).unshare(_CLONE_NEWNET):
        sys.exit(f"A network namespace needs root: {os.strerror(ctypes.get_errno())}")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)


@contextlib.contextmanager
def _daemon(kind: str, folder: Path, settings: dict[str, object]) -> Iterator[None]:
    folder.mkdir()
    (folder / kind).write_text(json.dumps({"root_dir": str(folder), **settings}))  # JSON is YAML too
    command = [ENVIRONMENT / "bin" / f"salt-{kind}", "-c", folder]
    with (
        (folder / "output").open("wb") as log,
        subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True) as process,
    ):
        try:
            yield
        finally:
            os.killpg(process.pid, signal.SIGKILL)


@contextlib.contextmanager
def running(names: list[str], scratch: Path) -> Iterator[tuple[list[str], Callable[[str], dict[str, str]]]]:
    """Gives the `salt` command, and a function that runs a command line through a warm `LocalClient`."""
    # Minions look up DNS names, and can ask the clouds' metadata addresses for their grains.
    if [name for name, link in psutil.net_if_stats().items() if link.isup] != ["lo"]:
        sys.exit("Salt may run only where there is no network but loopback.")
    master = scratch / "master"
    salt = [str(ENVIRONMENT / "bin" / "salt"), "-c", str(master)]

    def all_answer() -> bool:
        done = subprocess.run([*salt, "--out", "txt", "*", "test.ping"], capture_output=True)
        return done.stdout.count(b": True") == len(names)

    with contextlib.ExitStack() as stack:
        stack.enter_context(_daemon("master", master, {"interface": "127.0.0.1", "auto_accept": True}))
        for name in names:
            stack.enter_context(_daemon("minion", scratch / name, {"id": name, "master": "127.0.0.1"}))
        wait_until(all_answer, 600)
        command = [ENVIRONMENT / "bin" / "python", "-c", _CLIENT, master / "master"]
        client = stack.enter_context(
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        )

        def call(line: str) -> dict[str, str]:
            print(json.dumps(line), file=client.stdin, flush=True)
            return json.loads(client.stdout.readline())

        yield salt, call
