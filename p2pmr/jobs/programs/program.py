"""Makes a stored program ready to run: unpacks its modules, loads its class and fetches its side files."""

import contextlib
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

from p2pmr.common import loading
from p2pmr.errors import BadInput
from p2pmr.jobs.job import Job
from p2pmr.jobs.programs import side_files, stored_names
from p2pmr.jobs.state.records import Code, Spec
from p2pmr.jobs.stores import Files
from p2pmr.jobs.transfers import file_checksum


class Program:
    """The job's code and side files in a worker's child, set up when the first attempt needs them."""

    def __init__(self, spec: Spec, files: Files, scratch: Path) -> None:
        self._spec, self._files, self._scratch = spec, files, scratch
        self._prepared: tuple[type[Job], dict[str, str]] | None = None

    def prepare(self) -> tuple[type[Job], dict[str, str]]:
        """Return the job's class and the paths of its side files by name."""
        if self._prepared is None:
            before, after = module_folders(self._spec, self._scratch)
            sys.path[:] = [*before, *sys.path, *(path for path in after if path not in sys.path)]
            with contextlib.suppress(OSError):
                os.chdir(self._spec.cwd)
            self._prepared = load(self._spec.code), side_files.fetch(self._spec, self._files, self._scratch)
        return self._prepared


def module_folders(spec: Spec, scratch: Path) -> tuple[list[str], list[str]]:
    """Unpack the job's modules, and return the folders to search before and after Python's own."""
    for name, checksum in spec.code.borrowed.items():
        if (path := Path(os.fsdecode(name))).exists() and file_checksum(path) != checksum:
            raise BadInput(f"{path} has changed since the job was submitted; run the job again")
    spares = [_unpacked(spec.code.spares, scratch / "spares")] if spec.code.spares else []
    return [_unpacked(spec.code.modules, scratch / "modules")], [*map(os.fsdecode, spec.python_path), *spares]


def load(code: Code) -> type[Job]:
    if code.kind == "pickle":
        return cast(type[Job], stored_names.unpickled(code.body))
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
