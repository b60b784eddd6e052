"""AppScale's MapReduce API, over streaming jobs. All state is in the job store, so any process may call.

A node is a peer of the pool. With no pool it is one of this machine's workers, one for each core.
"""

import ipaddress
import os
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import quote

from p2pmr import names
from p2pmr.bulk import inputs
from p2pmr.bulk.engine import Engine, choose
from p2pmr.bulk.handle import JobHandle
from p2pmr.bulk.local import cores
from p2pmr.bulk.records import dump, load
from p2pmr.bulk.stores import Stores, open_stores
from p2pmr.errors import BadInput, Refused, StoreError, UnknownJob
from p2pmr.files import urls
from p2pmr.pool import standing
from p2pmr.streaming import flags, job, translation
from p2pmr.streaming.shipping import Cargo

if TYPE_CHECKING:
    from p2pmr.result import MemberInfo

__all__ = [
    "getAllIPs",
    "getMRLogs",
    "getMROutput",
    "getNumOfNodes",
    "putMRInput",
    "runMRJob",
    "writeTempFile",
]

_TABLE, _FOLDER = "appscale", "appscale-v1"
_INTERPRETERS = {
    # Another host may have its Python elsewhere.
    ".py": f"""sh -c 'test -x "$0" && exec "$0" "$1"; exec python3 "$1"' "{sys.executable}" """,
    ".rb": "ruby",
    ".pl": "perl",
    ".awk": "awk -f",
    ".sh": "bash",
    ".js": "node",
    ".php": "php",
}
_INCLUDE = ("mapred.hosts", "mapreduce.jobtracker.hosts.filename", "dfs.hosts")
_EXCLUDE = ("mapred.hosts.exclude", "mapreduce.jobtracker.hosts.exclude.filename", "dfs.hosts.exclude")
_UNATTENDED_SECONDS = 3.0


class _Node(NamedTuple):
    address: str
    peer: str = ""
    host: str = ""
    is_able: bool = True

    @property
    def known_as(self) -> set[str]:
        return {self.address, self.peer, self.host}


class _Started(NamedTuple):
    job: str
    nodes: int
    on: str
    """Empty if it was not started in a pool."""
    options: bytes


def putMRInput(data: str | bytes, inputLoc: str) -> None:
    """Store `data` under the name `inputLoc`, in place of what was put there before."""
    stores = open_stores()
    try:
        if urls.scheme_of(inputLoc):
            from p2pmr.files.objects import bucket_of

            bucket_of(url := urls.parse(inputLoc)).put(url.key, _as_bytes(data))
        else:
            stores.open_files(_root(stores)).put(f"{_FOLDER}/{_key(inputLoc)}", [_as_bytes(data)])
    except (StoreError, OSError) as error:
        raise BadInput(f"cannot store {inputLoc!r}: {getattr(error, 'strerror', error)}") from None


def runMRJob(
    mapper: str, reducer: str, inputLoc: str, outputLoc: str, config: Mapping[str, object] | None = None
) -> None:
    """Start a job and return. Scripts are relative to the main program, and `config` has `-D` options."""
    stores, settings = open_stores(), {name: _as_text(value) for name, value in (config or {}).items()}
    source, output = _path(stores, inputLoc), _path(stores, outputLoc)
    if not inputs.disk().exists(source):
        raise BadInput(f"nothing is stored at {inputLoc!r}; call putMRInput first")
    nodes = _chosen_nodes(settings)
    on = names.fold(node.peer for node in nodes if node.peer)
    given, cargo = flags.Flags(), Cargo()
    given.given |= {"output": [output], "overwrite": ["true"]}
    given.properties += [item for item in settings.items() if item[0] not in _INCLUDE + _EXCLUDE]
    for role, script in {"mapper": mapper, "reducer": reducer}.items():
        given.given[role] = [script if script in ("NONE", "aggregate") else _command(script, role, cargo)]
    translated = translation.translate(given, cargo, len(nodes))._replace(inputs=[source])
    with _engine(on, len(nodes)) as engine:
        handle, _ = job.start(translated, stores, attended=False)
        options = [f"mapper: {mapper}", f"reducer: {reducer}", f"input: {inputLoc}", f"output: {outputLoc}"]
        options += [f"nodes: {', '.join(node.address for node in nodes)}"]
        options += [f"-D {name}={value}" for name, value in settings.items()]
        options += [f"ignored, as it only tunes Hadoop: {name}" for name in translated.ignored]
        record = _Started(handle.id, len(nodes), on, _as_bytes("\n".join(options)))
        stores.status.put(_TABLE, _key(outputLoc), dump(record))
        engine.detach(handle.ledger)


