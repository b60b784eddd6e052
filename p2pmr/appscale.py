"""AppScale's MapReduce API, over streaming jobs. All state is in the job store, so any process may call.

A node is one of this machine's workers, one for each core, and is named by a loopback address.
"""

import ipaddress
import os
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import quote

from p2pmr import home
from p2pmr.bulk.handle import JobHandle
from p2pmr.bulk.local import LocalWorkers, cores
from p2pmr.bulk.records import dump, load
from p2pmr.bulk.stores import Stores, open_stores
from p2pmr.errors import BadInput, UnknownJob
from p2pmr.streaming import flags, job, translation
from p2pmr.streaming.shipping import Cargo

__all__ = [
    "getAllIPs",
    "getMRLogs",
    "getMROutput",
    "getNumOfNodes",
    "putMRInput",
    "runMRJob",
    "writeTempFile",
]

_TABLE = "appscale"
_INTERPRETERS = {
    ".py": f'"{sys.executable}"',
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


def putMRInput(data: str | bytes, inputLoc: str) -> None:
    """Store `data` under the name `inputLoc`, in place of what was put there before."""
    path = _path(open_stores(), inputLoc)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        home.write_private(path, _as_bytes(data))
    except OSError as error:
        raise BadInput(f"cannot store {inputLoc!r}: {error.strerror}") from None


def runMRJob(
    mapper: str, reducer: str, inputLoc: str, outputLoc: str, config: Mapping[str, object] | None = None
) -> None:
    """Start a job and return. Scripts are relative to the main program, and `config` has `-D` options."""
    stores, settings = open_stores(), {name: _as_text(value) for name, value in (config or {}).items()}
    source, output = _path(stores, inputLoc), _path(stores, outputLoc)
    if not source.exists():
        raise BadInput(f"nothing is stored at {inputLoc!r}; call putMRInput first")
    nodes = _chosen_nodes(settings)
    given, cargo = flags.Flags(), Cargo()
    given.given |= {"output": [str(output)], "overwrite": ["true"]}
    given.properties += [item for item in settings.items() if item[0] not in _INCLUDE + _EXCLUDE]
    for role, script in {"mapper": mapper, "reducer": reducer}.items():
        given.given[role] = [script if script in ("NONE", "aggregate") else _command(script, role, cargo)]
    translated = translation.translate(given, cargo, len(nodes))._replace(inputs=[str(source)])
    handle, _ = job.start(translated, stores, attended=False)
    options = [f"mapper: {mapper}", f"reducer: {reducer}", f"input: {inputLoc}", f"output: {outputLoc}"]
    options += [f"nodes: {', '.join(nodes)}", *(f"-D {name}={value}" for name, value in settings.items())]
    options += [f"ignored, as it only tunes Hadoop: {name}" for name in translated.ignored]
    stores.status.put(_TABLE, _key(outputLoc), dump([handle.id, len(nodes), _as_bytes("\n".join(options))]))
    LocalWorkers(len(nodes)).detach(handle.ledger)


def getMROutput(outputLoc: str) -> str:
    """Wait for the job and give its output. Raises JobFailed, or UnknownJob if none was started."""
    handle, nodes, _ = _started(outputLoc)
    attended = time.monotonic()

    def take_over_if_abandoned() -> None:
        nonlocal attended
        if handle.ledger.workers():
            attended = time.monotonic()
        elif time.monotonic() - attended > _UNATTENDED_SECONDS:
            with LocalWorkers(nodes) as local:
                handle.finish_with(local)

    return b"".join(handle.wait(watch=take_over_if_abandoned).text()).decode(errors="surrogateescape")


def getMRLogs(outputLoc: str) -> str:
    """The job's state, options and counters, and what its scripts wrote to stderr. It does not wait."""
    handle, _, options = _started(outputLoc)
    found = handle.status()
    lines = [f"job {found.id}: {found.state}", options]
    lines += [
        f"{group}: {name} = {n}" for group, names in found.counters.items() for name, n in names.items()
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
    """One address for each node, from 127.0.0.1 up."""
    return [str(ipaddress.IPv4Address("127.0.0.1") + number) for number in range(getNumOfNodes())]


def getNumOfNodes() -> int:
    """The number of cores that this process may use."""
    return cores()


def _as_bytes(data: str | bytes) -> bytes:
    return data.encode(errors="surrogateescape") if isinstance(data, str) else data


def _as_text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _key(location: str) -> str:
    parts = [part for part in location.split("/") if part not in ("", ".")]
    if not parts or ".." in parts:
        raise BadInput(f"{location!r} is not a location: give a name such as 'input' or 'runs/1'")
    return "/".join(quote(_as_bytes(part), safe="") for part in parts)


def _path(stores: Stores, location: str) -> Path:
    return Path(stores.url, "appscale-v1", _key(location))


def _command(script: str, role: str, cargo: Cargo) -> str:
    """Ship `script` under the name of its role, as the two may share a base name, and say how to run it."""
    main = getattr(sys.modules["__main__"], "__file__", None)
    path = (Path(main).resolve().parent if main else Path.cwd()) / script
    if not path.is_file():
        raise BadInput(f"the {role} {path} is not a file")
    name = f"p2pmr-{role}{path.suffix}"
    cargo.add_file(path, name)
    return f"{_INTERPRETERS.get(path.suffix.lower(), '')} './{name}'"


def _chosen_nodes(settings: Mapping[str, str]) -> list[str]:
    nodes = everyone = getAllIPs()
    for key in filter(settings.get, _INCLUDE + _EXCLUDE):
        try:
            listed = Path(settings[key]).read_text(encoding="utf-8-sig", errors="replace").split()
        except OSError as error:
            raise BadInput(f"cannot read {settings[key]}, which {key} names: {error.strerror}") from None
        if unknown := set(listed) - set(everyone):
            raise BadInput(f"{key} lists {min(unknown)!r}, which is not among getAllIPs()")
        if listed:
            nodes = [node for node in nodes if (node in listed) == (key in _INCLUDE)]
    if not nodes:
        raise BadInput("the lists of nodes to include and exclude leave none")
    return nodes


def _started(location: str) -> tuple[JobHandle, int, str]:
    stores = open_stores()
    if (record := stores.status.get(_TABLE, _key(location))) is None:
        raise UnknownJob(f"no job was started with the output {location!r}")
    job_id, nodes, options = load(record, tuple[str, int, bytes])
    return JobHandle(job_id, stores), nodes, options.decode(errors="surrogateescape")
