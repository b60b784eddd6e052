"""AppScale's MapReduce API, over streaming jobs. All state is in the job store, so any process may call."""

import os
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

from p2pmr.appscale import locations, nodes
from p2pmr.appscale.locations import Started, as_bytes
from p2pmr.common import names
from p2pmr.errors import BadInput, UnknownJob
from p2pmr.jobs import launch
from p2pmr.jobs.handle import JobHandle
from p2pmr.jobs.publishing import open_output
from p2pmr.jobs.stores import open_stores
from p2pmr.jobs.streaming import flags, submitting, translation
from p2pmr.jobs.streaming.shipping import ShippedFiles

__all__ = [
    "getAllIPs",
    "getMRLogs",
    "getMROutput",
    "getNumOfNodes",
    "putMRInput",
    "runMRJob",
    "writeTempFile",
]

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
_UNATTENDED_SECONDS = 3.0


def putMRInput(data: str | bytes, inputLoc: str) -> None:
    """Store `data` under the name `inputLoc`, in place of what was put there before."""
    locations.put(open_stores(), inputLoc, as_bytes(data))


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
    source, output = locations.path_of(stores, inputLoc), locations.path_of(stores, outputLoc)
    locations.check_stored(stores, inputLoc)
    earlier = locations.started_at(stores, locations.key_of(outputLoc))
    open_output(output).check_holds_none_of([source])
    locations.check_replaceable(stores, outputLoc, is_known=bool(earlier))
    chosen = nodes.chosen(settings)
    on = names.as_target(node.peer for node in chosen if node.peer)
    given, shipped_files = flags.Flags(), ShippedFiles()
    given.given |= {"output": [output], "overwrite": ["true"]}
    given.properties += [item for item in settings.items() if item[0] not in nodes.PROPERTIES]
    for role, script in {"mapper": mapper, "reducer": "NONE" if reducer is None else reducer}.items():
        given.given[role] = [
            script if script in ("NONE", "aggregate") else _command(script, role, shipped_files)
        ]
    translated = translation.translate(given, shipped_files, len(chosen))

    def submit() -> JobHandle:
        copy, before = locations.copy_of_input(stores, inputLoc, outputLoc), earlier.copy if earlier else ""
        read = f"{locations.root(stores)}/{copy}/{locations.key_of(inputLoc)}" if copy else source
        spare = copy
        try:
            handle, _ = submitting.start(translated._replace(inputs=[read]), stores, attended=False)
            spare = before
        finally:
            if spare and copy != before:
                stores.open_files(locations.root(stores)).delete(spare)
        options = [f"mapper: {mapper}", f"reducer: {reducer}", f"input: {inputLoc}", f"output: {outputLoc}"]
        options += [f"nodes: {', '.join(node.address for node in chosen)}"]
        options += [f"-D {name}={value}" for name, value in settings.items()]
        options += [f"ignored, as it only tunes Hadoop: {name}" for name in translated.ignored]
        record = Started(handle.id, len(chosen), on, as_bytes("\n".join(options)), copy)
        locations.note(stores, outputLoc, record)
        return handle

    launch.start(nodes.placement(on, len(chosen)), submit, also_locally=True)


def getMROutput(outputLoc: str) -> str:
    """Wait for the job and return its output. Raises JobFailed, or UnknownJob if none was started."""
    handle, record = _started(outputLoc)
    worker_seen = time.monotonic()

    def take_over_if_abandoned() -> None:
        nonlocal worker_seen
        if handle.stored_job.workers():
            worker_seen = time.monotonic()
        elif time.monotonic() - worker_seen > _UNATTENDED_SECONDS:
            placement = nodes.placement(record.on, record.nodes)
            launch.run(placement, lambda: handle, lambda _, engine: engine.run(handle.stored_job), warm=False)

    return b"".join(handle.wait(watch=take_over_if_abandoned).text()).decode(errors="surrogateescape")


def getMRLogs(outputLoc: str) -> str:
    """Return the job's state, options and counters, and what its scripts wrote to stderr, without waiting."""
    handle, record = _started(outputLoc)
    found = handle.status()
    lines = [f"job {found.id}: {found.state}", record.options.decode(errors="surrogateescape")]
    lines += [
        f"{group}: {name} = {n}" for group, tally in found.counters.items() for name, n in tally.items()
    ]
    return "\n".join([*lines, handle.logs()])


def writeTempFile(suffix: str, data: str | bytes) -> str:
    """Write `data` to a new local file and return its path. Removing it is up to the caller."""
    if not isinstance(suffix, str) or os.sep in suffix:
        raise BadInput(f"the suffix {suffix!r} must be a string without a {os.sep}")
    content = as_bytes(data)
    with tempfile.NamedTemporaryFile(prefix="p2pmr-", suffix=suffix, delete=False) as file:
        file.write(content)
    return file.name


def getAllIPs() -> list[str]:
    """Return one address for each node that can work."""
    return [node.address for node in nodes.chosen({})]


def getNumOfNodes() -> int:
    """Return the number of live peers that allow exec, or with no pool, of usable cores."""
    return len(getAllIPs())


def _as_text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _command(script: str, role: str, shipped_files: ShippedFiles) -> str:
    """Ship `script` and return its command. It is named by its role, as two may share a base name."""
    if not isinstance(script, str | os.PathLike):
        raise BadInput(f"the {role} must be the path of a script, not {type(script).__name__}")
    main = getattr(sys.modules["__main__"], "__file__", None)
    path = (Path(main).resolve().parent if main else Path.cwd()) / script
    if not path.is_file():
        raise BadInput(f"the {role} {path} is not a file")
    name = f"p2pmr-{role}{path.suffix}"
    shipped_files.add_file(path, name)
    return f"{_INTERPRETERS.get(path.suffix.lower(), '')} './{name}'"


def _started(location: str) -> tuple[JobHandle, Started]:
    stores = open_stores()
    if (started := locations.started_at(stores, locations.key_of(location))) is None:
        raise UnknownJob(f"no job was started with the output {location!r}")
    return JobHandle(started.job, stores), started
