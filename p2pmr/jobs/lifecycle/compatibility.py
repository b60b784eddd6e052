"""Whether this process has the Python and the packages that a job's other workers have."""

import os
import sys
from functools import lru_cache

from p2pmr.jobs.programs import packages
from p2pmr.jobs.state.progress import Phase
from p2pmr.jobs.state.records import Spec

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"


def problem(spec: Spec, phase: Phase) -> str:
    """Returns what keeps this process from giving the same results, and the remedy, if anything does."""
    if spec.code.kind == "pickle" and spec.python not in ("", PYTHON):
        return (
            f"a class from Python {spec.python} does not load in Python {PYTHON}; "
            "use the same minor version, or give the job as FILE.py:Class"
        )
    if not (imports := spec.code.packages if spec.imports is None else spec.imports):
        return ""
    path, wanted = search_path(spec), spec.installed if phase.installed is None else phase.installed
    found = _differences(tuple(wanted), tuple(imports), spec.imports is not None, tuple(path), _times(path))
    remedy = f"install the same packages here, or have `p2pmr job resume {spec.id}` adopt others"
    return f"{found}; {remedy}" if found else ""


def search_path(spec: Spec) -> list[str]:
    """Returns the folders in which an attempt here would look for packages."""
    before, after = spec.added_path
    return [*map(os.fsdecode, before), *sys.path, *map(os.fsdecode, (*spec.python_path, *after))]


@lru_cache(64)
def _differences(
    wanted: tuple[str, ...],
    imports: tuple[str, ...],
    are_required: bool,
    path: tuple[str, ...],
    _folder_times: object,
) -> str:
    """Return how the packages here differ from the job's. The last argument renews the cached answer."""
    required = set(imports) - {packages.ANY} if are_required else set()
    if lacking := required - set(packages.importable(required, path)):
        return f"it lacks the module {', '.join(sorted(lacking))}"
    here, there = packages.versions(packages.installed(path)), packages.versions(wanted)
    names = imports if packages.ANY not in imports else (*imports, *(here.keys() & there.keys()))
    return ", ".join(
        f"it has {f'{name} {min(here[name])}' if name in here else f'no {name}'} "
        f"where the job has {min(there[name]) if name in there else 'none'}"
        for name in packages.changed(wanted, set(names) - {packages.ANY}, path)
    )


def _times(folders: list[str]) -> tuple[int, ...]:
    return tuple(os.stat(folder).st_mtime_ns for folder in folders if os.path.isdir(folder))
