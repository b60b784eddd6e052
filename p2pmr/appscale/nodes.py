"""AppScale's nodes: the peers of the pool, or with no pool this machine's workers, one for each core."""

import ipaddress
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from p2pmr.common import names
from p2pmr.errors import BadInput, Refused
from p2pmr.jobs.workers.engine import Placement
from p2pmr.process.resources import cores
from p2pmr.queries.client.discovery import has_pool

_INCLUDE = ("mapred.hosts", "mapreduce.jobtracker.hosts.filename", "dfs.hosts")
_EXCLUDE = ("mapred.hosts.exclude", "mapreduce.jobtracker.hosts.exclude.filename", "dfs.hosts.exclude")
PROPERTIES = _INCLUDE + _EXCLUDE


class Node(NamedTuple):
    address: str
    peer: str = ""
    host: str = ""
    is_able: bool = True

    @property
    def known_as(self) -> set[str]:
        return {self.address, self.peer, self.host}


def _everyone() -> list[Node]:
    if not has_pool():
        return [Node(str(ipaddress.IPv4Address("127.0.0.1") + number)) for number in range(cores())]
    from p2pmr.engines import pool
    from p2pmr.queries.client import Client
    from p2pmr.queries.result import MemberInfo

    with Client() as client:
        peers = sorted(pool.members(client), key=lambda peer: names.order_key(peer.name))
    hosts = {peer.name: peer.address.rpartition(":")[0].strip("[]") for peer in peers}
    sharing, able = Counter(hosts.values()), {peer.name for peer in pool.able(peers)}
    if not able:
        raise Refused("no live peer of the pool runs jobs; start them with --allow-exec")

    def address(peer: MemberInfo) -> str:
        if not (host := hosts[peer.name]):  # it only dials out
            return peer.name
        return host if sharing[host] == 1 else peer.address

    return [Node(address(peer), peer.name, hosts[peer.name], peer.name in able) for peer in peers]


def placement(on: str, nodes: int) -> Placement:
    """Return where a job runs: on the peers `on` if there is a pool, or else on this host."""
    return Placement("pool", on=on) if on and has_pool() else Placement("local", min(nodes, cores()))


def chosen(settings: Mapping[str, str]) -> list[Node]:
    """Return the nodes that can work and that the include and exclude lists in `settings` allow."""
    everyone = _everyone()
    nodes = [node for node in everyone if node.is_able]
    for key in filter(settings.get, PROPERTIES):
        try:
            listed = Path(settings[key]).read_text(encoding="utf-8-sig", errors="replace").split()
        except OSError as error:
            raise BadInput(f"cannot read {settings[key]}, which {key} names: {error.strerror}") from None
        if unknown := set(listed).difference(*(node.known_as for node in everyone)):
            raise BadInput(f"{key} lists {min(unknown)!r}, which is not among getAllIPs()")
        if listed:
            nodes = [node for node in nodes if node.known_as.isdisjoint(listed) == (key in _EXCLUDE)]
    if not nodes:
        raise BadInput("the lists of nodes to include and exclude leave none")
    return nodes
