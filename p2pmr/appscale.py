"""AppScale's MapReduce API, over streaming jobs. All state is in the job store, so any process may call.

A node is a peer of the pool. With no pool it is one of this machine's workers, one for each core.
"""

import errno
import hashlib
import ipaddress
import os
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import quote, unquote

from p2pmr import names
from p2pmr.bulk import inputs, publish
from p2pmr.bulk.engine import Engine, choose
from p2pmr.bulk.handle import JobHandle
from p2pmr.bulk.ledger import Ledger
from p2pmr.bulk.local import cores
from p2pmr.bulk.records import dump, load
from p2pmr.bulk.stores import Stores, open_stores
from p2pmr.errors import BadInput, Refused, StoreError, UnknownJob
from p2pmr.files import urls
from p2pmr.files.listing import matches
from p2pmr.files.patterns import unreadable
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

_TABLE, _FOLDER, _COPIES = "appscale", "appscale-v1", "appscale-copies-v1"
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
    copy: str = ""
    """The folder with its own copy of the input, if it has one."""


def putMRInput(data: str | bytes, inputLoc: str) -> None:
    """Store `data` under the name `inputLoc`, in place of what was put there before."""
    stores, content = open_stores(), _as_bytes(data)
    _check_outside_outputs(stores, inputLoc)
    if inputs.disk().isdir(_path(stores, inputLoc)) or _running_at(stores, _key(inputLoc)):
        raise BadInput(f"{inputLoc!r} is an output, or holds other locations; choose another name")
    try:
        if urls.scheme_of(inputLoc):
            from p2pmr.files.objects import bucket_of

            bucket_of(url := urls.parse(inputLoc)).put(url.key, content)
        else:
            stores.open_files(_root(stores)).put(f"{_FOLDER}/{_key(inputLoc)}", [content])
    except (StoreError, OSError) as error:
        raise BadInput(f"cannot store {inputLoc!r}: {getattr(error, 'strerror', error)}") from None


def runMRJob(
    mapper: str,
    reducer: str | None,
    inputLoc: str,
    outputLoc: str,
    config: Mapping[str, object] | None = None,
) -> None:
    """Start a job and return. Scripts are relative to the main program, and `config` has `-D` options."""
    if not isinstance(config or {}, Mapping):
        raise BadInput(f"config must be a dict of properties, not {type(config).__name__}")
    stores, settings = open_stores(), {str(name): _as_text(value) for name, value in (config or {}).items()}
    source, output = _path(stores, inputLoc), _path(stores, outputLoc)
    try:
        inputs.disk().info(source)
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ENXIO):
            raise BadInput(f"nothing is stored at {inputLoc!r}; call putMRInput first") from None
        raise unreadable(source, error) from None
    earlier = _record(stores, _key(outputLoc))
    publish.at(output).check_spares([(source, "the input")])
    _check_replaceable(stores, outputLoc, is_known=bool(earlier))
    nodes = _chosen_nodes(settings)
    on = names.fold(node.peer for node in nodes if node.peer)
    given, cargo = flags.Flags(), Cargo()
    given.given |= {"output": [output], "overwrite": ["true"]}
    given.properties += [item for item in settings.items() if item[0] not in _INCLUDE + _EXCLUDE]
    for role, script in {"mapper": mapper, "reducer": "NONE" if reducer is None else reducer}.items():
        given.given[role] = [script if script in ("NONE", "aggregate") else _command(script, role, cargo)]
    translated = translation.translate(given, cargo, len(nodes))
    with _engine(on, len(nodes)) as engine:
        copy, before = _copy_of_input(stores, inputLoc, outputLoc), earlier.copy if earlier else ""
        source, spare = f"{_root(stores)}/{copy}/{_key(inputLoc)}" if copy else source, copy
        try:
            handle, _ = job.start(translated._replace(inputs=[source]), stores, attended=False)
            spare = before
        finally:
            if spare and copy != before:
                stores.open_files(_root(stores)).delete(spare)
        options = [f"mapper: {mapper}", f"reducer: {reducer}", f"input: {inputLoc}", f"output: {outputLoc}"]
        options += [f"nodes: {', '.join(node.address for node in nodes)}"]
        options += [f"-D {name}={value}" for name, value in settings.items()]
        options += [f"ignored, as it only tunes Hadoop: {name}" for name in translated.ignored]
        record = _Started(handle.id, len(nodes), on, _as_bytes("\n".join(options)), copy)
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
    if not isinstance(suffix, str) or os.sep in suffix:
        raise BadInput(f"the suffix {suffix!r} must be a string without a {os.sep}")
    content = _as_bytes(data)
    with tempfile.NamedTemporaryFile(prefix="p2pmr-", suffix=suffix, delete=False) as file:
        file.write(content)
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
    if not isinstance(data, str | bytes):
        raise BadInput(f"the data must be a string or bytes, not {type(data).__name__}")
    return data.encode(errors="surrogateescape") if isinstance(data, str) else data