def getMROutput(outputLoc: str) -> str:
    """Wait for the job and give its output. Raises JobFailed, or UnknownJob if none was started."""
    handle, record = _started(outputLoc)
    attended = time.monotonic()

    def take_over_if_abandoned() -> None:
        nonlocal attended
        if handle.ledger.workers():
            attended = time.monotonic()
        elif time.monotonic() - attended > _UNATTENDED_SECONDS:
            with _engine(record.on, record.nodes) as engine:
                handle.finish_with(engine)

    return b"".join(handle.wait(watch=take_over_if_abandoned).text()).decode(errors="surrogateescape")


def getMRLogs(outputLoc: str) -> str:
    """The job's state, options and counters, and what its scripts wrote to stderr. It does not wait."""
    handle, record = _started(outputLoc)
    found = handle.status()
    lines = [f"job {found.id}: {found.state}", record.options.decode(errors="surrogateescape")]
    lines += [
        f"{group}: {name} = {n}" for group, tally in found.counters.items() for name, n in tally.items()
    ]
    return "\n".join([*lines, handle.logs()])


def writeTempFile(suffix: str, data: str | bytes) -> str:
    """The path of a new local file that holds `data`. Removing it is up to the caller."""
    if os.sep in suffix:
        raise BadInput(f"the suffix {suffix!r} must not hold a {os.sep}")
    with tempfile.NamedTemporaryFile(prefix="p2pmr-", suffix=suffix, delete=False) as file:
        file.write(_as_bytes(data))
    return file.name


def getAllIPs() -> list[str]:
    """One address for each node that can work."""
    return [node.address for node in _nodes() if node.is_able]


def getNumOfNodes() -> int:
    """The live peers that allow exec, or with no pool, the cores that this process may use."""
    return len(getAllIPs())


def _has_pool() -> bool:
    return bool(os.environ.get("P2PMR_PEER") or os.environ.get("P2PMR_BUNDLE") or standing.current())


def _nodes() -> list[_Node]:
    if not _has_pool():
        return [_Node(str(ipaddress.IPv4Address("127.0.0.1") + number)) for number in range(cores())]
    from p2pmr.client import Client
    from p2pmr.engines import pool

    with Client() as client:
        peers = sorted(pool.members(client), key=lambda peer: names.order_key(peer.name))
    hosts = {peer.name: peer.address.rpartition(":")[0].strip("[]") for peer in peers}
    sharing, able = Counter(hosts.values()), {peer.name for peer in pool.able(peers)}
    if not able:
        raise Refused("no live peer of the pool runs jobs; start them with --allow-exec")

    def address(peer: "MemberInfo") -> str:
        if not (host := hosts[peer.name]):  # it only dials out
            return peer.name
        return host if sharing[host] == 1 else peer.address

    return [_Node(address(peer), peer.name, hosts[peer.name], peer.name in able) for peer in peers]


def _engine(on: str, nodes: int) -> Engine:
    return choose("pool", on=on) if on and _has_pool() else choose("local", min(nodes, cores()))


def _as_bytes(data: str | bytes) -> bytes:
    return data.encode(errors="surrogateescape") if isinstance(data, str) else data


def _as_text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _key(location: str) -> str:
    if urls.scheme_of(location):
        return str(urls.parse(location))
    parts = [part for part in location.split("/") if part not in ("", ".")]
    if not parts or ".." in parts:
        raise BadInput(f"{location!r} is not a location: give a name such as 'input' or 'runs/1'")
    return "/".join(quote(_as_bytes(part), safe="") for part in parts)


def _root(stores: Stores) -> str:
    return stores.default_files if stores.is_shared else stores.url


def _path(stores: Stores, location: str) -> str:
    return _key(location) if urls.scheme_of(location) else f"{_root(stores)}/{_FOLDER}/{_key(location)}"


def _command(script: str, role: str, cargo: Cargo) -> str:
    """Ship `script` under the name of its role, as the two may share a base name, and say how to run it."""
    main = getattr(sys.modules["__main__"], "__file__", None)
    path = (Path(main).resolve().parent if main else Path.cwd()) / script
    if not path.is_file():
        raise BadInput(f"the {role} {path} is not a file")
    name = f"p2pmr-{role}{path.suffix}"
    cargo.add_file(path, name)
    return f"{_INTERPRETERS.get(path.suffix.lower(), '')} './{name}'"


def _chosen_nodes(settings: Mapping[str, str]) -> list[_Node]:
    everyone = _nodes()
    nodes = [node for node in everyone if node.is_able]
    for key in filter(settings.get, _INCLUDE + _EXCLUDE):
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


def _started(location: str) -> tuple[JobHandle, _Started]:
    stores = open_stores()
    if (record := stores.status.get(_TABLE, _key(location))) is None:
        raise UnknownJob(f"no job was started with the output {location!r}")
    started = load(record, _Started)
    return JobHandle(started.job, stores), started
