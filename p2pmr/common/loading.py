"""Imports users' files, finds what they import, and trims their tracebacks."""

import ast
import contextlib
import hashlib
import linecache
import os
import re
import sys
import traceback
from collections.abc import Iterable, Iterator
from functools import lru_cache
from importlib.util import decode_source
from pathlib import Path
from types import ModuleType

from msgspec import Struct

from p2pmr.common import PACKAGE_FOLDER
from p2pmr.errors import BadInput, Error

MAX_SOURCE_BYTES = 4 << 20
MAX_MESSAGE_CHARS = 4000
ANY = "*"
"""The name that stands for a module whose real name is worked out only when the code runs."""
_FIRST_NAME = re.compile(r"f?'(\w+)(\.|'$)")


class SourceFile(Struct, frozen=True):
    """A file as it was when read. Every process runs these bytes, whatever happens to the file later."""

    path: bytes
    code: bytes

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.code.replace(b"\r\n", b"\n")).hexdigest()[:12]


def python_files(paths: Iterable[str]) -> dict[Path, bool]:
    """Return each file once, with whether it was named outright. A folder gives its own `*.py`."""
    found: dict[Path, bool] = {}
    for path in map(Path, paths):
        if not path.is_dir():
            found[path.resolve()] = True
            continue
        inside = sorted(file for file in path.glob("*.py") if not file.name.startswith(("_", ".")))
        if not inside:
            raise BadInput(f"{path} holds no Python file")
        for file in inside:
            found.setdefault(file.resolve(), False)
    return found


def read(path: Path) -> SourceFile:
    try:
        with path.open("rb") as file:
            code = file.read(MAX_SOURCE_BYTES + 1)
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    if len(code) > MAX_SOURCE_BYTES:
        raise BadInput(f"{path} is past the limit of {MAX_SOURCE_BYTES >> 20} MiB for a Python file")
    if b"\0" in code:
        raise BadInput(f"{path} is not Python source in UTF-8; if it was saved as UTF-16, save it as UTF-8")
    return SourceFile(os.fsencode(path), code)


def run(source: SourceFile) -> ModuleType:
    """Import the file, once per process. If it lies on this host, it can import the modules beside it."""
    path = os.fsdecode(source.path)
    name = f"_p2pmr_{hashlib.sha256(source.path).hexdigest()[:8]}_{source.digest}"
    if name in sys.modules:
        return sys.modules[name]
    if os.path.isabs(path) and os.path.dirname(path) not in sys.path:
        sys.path.append(os.path.dirname(path))
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = path
    try:
        code = compile(source.code, path, "exec", dont_inherit=True)
        linecache.cache[path] = (len(source.code), None, decode_source(source.code).splitlines(True), path)
        exec(code, module.__dict__)
    except BaseException as error:
        del sys.modules[name]
        raise BadInput(f"cannot load {_one_line(error, path)}") from None
    return module


def helpers_of(source: SourceFile) -> tuple[SourceFile, ...]:
    """Return the modules beside the file that it imports, directly or not, in order of path."""
    folder, found = Path(os.fsdecode(source.path)).parent, dict[bytes, SourceFile]()
    seen, waiting = {"p2pmr", *sys.stdlib_module_names}, list(imported(source.code))
    while waiting:
        if (name := waiting.pop()) not in seen:
            seen.add(name)
            for file in map(read, files_of(folder, name)):
                found[file.path] = file
                waiting += imported(file.code)
    return tuple(file for path, file in sorted(found.items()) if path != source.path)


def files_of(root: Path, name: str) -> list[Path]:
    if (root / f"{name}.py").is_file():
        return [root / f"{name}.py"]
    found = root.glob("*.py") if name == ANY else (root / name).rglob("*.py")
    return list(filter(Path.is_file, found))


@lru_cache(512)
def imported(source: bytes) -> tuple[str, ...]:
    """Return the first name of each module that `source` imports anywhere. A job asks several times."""
    return tuple(_imports(source))


def _imports(source: bytes) -> Iterator[str]:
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
                yield written[1] if written else ANY


def _called(call: ast.Call) -> str:
    return getattr(call.func, "attr", None) or getattr(call.func, "id", "")


def explain(error: BaseException) -> str:
    """Return the text of an error of ours, or else the user's traceback without our frames above it."""
    if isinstance(error, Error):
        text = str(error)
    else:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename.startswith(PACKAGE_FOLDER):
            frames = frames.tb_next
        text = "".join(traceback.format_exception(type(error), error, frames)).rstrip()
    if len(text) > MAX_MESSAGE_CHARS:
        text = f"{text[: MAX_MESSAGE_CHARS // 2]}\n[cut]\n{text[-MAX_MESSAGE_CHARS // 2 :]}"
    return text.encode(errors="backslashreplace").decode() or type(error).__name__


def _one_line(error: BaseException, path: str) -> str:
    if isinstance(error, SyntaxError):
        return f"{error.filename or path}, line {error.lineno}: {type(error).__name__}: {error.msg}"
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
    where = f"{path}, line {lines[-1]}" if lines else path
    return f"{where}: {type(error).__name__}: {' '.join(str(error).split())}"