def _as_text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _key(location: str) -> str:
    if not isinstance(location, str):
        raise BadInput(f"a location must be a string, not {type(location).__name__}")
    if urls.scheme_of(location):
        return str(urls.parse(location))
    parts = [part for part in location.split("/") if part not in ("", ".")]
    if not parts or ".." in parts:
        raise BadInput(f"{location!r} is not a location: give a name such as 'input' or 'runs/1'")
    return "/".join(quote(_as_bytes(part), safe="") for part in parts)


def _root(stores: Stores) -> str:
    return stores.default_files if stores.is_shared else stores.url


def _path(stores: Stores, location: str) -> str:
    return _place(stores, _key(location))


def _place(stores: Stores, key: str) -> str:
    return key if urls.scheme_of(key) else f"{_root(stores)}/{_FOLDER}/{key}"


def _is_whole_output(path: str) -> bool:
    return bool(inputs.disk().exists(f"{path}/{publish.SUCCESS}"))


def _running_at(stores: Stores, key: str) -> bool:
    """Whether a job is yet to write this output."""
    with suppress(UnknownJob):
        if record := _record(stores, key):
            return Ledger(stores, record.job).phase().state == "running"
    return False


def _check_outside_outputs(stores: Stores, location: str) -> None:
    """What lies in an output would be taken for a part of it, or be deleted with it."""
    key = _key(location)
    while key := key.rpartition("/")[0]:
        if _running_at(stores, key) or (_record(stores, key) and _is_whole_output(_place(stores, key))):
            raise BadInput(f"{location!r} lies in the output {unquote(key)!r}; choose another name")


def _check_replaceable(stores: Stores, location: str, *, is_known: bool) -> None:
    """A job replaces an earlier output and nothing else."""
    _check_outside_outputs(stores, location)
    output, inside = publish.at(_path(stores, location)), _key(location) + "/"
    output.check(overwrite=True)
    held = output.entries()
    if is_known or publish.SUCCESS in held:
        held = [name for name in held if not publish.OF_A_JOB.fullmatch(name)]
    held += [
        key.removeprefix(inside) for key in stores.status.keys(_TABLE, inside) if _running_at(stores, key)
    ]
    if held:
        raise BadInput(
            f"the output {location!r} holds {unquote(min(held))!r}, which the job would delete; "
            "choose another output"
        )


def _copy_of_input(stores: Stores, location: str, output: str) -> str:
    """The folder of a copy, which `putMRInput` leaves alone. URLs and outputs may be large, and get none."""
    source = _path(stores, location)
    if urls.scheme_of(location) or (_record(stores, _key(location)) and _is_whole_output(source)):
        return ""
    found = {}
    for real, path in matches(inputs.disk(), [source], [[os.getcwd()]]):
        try:
            with inputs.disk().open(real) as stream:
                found[_key(location) + path.removeprefix(source)] = stream.read()
        except OSError as error:
            raise unreadable(path, error) from None
    # By content, so that the same call again finds the same job, and resumes it.
    folder = f"{_COPIES}/{hashlib.sha256(dump([_key(output), found])).hexdigest()[:32]}"
    for name, content in found.items():
        if not inputs.disk().exists(f"{_root(stores)}/{folder}/{name}"):
            stores.open_files(_root(stores)).put(f"{folder}/{name}", [content])
    return folder


def _command(script: str, role: str, cargo: Cargo) -> str:
    """Ship `script` under the name of its role, as the two may share a base name, and say how to run it."""
    if not isinstance(script, str | os.PathLike):
        raise BadInput(f"the {role} must be the path of a script, not {type(script).__name__}")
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


def _record(stores: Stores, key: str) -> _Started | None:
    record = stores.status.get(_TABLE, key)
    return None if record is None else load(record, _Started)


def _started(location: str) -> tuple[JobHandle, _Started]:
    stores = open_stores()
    if (started := _record(stores, _key(location))) is None:
        raise UnknownJob(f"no job was started with the output {location!r}")
    return JobHandle(started.job, stores), started
