"""The main function of one peer of a local pool, which the launcher has forked."""

import asyncio
import dataclasses
import logging
import os
import signal
import socket
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import uvloop

from p2pmr.common.addresses import Address
from p2pmr.process.channel import Channel
from p2pmr.process.children import Child
from p2pmr.process.fork_server import ForkServerChild
from p2pmr.process.process_tree import await_stops
from p2pmr.queries.execution.calls import TaskInfo
from p2pmr.queries.execution.catalog import Catalog
from p2pmr.queries.execution.executor import new_child
from p2pmr.queries.node.events import Introduced
from p2pmr.queries.node.table import Member
from p2pmr.queries.peer.running_peer import RunningPeer
from p2pmr.queries.peer.settings import Settings, access_to
from p2pmr.queries.trust.keyring import Keyring


class ForkServers(NamedTuple):
    plain: socket.socket
    preloading: socket.socket
    """Forks only built-in tasks, so that what it has loaded for them never reaches a user's task."""


def settings_for(pool_id: str, data_dirs: Sequence[str]) -> Settings:
    access = access_to(data_dirs, anywhere_without=True)
    return Settings(Address("127.0.0.1", 0), access=access, allow_exec=True, local_pool=pool_id)


def main(
    settings: Settings,
    keyring: Keyring,
    name: str,
    tasks: Catalog,
    fork_servers: ForkServers,
    owner: Channel,
    launcher: Channel,
) -> None:
    owner.close()
    logging.basicConfig(format=f"p2pmr {name}: %(message)s")
    uvloop.run(_serve(dataclasses.replace(settings, name=name), keyring, tasks, fork_servers, launcher))


async def _serve(
    settings: Settings, keyring: Keyring, tasks: Catalog, fork_servers: ForkServers, launcher: Channel
) -> None:
    def spawn(task: TaskInfo) -> Child:
        try:
            return ForkServerChild(
                fork_servers.preloading if task.preload else fork_servers.plain, task.preload
            )
        except ConnectionError:  # the fork server was killed
            return new_child()

    peer, loop = RunningPeer(settings, keyring, spawn=spawn), asyncio.get_running_loop()
    for task in tasks.values():
        peer.registry.add_class(task)

    def end_with_the_pool() -> None:
        peer.end_work()
        await_stops()
        os._exit(0)

    loop.add_signal_handler(signal.SIGHUP, end_with_the_pool)
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, peer.ended.set)
    launcher.send(msgspec.msgpack.encode(peer.driver.node.membership.me))
    await peer.start(Introduced(msgspec.msgpack.decode(launcher.receive(), type=tuple[Member, ...])))
    await peer.ready.wait()
    launcher.send(b"")
    launcher.close()
    await peer.ended.wait()
    await peer.leave()
