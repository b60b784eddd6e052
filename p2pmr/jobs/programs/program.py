"""Makes a stored program ready to run: unpacks its modules, loads its class and fetches its side files."""

import contextlib
import os
import pickle
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, cast

from p2pmr.common import loading
from p2pmr.errors import BadInput
from p2pmr.jobs.job import Job
from p2pmr.jobs.programs import fingerprints, generators, own_modules, side_files, stored_names
from p2pmr.jobs.state.records import Code, Spec
from p2pmr.jobs.stores import Files
from p2pmr.jobs.transfers import file_checksum


class Prepared(NamedTuple):
    job: type[Job]
    side_files: dict[str, str]
    """Their paths by name."""
    reseed: Callable[[bytes], None]
    """Gives the code's own random generators the stream of the task with this key."""


class Program:
    """The job's code and side files in a worker's child, set up when the first attempt needs them."""

    def __init__(self, spec: Spec, files: Files, scratch: Path) -> None:
        self._spec, self._files, self._scratch = spec, files, scratch
        self._prepared: Prepared | None = None
        self._as_loaded: object = None

    def prepare(self) -> Prepared:
        if self._prepared is None:
            before, after = module_folders(self._spec, self._scratch)
            sys.path[:] = [*before, *sys.path, *(path for path in after if path not in sys.path)]
            with contextlib.suppress(OSError):
                os.chdir(self._spec.cwd)
            job = load(self._spec.code)
            paths = side_files.fetch(self._spec, self._files, self._scratch)
            held = _generators(job, helpers(self._spec.code, self._scratch))
            self._prepared = Prepared(job, paths, generators.seeder(held))
            self._as_loaded = self._fingerprint()
        return self._prepared

    def is_changed(self) -> bool:
        """Say whether a task has left something in the user's classes or modules."""
        return self._fingerprint() != self._as_loaded

    def _fingerprint(self) -> object:
        if not self._prepared or self._spec.is_low_level:  # whose tasks load the user's code anew
            return None
        return fingerprint(self._prepared.job, helpers(self._spec.code, self._scratch))


def fingerprint(job: type[Job], own: Mapping[str, ModuleType]) -> object:
    """Return a value that stays equal while the variables of the job and of its `own` modules do."""
    if stored_names.is_ours(job.__module__):
        return None
    reseeded = _generators(job, own)
    return fingerprints.of([job, *own.values()], {"__main__", job.__module__, *own}, reseeded)


def helpers(code: Code, scratch: Path) -> dict[str, ModuleType]:
    """Return the user's own modules that this child has imported, by name."""
    copies = (os.path.join(os.fsencode(scratch), b"modules", name) for name in code.modules)
    return own_modules.loaded({*copies, *code.borrowed})


def _generators(job: type[Job], own: Mapping[str, ModuleType]) -> list[Any]:
    """Return the global random generators, and those that the job's class or the user's modules hold."""
    values = [value for module in own.values() for value in vars(module).values()]
    roots = [*values, job, *generators.pythons_and_numpys()]
    return generators.in_variables(roots, {"__main__", job.__module__, *own})


def module_folders(spec: Spec, scratch: Path) -> tuple[list[str], list[str]]:
    """Unpack the job's modules, and return the folders to search before and after Python's own."""
    for name, checksum in spec.code.borrowed.items():
        if (path := Path(os.fsdecode(name))).exists() and file_checksum(path) != checksum:
            raise BadInput(f"{path} has changed since the job was submitted; run the job again")
    spares = [_unpacked(spec.code.spares, scratch / "spares")] if spec.code.spares else []
    return [_unpacked(spec.code.modules, scratch / "modules")], [*map(os.fsdecode, spec.python_path), *spares]


def load(code: Code) -> type[Job]:
    if code.kind == "pickle":
        return cast(type[Job], stored_names.unpickled(code.body, _adopted(code)))
    if code.kind == "installed":
        return cast(type[Job], stored_names.find(code.name))
    module, path = loading.run(loading.SourceFile(code.path, code.body)), os.fsdecode(code.path)
    jobs: dict[str, type[Job]] = {
        name: item for name, item in vars(module).items() if isinstance(item, type) and issubclass(item, Job)
    }
    own = [name for name, item in jobs.items() if item.__module__ == module.__name__]
    if code.name in jobs:
        return jobs[code.name]
    if code.name or not own:
        raise BadInput(f"{path} has no subclass of p2pmr.Job" + f" named {code.name}" * bool(code.name))
    if len({jobs[name] for name in own}) > 1:
        raise BadInput(f"{path} has several jobs: {', '.join(own)}; name one, as in {path}:{own[-1]}")
    return jobs[own[0]]


def _adopted(code: Code) -> list[Any]:
    """Take over the submitter's variables, and return the objects among them that the class refers to."""
    if not code.variables:
        return []
    from p2pmr.jobs.programs import pickles, variables

    return variables.adopt(pickle.loads(code.variables.pickled), lambda data: pickles.received(data)[0])


def instance(job_class: type[Job], args: Mapping[str, Any], side_files: Mapping[str, str]) -> Job:
    job = job_class.__new__(job_class)
    job.args, job._workspace.side_files = args, side_files
    job.__init__()  # type: ignore[misc]
    return job


def _unpacked(modules: Mapping[bytes, bytes], folder: Path) -> str:
    for name, source in modules.items():
        path = folder / os.fsdecode(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(source)
    return str(folder)
