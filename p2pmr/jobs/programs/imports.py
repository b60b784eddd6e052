"""Finds what a job's code imports: modules beside it, others on the path, and installed packages."""

import contextlib
import os
import sys
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path

from msgspec.structs import replace

from p2pmr.common import loading
from p2pmr.common.helper_modules import is_installed
from p2pmr.errors import BadInput
from p2pmr.jobs.programs import packages
from p2pmr.jobs.state.records import Code
from p2pmr.jobs.transfers import file_checksum

MAX_MODULE_BYTES = 64 << 20


def with_imports(code: Code, root: Path, source: bytes, package: str = "") -> Code:
    """Return `code` with all that `source` imports anywhere, directly or not."""
    return with_modules(code, root, [*loading.imported(source), *filter(None, package.split(".")[:1])])


def with_modules(code: Code, root: Path, names: Iterable[str]) -> Code:
    """Return `code` with these top-level modules, and all that they import.

    Modules and whole packages in `root` are copied. Others may need the files around them, so they are not.
    """
    modules: dict[bytes, bytes] = {}
    borrowed: dict[bytes, tuple[int, int]] = {}
    seen, installed, size = {"p2pmr", *sys.stdlib_module_names}, set(), 0
    waiting = sorted(set(names) - {"", "__main__"})
    while waiting:
        if (name := waiting.pop()) in seen:
            continue
        seen.add(name)
        own = loading.files_of(root, name)
        folders = [] if own else _unmanaged_folders(name)
        others = [path for folder in folders for path in loading.files_of(folder, name)]
        for path in own:
            text = modules[os.fsencode(path.relative_to(root))] = loading.read(path).code
            waiting += loading.imported(text)
            if (size := size + len(text)) > MAX_MODULE_BYTES:
                raise BadInput(f"the job's helper modules are past the limit of {MAX_MODULE_BYTES >> 20} MiB")
        for path in others:
            borrowed[os.fsencode(path)] = file_checksum(path)
            waiting += loading.imported(path.read_bytes())
        if name == packages.ANY or not (own or others):
            installed.add(name)
    return replace(
        code,
        root=os.fsencode(root),
        modules=dict(sorted(modules.items())),
        borrowed=dict(sorted(borrowed.items())),
        packages=sorted(installed),
    )


def _unmanaged_folders(name: str) -> set[Path]:
    """Return the folders in which `name` may be found and that no installer manages."""
    folders = {Path(os.path.abspath(folder)) for folder in sys.path}
    with contextlib.suppress(ImportError, ValueError):  # `pip install -e` may leave the path as it is
        if (spec := find_spec(name)) and spec.has_location and spec.origin:
            folders.add(Path(spec.origin).absolute().parents[bool(spec.submodule_search_locations)])
    # `pip --target` leaves a .dist-info.
    readable = (
        folder for folder in folders if os.path.isdir(folder) and os.access(folder, os.R_OK | os.X_OK)
    )
    others = (folder for folder in readable if folder != Path(os.__file__).parent)
    return {folder for folder in others if not (is_installed(folder) or any(folder.glob("*.dist-info")))}


def with_spares(code: Code) -> Code:
    """Return `code` with copies of the modules that it imports from elsewhere, for hosts that lack them."""
    if sum(size for size, _ in code.borrowed.values()) > MAX_MODULE_BYTES:
        return code
    spares: dict[bytes, bytes] = {}
    for folder in map(Path, map(os.path.abspath, sys.path)):
        for path in (Path(os.fsdecode(name)) for name in code.borrowed):
            if path.is_relative_to(folder):
                spares.setdefault(os.fsencode(path.relative_to(folder)), loading.read(path).code)
    return replace(code, spares=spares)
