"""Finds a job's code by its name, file or class, and copies it as it is when the job is submitted."""

import contextlib
import os
import pickle
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

import p2pmr
from p2pmr.common import helper_modules, loading
from p2pmr.errors import BadInput
from p2pmr.jobs.job import Job
from p2pmr.jobs.programs import imports, packages, program, stored_names
from p2pmr.jobs.state.records import Code, Variables, digest

if TYPE_CHECKING:
    from p2pmr.jobs.programs.own_variables import OwnVariables

ENTRY_POINTS = "p2pmr.jobs"

Named = str | os.PathLike[str] | type[Job]


def capture(job: Named) -> tuple[type[Job], Code]:
    """Return the job's class, and the copy of its code that is stored for the workers."""
    if isinstance(job, type) and issubclass(job, Job):
        return job, _pickled(job)
    if not isinstance(job, str | os.PathLike):
        raise BadInput(f"a job is a subclass of p2pmr.Job, a built-in's name or FILE.py[:Class], not {job!r}")
    text = os.fspath(job)
    path, name = _file_and_class(text)
    if not path:
        place = _entry_point(text)
        name = text if text in p2pmr.BUILT_IN_JOBS else place
        code = Code(kind="installed", name=name, packages=_package_of(place.partition(":")[0]))
        return program.load(code), code
    source = loading.read(Path(path).resolve())
    code = Code(kind="file", name=name, path=source.path, body=source.code)
    with contextlib.chdir(os.curdir):  # the file may change the folder, which is the caller's
        found = program.load(code)
    # Once it is loaded, for it may add to `sys.path`.
    code = imports.with_imports(code, Path(os.fsdecode(source.path)).parent, source.code)
    return found, replace(code, name=name or found.__name__)


def with_own_modules(job: Named) -> contextlib.AbstractContextManager[None]:
    """Return the context in which to load and use a job's file, apart from other jobs' modules."""
    path = _file_and_class(os.fspath(job))[0] if isinstance(job, str | os.PathLike) else ""
    return helper_modules.fresh(os.path.dirname(os.path.realpath(path))) if path else contextlib.nullcontext()


def _file_and_class(text: str) -> tuple[str, str]:
    """Return the parts of FILE.py[:Class]. A built-in job has no file."""
    path, _, name = text.rpartition(":") if ".py:" in text else (text, "", "")
    return path if path.endswith(".py") or os.sep in path else "", name


def module_paths(code: Code) -> list[str]:
    """Return the paths at which the job's imported modules were found."""
    return [os.fsdecode(os.path.join(code.root, name)) for name in (*code.modules, *code.borrowed)]


def title(code: Code) -> str:
    """Return the name under which a job is listed."""
    if code.kind == "file":
        return f"{os.path.basename(os.fsdecode(code.path))}:{code.name}"
    return code.name.rpartition(":")[2].lower() if code.kind == "installed" else code.name


def _entry_point(name: str) -> str:
    if place := p2pmr.BUILT_IN_JOBS.get(name):
        return place  # it is slow to read every package's entry points
    from importlib.metadata import entry_points

    installed = {point.name: point.value for point in entry_points(group=ENTRY_POINTS)}
    if name not in installed:
        raise BadInput(f"no job is named {name!r}; give FILE.py or one of: {', '.join(sorted(installed))}")
    return installed[name]


def _pickled(job: type[Job]) -> Code:
    """Return the code of a job that was given as a class.

    Unless it is installed, it is pickled by value, so that a later edit of its module does not reach a
    resumed job.
    """
    from p2pmr.jobs.programs import pickling

    module, path = sys.modules.get(job.__module__), Path(os.fsdecode(file_of(job)))
    code = Code(kind="pickle", name=job.__name__, path=file_of(job), packages=[packages.ANY])
    with contextlib.ExitStack() as stack:
        if stored_names.is_ours(job.__module__) or helper_modules.is_installed(path):
            code = replace(code, packages=_package_of(job.__module__))
        elif module and path.suffix == ".py" and path.is_file():
            package = module.__package__ or ""
            root = path.parents[len(package.split(".")) if package else 0]
            code = imports.with_imports(code, root, loading.read(path).code, package)
            stack.enter_context(pickling.by_value(module))
        try:
            own = _own_variables(job, code)
            code = replace(code, body=pickling.pickled(job, own.shared), digest=pickling.digest(job))
        except Exception as error:
            raise BadInput(f"{job.__name__} cannot be sent to workers: {error}") from None
    own.warn()
    if not own.values:
        return code
    variables = Variables(pickle.dumps(own.sent), own.versions)
    return replace(code, variables=variables, digest=digest([code.digest, own.versions]))


def _own_variables(job: type[Job], code: Code) -> "OwnVariables":
    """Return the variables of the user's modules that the class uses, directly or not."""
    from p2pmr.jobs.programs import own_modules, pickling
    from p2pmr.jobs.programs.own_variables import OwnVariables

    root, own = Path(os.fsdecode(code.root) or os.devnull), OwnVariables({}, ())
    names = pickling.modules(job)
    while True:  # a variable may bring in more modules
        paths = module_paths(imports.with_modules(code, root, names))
        if (modules := own_modules.loaded(set(map(os.fsencode, paths)))) == own.modules:
            return own
        own = OwnVariables(modules, [job.__module__] if code.root else [])
        names |= pickling.modules(own.needs)


def lost_variables(stored: Code, job: type[Job], found: Code) -> list[str]:
    """Return the variables that a class, loaded from its file, has otherwise than when it was submitted.

    Those of a module that was edited since are left out, since the edit explains them.
    """
    if not stored.variables:
        return []
    from p2pmr.jobs.programs import pickling

    with pickling.by_value(sys.modules[job.__module__]):
        own = _own_variables(job, found)
    same = replace(
        found,
        modules=dict(found.modules.items() & stored.modules.items()),
        borrowed=dict(found.borrowed.items() & stored.borrowed.items()),
    )
    paths = set(map(os.path.realpath, module_paths(same)))
    unedited = tuple(
        f"{name}." for name, each in own.modules.items() if os.path.realpath(str(each.__file__)) in paths
    )
    was = stored.variables.versions
    return [name for name in was if name.startswith(unedited) and own.versions.get(name) != was[name]]


def imports_of_class(job: type[Job], code: Code) -> list[str]:
    """Return the installed modules that a pickled class uses, directly or through its helper modules."""
    from p2pmr.jobs.programs import pickling

    with pickling.by_value(sys.modules[job.__module__]) if code.root else contextlib.nullcontext():
        names = pickling.modules(job) - {"", "__main__", "p2pmr", *sys.stdlib_module_names}
    if not code.root:
        return sorted(names)
    return imports.with_modules(code, Path(os.fsdecode(code.root)), names).packages


def _package_of(module: str) -> list[str]:
    return list({module.partition(".")[0]} - {"p2pmr"})


def file_of(job: type[Job]) -> bytes:
    """Return the path of the file that defines the class, or nothing if it was typed in."""
    file = getattr(sys.modules.get(job.__module__), "__file__", None)
    return os.fsencode(os.path.realpath(file)) if file else b""
