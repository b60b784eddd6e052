"""The main function of one peer of a local pool, which the launcher has forked or which has restarted."""

import asyncio
import dataclasses
import logging
import os
import signal
import socket
import sys
from typing import NamedTuple

import msgspec
import uvloop

from p2pmr.common.addresses import Address
from p2pmr.process.channel import Channel
from p2pmr.process.children import Child
from p2pmr.process.fork_server import ForkServerChild
from p2pmr.process.forked import MAY_RUN_USER_CODE
from p2pmr.process.process_tree import await_stops
from p2pmr.queries.execution import catalog
from p2pmr.queries.execution.calls import TaskInfo
from p2pmr.queries.execution.catalog import Catalog
from p2pmr.queries.execution.executor import Spawn, new_child
from p2pmr.queries.local_pool.messages import Plan
from p2pmr.queries.node.events import Introduced
from p2pmr.queries.node.table import Member
from p2pmr.queries.peer import restarting
from p2pmr.queries.peer.running_peer import RunningPeer
from p2pmr.queries.peer.settings import Settings, access_to
from p2pmr.queries.trust import credentials
from p2pmr.queries.trust.keyring import Keyring


class ForkServers(NamedTuple):
    plain: socket.socket
    preloading: socket.socket
    """Forks only built-in tasks, so that what it has loaded for them never reaches a user's task."""


def settings_for(pool_id: str, plan: Plan) -> Settings:
    access = access_to(map(os.fsdecode, plan.data_dirs), anywhere_without=True)
    return Settings(Address("127.0.0.1", 0), access=access, allow_exec=True, local_pool=pool_id)


def main(
    plan: Plan,
    settings: Settings,
    keyring: Keyring,
    name: str,
    tasks: Catalog,
    fork_servers: ForkServers,
    owner: Channel,
    launcher: Channel,
) -> None:
    """Run a peer that the launcher has forked."""

    def spawn(task: TaskInfo) -> Child:
        if not MAY_RUN_USER_CODE:
            return new_child()
        try:
            return ForkServerChild(
                fork_servers.preloading if task.preload else fork_servers.plain, task.preload
            )
        except ConnectionError:  # the fork server was killed
            return new_child()

    owner.close()
    place = msgspec.json.encode((plan, settings.local_pool, name)).decode()
    restarter = restarting.Restarter([sys.executable, "-P", "-m", __name__, place])
    if uvloop.run(
        _serve(dataclasses.replace(settings, name=name), keyring, tasks, restarter, spawn, launcher)
    ):
        restarter.restart_if_asked()


def main_after_restart() -> None:
    """Run a peer that has restarted in place. It does without the fork servers, whose code may be old."""
    restarter = restarting.Restarter([sys.executable, *sys.orig_argv[1:]])
    plan, pool_id, name = msgspec.json.decode(sys.argv[1], type=tuple[Plan, str, str])
    settings = dataclasses.replace(settings_for(pool_id, plan), name=name)
    keyring, tasks = Keyring(credentials.load("peer")), catalog.discover(map(os.fsdecode, plan.tasks))
    if restarting.CHECK in sys.argv:
        print(restarting.CHECKED)
    elif uvloop.run(_serve(settings, keyring, tasks, restarter)):
        restarter.restart_if_asked()


async def _serve(
    settings: Settings,
    keyring: Keyring,
    tasks: Catalog,
    restarter: restarting.Restarter,
    spawn: Spawn | None = None,
    launcher: Channel | None = None,
) -> bool:
    """Serve until the peer ends, and return whether it did so with no signal."""
    logging.basicConfig(format=f"p2pmr {settings.name}: %(message)s")
    peer = RunningPeer(settings, keyring, spawn=spawn, restarter=restarter)
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    for task in tasks.values():
        peer.registry.add_class(task)

    def end_with_the_pool() -> None:
        peer.end_work()
        await_stops()
        os._exit(0)

    def leave() -> None:
        stop.set()
        peer.ended.set()

    loop.add_signal_handler(signal.SIGHUP, end_with_the_pool)
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, leave)
    if launcher:
        launcher.send(msgspec.msgpack.encode(peer.driver.node.membership.me))
        await peer.start(Introduced(msgspec.msgpack.decode(launcher.receive(), type=tuple[Member, ...])))
        await peer.ready.wait()
        launcher.send(b"")
        launcher.close()
    else:
        await peer.start()
    await peer.ended.wait()
    await peer.leave()
    return not stop.is_set()


if __name__ == "__main__":
    main_after_restart()
