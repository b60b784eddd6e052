"""The agent, which `p2pmr pool` runs on each host to start or stop one peer.

The peer has a home of its own inside the user's, so peers on one shared home have nothing in common. Its
key is made here, and only the public half leaves the host.
"""

import contextlib
import os
import select
import shutil
import socket
import sys
from collections.abc import Callable
from pathlib import Path
from urllib.parse import quote

import msgspec

from p2pmr.common import addresses, config, home
from p2pmr.errors import BadInput, Error
from p2pmr.process import daemons
from p2pmr.queries.execution import catalog, catalog_cache
from p2pmr.queries.host_pool import messages
from p2pmr.queries.host_pool.messages import (
    Failure,
    Hello,
    Message,
    Open,
    Opened,
    Prepare,
    Prepared,
    Probe,
    Probed,
    Start,
    Started,
    Stop,
    Stopped,
)
from p2pmr.queries.net import protocol
from p2pmr.queries.trust import bundles, keys
from p2pmr.queries.trust.credentials import Credentials
from p2pmr.queries.trust.roles import Identity, Role

FORMAT = 1
STOP_SECONDS = 15.0
PROBE_SECONDS = 2.0
PORTS = range(addresses.DEFAULT_PORT, addresses.DEFAULT_PORT + 100)
_IN_COMMAND = r"(.*/)?p2pmr"
_KEPT = ("peer.log", "audit")

Serve = Callable[[Path, Callable[[str], None]], None]
"""Runs a peer from a bundle until it is told to stop, and reports its address once it has joined."""


class _Stored(msgspec.Struct):
    daemon: daemons.Daemon | None = None
    address: str = ""
    settings: str = ""


def main(serve: Serve) -> None:
    """Answer the requests on stdin. Only in the peer's own process does this return after a start."""
    _send(Hello(messages.VERSION, protocol.VERSION))
    agent = None
    for line in sys.stdin.buffer:
        request = messages.message_in(line, messages.Request)
        try:
            match request, agent:
                case Open(pool, name), _:
                    agent = _Agent(home.folder() / "hosts" / quote(pool, safe="") / quote(name, safe=""))
                    _send(agent.describe())
                case Prepare(port, options), _Agent():
                    _send(agent.prepare(port, options))
                case Probe(candidates), _:
                    _send(Probed(next(filter(_accepts, candidates), "")))
                case Stop(), _Agent():
                    _send(agent.remove())
                case Start(), _Agent():
                    if report := agent.start(request):
                        break
        except (Error, OSError) as error:
            _send(Failure(str(error).encode(errors="backslashreplace").decode()))
    else:
        os._exit(0)
    assert agent
    serve(agent.bundle, report)


