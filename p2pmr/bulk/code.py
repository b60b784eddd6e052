"""A job's program: found, copied with its helper modules when it is submitted, and set up on a worker."""

import ast
import contextlib
import hashlib
import io
import os
import re
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn, cast

from msgspec.structs import replace

from p2pmr import loading
from p2pmr.bulk import keys
from p2pmr.bulk.background import file_checksum
from p2pmr.bulk.records import Code, Spec
from p2pmr.bulk.stores import Files
from p2pmr.errors import BadInput, StoreError
from p2pmr.job import Job

MAX_MODULE_BYTES = 64 << 20
ENTRY_POINTS = "p2pmr.jobs"
_FIRST_NAME = re.compile(r"f?'(\w+)(\.|'$)")
_ANY_MODULE = "*"
"""Stands for an import whose name is worked out as the job runs."""
_CONTAINING = threading.RLock()

Named = str | os.PathLike[str] | type[Job]


def capture(job: Named) -> tuple[type[Job], Code]:
    if isinstance(job, type) and issubclass(job, Job):
        return job, _pickled(job)
    if not isinstance(job, str | os.PathLike):
        raise BadInput(f"a job is a subclass of p2pmr.Job, a built-in's name or FILE.py[:Class], not {job!r}")
    text = os.fspath(job)
    path, _, name = text.rpartition(":") if ".py:" in text else (text, "", "")
    if not (path.endswith(".py") or os.sep in path):
        code = Code(kind="installed", name=_entry_point(text))
        return load(code), code
    source = loading.read(Path(path).resolve())
    folder = Path(os.fsdecode(source.path)).parent
    code = Code(
        kind="file",
        name=name,
        path=source.path,
        body=source.code,
        modules=_helpers(folder, source.code),
        root=os.fsencode(folder),
    )
    with contained():
        found = load(code)
    return found, replace(
        code, name=name or found.__name__, borrowed=_borrowed([code.body, *code.modules.values()], folder)
    )


@contextlib.contextmanager
def contained() -> Iterator[None]:
    """For the job's code in the submitter, whose standard output, folder and exit status are not its own."""
    leave, caller = os._exit, (os.getpid(), threading.get_ident())

    def refuse(status: int) -> NoReturn:
        if os._exit is refuse and caller == (os.getpid(), threading.get_ident()):
            raise SystemExit(f"it called os._exit({status})")
        leave(status)

    with _CONTAINING, contextlib.redirect_stdout(sys.stderr), contextlib.chdir(os.curdir):
        os._exit = refuse
        try:
            yield
        finally:
            os._exit = leave


def load(code: Code) -> type[Job]:
    if code.kind == "pickle":
        import pickle

        # The store is trusted: it is where a job's code comes from.
        return cast(type[Job], pickle.loads(code.body))
    if code.kind == "installed":
        module_name, _, name = code.name.partition(":")
        return cast(type[Job], getattr(import_module(module_name), name))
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


def module_paths(code: Code) -> list[str]:
    """Where the modules that the job imports were found."""
    return [os.fsdecode(os.path.join(code.root, name)) for name in (*code.modules, *code.borrowed)]


def title(code: Code) -> str:
    if code.kind == "file":
        return f"{os.path.basename(os.fsdecode(code.path))}:{code.name}"
    return code.name.rpartition(":")[2].lower() if code.kind == "installed" else code.name


def identity(code: Code) -> bytes:
    """The code's body without what differs each time that one class is pickled."""
    return code.digest or code.body


def instance(job_class: type[Job], args: Mapping[str, Any], side_files: Mapping[str, str]) -> Job:
    job = job_class.__new__(job_class)
    job.args, job._workspace.side_files = args, side_files
    job.__init__()  # type: ignore[misc]
    return job


def _entry_point(name: str) -> str:
    from importlib.metadata import entry_points

    installed = {point.name: point.value for point in entry_points(group=ENTRY_POINTS)}
    if name not in installed:
        raise BadInput(f"no job is named {name!r}; give FILE.py or one of: {', '.join(sorted(installed))}")
    return installed[name]


def _pickled(job: type[Job]) -> Code:
    """By value unless it is installed, so that a later edit of its module does not reach a resumed job."""
    import cloudpickle

    module = sys.modules.get(job.__module__)
    path, modules = Path(os.fsdecode(file_of(job))), {}
    root, borrowed = path.parent, {}
    is_installed = job.__module__.startswith("p2pmr.") or _is_installed(path)
    with contextlib.ExitStack() as stack:
        if module and path.suffix == ".py" and path.is_file() and not is_installed:
            package = module.__package__ or ""
            root = path.parents[len(package.split(".")) if package else 0]
            source = loading.read(path).code
            modules = _helpers(root, source, package)
            borrowed = _borrowed([source, *modules.values()], root)
            if module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        try:
            body, digest = cloudpickle.dumps(job), _digest(job)
        except Exception as error:
            raise BadInput(f"{job.__name__} cannot be sent to workers: {error}") from None
    return Code(
        kind="pickle",
        name=job.__name__,
        path=file_of(job),
        body=body,
        modules=modules,
        root=os.fsencode(root),
        borrowed=borrowed,
        digest=digest,
    )


def _digest(job: type[Job]) -> bytes:
    """Of its pickle, but with sets in order and without the random ids that cloudpickle gives to classes."""
    from cloudpickle import cloudpickle

    class Steady(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, item: Any) -> Any:
            if type(item) in (set, frozenset):
                with contextlib.suppress(BadInput):
                    return type(item).__name__, sorted(item, key=keys.encode)
            return None

    Steady(file := io.BytesIO()).dump(job)
    body = file.getvalue()
    for tracking_id in list(cloudpickle._DYNAMIC_CLASS_TRACKER_BY_ID):
        body = body.replace(tracking_id.encode(), b"")
    return hashlib.sha256(body).digest()


