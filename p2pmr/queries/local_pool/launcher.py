"""The main module of a local pool's launcher.

It imports everything once and forks the peers, and the fork servers for their tasks' processes. That makes
them quick to start and lets them share memory. Then it only waits, to reap them.
"""

import contextlib
import os
import shutil
import signal
import socket
from functools import partial
from time import monotonic, sleep

import msgspec

from p2pmr.common import home
from p2pmr.errors import BadInput, Error
from p2pmr.process import collector
from p2pmr.process.channel import Channel
from p2pmr.process.children import parent_channel
from p2pmr.process.fork_server import ForkServer
from p2pmr.process.forked import Forks
from p2pmr.queries.execution import catalog, task_process
from p2pmr.queries.local_pool.messages import Launched, Plan, PoolPeer

END_SECONDS = 3.0
PEERS_PER_FORK_SERVER = 4
"""On a busy machine a fork server gets no more turns than any one peer."""
_encode = msgspec.msgpack.encode


def main() -> None:
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    owner, forks, pool_id = parent_channel(), Forks(), os.urandom(8).hex()
    plan = msgspec.msgpack.decode(owner.receive(), type=Plan)
    try:
        peers = _launch(plan, pool_id, forks, owner)
    except Error as error:
        owner.send(_encode(Launched(error=str(error).encode(errors="backslashreplace").decode())))
    else:
        signal.signal(signal.SIGCHLD, lambda *_: None)  # with no handler, POSIX lets a system discard it
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM, signal.SIGCHLD})
        owner.send(_encode(Launched(peers)))
        while forks.channels and signal.sigwait({signal.SIGTERM, signal.SIGCHLD}) == signal.SIGCHLD:
            forks.reap()
            for fork_server in forks.channels.keys() - {peer.pid for peer in peers}:
                os.kill(fork_server, signal.SIGCONT)  # a stopped one would hold up its peers
    _end(forks)
    shutil.rmtree(home.folder() / "listings" / pool_id, ignore_errors=True)
    os._exit(0)


def _launch(plan: Plan, pool_id: str, forks: Forks, owner: Channel) -> tuple[PoolPeer, ...]:
    def serve_forks(requests: Channel) -> None:
        owner.close()
        ForkServer(task_process.main, task_process.preload, requests.socket).serve()

    with contextlib.ExitStack() as stack:

        def start_server() -> socket.socket:
            return stack.enter_context(contextlib.closing(forks.start(serve_forks))).socket

        plain = [start_server() for _ in range(0, plan.size, PEERS_PER_FORK_SERVER)]
        return _start_peers(plan, pool_id, forks, plain, start_server(), owner)


def _start_peers(
    plan: Plan,
    pool_id: str,
    forks: Forks,
    plain: list[socket.socket],
    preloading: socket.socket,
    owner: Channel,
) -> tuple[PoolPeer, ...]:
    collector.collect_rarely()
    with catalog.discovering(map(os.fsdecode, plan.tasks)) as collect:
        from p2pmr.queries.local_pool import peer_process
        from p2pmr.queries.node.table import Member
        from p2pmr.queries.trust import credentials
        from p2pmr.queries.trust.keyring import Keyring

        keyring = Keyring(credentials.load("peer"))
        settings = peer_process.settings_for(pool_id, plan)
        tasks = collect()
    collector.stay_small()
    channels = []
    for index in range(plan.size):
        # A fork closes the originals.
        with plain[index // PEERS_PER_FORK_SERVER].dup() as own, preloading.dup() as shared:
            servers = peer_process.ForkServers(own, shared)
            serve = partial(peer_process.main, plan, settings, keyring, f"p{index}", tasks, servers, owner)
            channels.append(forks.start(serve))
    try:
        members = [msgspec.msgpack.decode(channel.receive(), type=Member) for channel in channels]
        table = _encode(members)
        for channel in channels:
            channel.send(table)
        for channel in channels:
            channel.receive()
    except (EOFError, ConnectionError):
        raise BadInput("a peer of the local pool failed to start") from None
    pids = list(forks.channels)[-plan.size :]
    return tuple(PoolPeer(m.name, m.address, pid) for m, pid in zip(members, pids, strict=True))


def _end(forks: Forks) -> None:
    """Let the peers end their own children first. Any that remain die with this process."""
    forks.signal(signal.SIGHUP, signal.SIGCONT)
    deadline = monotonic() + END_SECONDS
    forks.reap()
    while forks.channels and monotonic() < deadline:
        sleep(0.001)
        forks.reap()


if __name__ == "__main__":
    main()