class _Agent:
    def __init__(self, folder: Path) -> None:
        self._folder, self.bundle, self._log = folder, folder / "peer.toml", folder / "peer.log"
        self._stored = msgspec.convert(home.read_record(folder / "process.json", FORMAT) or {}, _Stored)

    def describe(self) -> Opened:
        daemon, address, settings = msgspec.structs.astuple(self._stored)
        own, connection = addresses.own_hosts(), os.environ.get("SSH_CONNECTION", "").split()
        by_ssh = connection[2] if connection[2:] and connection[2] in own else ""
        return Opened(
            sys.executable, own, by_ssh, address if daemon and daemon.find(_IN_COMMAND) else "", settings
        )

    def prepare(self, port: int, options: config.Options) -> Prepared:
        from p2pmr.queries.peer.settings import settings_from

        options = _with_full_paths(options)
        settings_from(options | {"outbound_only": None})
        if tasks := options.get("tasks"):
            catalog.discover(tasks)
        earlier = [addresses.parse(self._stored.address).port] if self._stored.address else []
        if port and port not in earlier:
            _reserve([port]).close()
        self._stop()
        self._key, self._reserved = keys.generate(), _reserve([port] if port else [*earlier, *PORTS])
        return Prepared(
            keys.public_pem(keys.private(self._key).public_key()), self._reserved.getsockname()[1]
        )

    def start(self, request: Start) -> Callable[[str], None] | None:
        """Fork the peer. In that process, return the function by which it says that it has joined."""
        home.make_private(self._folder)
        # By this record other peers know the user's home, and serve none of the logs that are left in it.
        home.write_record(self._folder.parents[1] / "format.json", FORMAT, {})
        identity, options = Identity(Role.PEER, request.certified_name), _with_full_paths(request.options)
        own = Credentials(request.authority, request.certificate, self._key)
        bundle = bundles.Bundle(identity, own, options, revocations=request.revocations)
        home.write_private(self.bundle, bundles.text_of(bundle).encode())
        if not (cache := self._folder / catalog_cache.FILE).exists():
            home.write_private(cache, request.task_cache)
        source, sink = os.pipe()
        logged = self._log.stat().st_size if self._log.exists() else 0
        pid = daemons.fork(self._log)
        self._reserved.close()
        os.close(sink if pid else source)
        if not pid:
            return self._become_peer(request.settings, sink)
        self._stored.daemon = daemons.Daemon.of(pid)
        if select.select([source], [], [], request.seconds)[0] and (address := os.read(source, 1024)):
            with contextlib.suppress(OSError):  # the peer stays even if the caller has gone
                _send(Started(address.decode()))
            if request.stays:
                os.waitpid(pid, 0)
            os._exit(0)
        has_ended = bool(select.select([source], [], [], 0)[0])
        why = "" if has_ended else f"its peer did not join in {request.seconds:g} s: "
        why += _last_complaint(self._log, logged, pid if has_ended else 0)
        self._stop()
        raise Error(why)

    def remove(self) -> Stopped:
        self._stop()
        for path in list(self._folder.glob("*")):
            if path.name not in _KEPT:
                shutil.rmtree(path) if path.is_dir() else path.unlink()
        return Stopped()

    def _become_peer(self, settings: str, sink: int) -> Callable[[str], None]:
        """Make this process the same as `p2pmr peer --bundle FILE`, which is also what a restart runs."""
        for name in [name for name in os.environ if name.startswith("P2PMR_") or name == "SSH_AUTH_SOCK"]:
            del os.environ[name]
        os.environ["P2PMR_HOME"] = str(self._folder)
        sys.orig_argv = [sys.executable, "-P", "-m", "p2pmr", "peer", "--bundle", str(self.bundle)]

        def store(address: str) -> None:
            stored = _Stored(daemons.Daemon.of(os.getpid()), address, settings)
            home.write_record(self._folder / "process.json", FORMAT, msgspec.to_builtins(stored))

        def report(address: str) -> None:
            store(address)
            with contextlib.suppress(OSError), open(sink, "w") as pipe:
                pipe.write(address)

        store("")
        return report

    def _stop(self) -> None:
        if self._stored.daemon:
            self._stored.daemon.end(_IN_COMMAND, STOP_SECONDS)


def _send(message: Message) -> None:
    os.write(1, messages.line_of(message))


def _with_full_paths(options: config.Options) -> config.Options:
    """Return the options with their paths taken from the folder that the launcher has put this process in."""
    return config.options_in(options, Path.cwd() / "options")


def _reserve(ports: list[int]) -> socket.socket:
    """Listen on the first free port, which keeps it for the peer and lets other hosts try this one."""
    both = socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both else socket.AF_INET
    for port in ports:
        try:
            return socket.create_server(("", port), family=family, dualstack_ipv6=both)
        except OSError as error:
            why = os.strerror(error.errno or 0)
    raise BadInput(f"cannot listen on port {ports[0]}: {why}")


def _accepts(address: str) -> bool:
    with contextlib.suppress(OSError), socket.create_connection(addresses.parse(address), PROBE_SECONDS):
        return True
    return False


def _last_complaint(log: Path, start: int, ending_pid: int) -> str:
    """Return the last line that the peer has logged. One that is ending has yet to write its error."""
    if ending_pid:
        os.waitpid(ending_pid, 0)
    with log.open("rb") as file:
        file.seek(start)
        lines = file.read().decode(errors="replace").splitlines() or [f"see {log}"]
    return lines[-1].removeprefix("p2pmr: ").rpartition("Z warning ")[2]