def file_of(job: type[Job]) -> bytes:
    """Empty if the class was typed in."""
    file = getattr(sys.modules.get(job.__module__), "__file__", None)
    return os.fsencode(os.path.realpath(file)) if file else b""


def _helpers(root: Path, source: bytes, package: str = "") -> dict[bytes, bytes]:
    """The modules and whole packages in `root` that `source` imports anywhere, directly or not."""
    found: dict[bytes, bytes] = {}
    seen = {"p2pmr", *sys.stdlib_module_names}
    waiting, size = [*_imported(source), *filter(None, package.split(".")[:1])], 0
    while waiting:
        if (name := waiting.pop()) in seen:
            continue
        seen.add(name)
        for path in _files_of(root, name):
            code = found[os.fsencode(path.relative_to(root))] = loading.read(path).code
            waiting += _imported(code)
            if (size := size + len(code)) > MAX_MODULE_BYTES:
                raise BadInput(f"the job's helper modules are past the limit of {MAX_MODULE_BYTES >> 20} MiB")
    return dict(sorted(found.items()))


def _borrowed(sources: Iterable[bytes], root: Path) -> dict[bytes, tuple[int, int]]:
    """What `sources` import through `sys.path`. It may need the files around it, so it is not copied."""
    folders = [
        folder
        for folder in map(Path, map(os.path.abspath, sys.path))
        if not (_is_installed(folder) or any(folder.glob("*.dist-info")))  # as `pip --target` leaves
    ]
    found: dict[bytes, tuple[int, int]] = {}
    seen = {"p2pmr", *sys.stdlib_module_names}
    waiting = [name for source in sources for name in _imported(source)]
    while waiting:
        if (name := waiting.pop()) in seen:
            continue
        seen.add(name)
        if any(_files_of(root, name)):
            continue
        for path in (path for folder in folders for path in _files_of(folder, name) if path.is_file()):
            found[os.fsencode(path)] = file_checksum(path)
            waiting += _imported(path.read_bytes())
    return dict(sorted(found.items()))


def with_spares(code: Code) -> Code:
    """With copies of what it borrows, for hosts that lack the originals."""
    if sum(size for size, _ in code.borrowed.values()) > MAX_MODULE_BYTES:
        return code
    spares: dict[bytes, bytes] = {}
    for folder in map(Path, map(os.path.abspath, sys.path)):
        for path in (Path(os.fsdecode(name)) for name in code.borrowed):
            if path.is_relative_to(folder):
                spares.setdefault(os.fsencode(path.relative_to(folder)), loading.read(path).code)
    return replace(code, spares=spares)


def _is_installed(path: Path) -> bool:
    return bool({"site-packages", "dist-packages"} & set(path.parts))


def _files_of(root: Path, name: str) -> Iterable[Path]:
    if name == _ANY_MODULE:
        return filter(Path.is_file, root.glob("*.py"))
    if (root / f"{name}.py").is_file():
        return [root / f"{name}.py"]
    return (root / name).rglob("*.py") if (root / name).is_dir() else []


def _imported(source: bytes) -> Iterator[str]:
    with contextlib.suppress(SyntaxError, ValueError):  # importing it will say so
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield node.module.partition(".")[0]
            elif (
                isinstance(node, ast.Call) and node.args and _called(node) in ("import_module", "__import__")
            ):
                written = _FIRST_NAME.match(ast.unparse(node.args[0]))
                yield written[1] if written else _ANY_MODULE


def _called(call: ast.Call) -> str:
    return getattr(call.func, "attr", None) or getattr(call.func, "id", "")


class Program:
    """The job's code and side files in a worker's child, set up when the first attempt needs them."""

    def __init__(self, spec: Spec, files: Files, scratch: Path) -> None:
        self._spec, self._files, self._scratch = spec, files, scratch
        self._installed: tuple[type[Job], dict[str, str]] | None = None

    def install(self) -> tuple[type[Job], dict[str, str]]:
        if self._installed is None:
            for name, checksum in self._spec.code.borrowed.items():
                if (path := Path(os.fsdecode(name))).exists() and file_checksum(path) != checksum:
                    raise BadInput(f"{path} has changed since the job was submitted; run the job again")
            sys.path.insert(0, _unpacked(self._spec.code.modules, self._scratch / "modules"))
            sys.path += [path for path in map(os.fsdecode, self._spec.python_path) if path not in sys.path]
            if self._spec.code.spares:
                sys.path.append(_unpacked(self._spec.code.spares, self._scratch / "spares"))
            with contextlib.suppress(OSError):
                os.chdir(self._spec.cwd)
            self._installed = load(self._spec.code), side_files(self._spec, self._files, self._scratch)
        return self._installed


def sha256_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _unpacked(modules: Mapping[bytes, bytes], folder: Path) -> str:
    for name, source in modules.items():
        path = folder / os.fsdecode(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(source)
    return str(folder)


def side_files(spec: Spec, files: Files, scratch: Path) -> dict[str, str]:
    folder, paths = scratch / "side", {}
    folder.mkdir(exist_ok=True)
    for name, blob in spec.side_files.items():
        path = folder / os.fsdecode(name)
        files.export(blob.name, path)
        if sha256_of(path) != spec.side_digests.get(name):
            raise StoreError(f"the stored copy of {path.name} is damaged; remove the job and run it again")
        paths[path.name] = str(path)
    return paths
