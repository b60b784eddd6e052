"""Keeps the modules beside a user's file apart from those of the same name beside another file.

Python keeps one module for each name. So a folder's modules are in `sys.modules`, and the folder is on
`sys.path`, only while that folder is the active one. What is installed always comes first and stays.
"""

import contextlib
import glob
import importlib
import os
import sys
import threading
from collections.abc import Iterator, Sequence
from functools import cache
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType, ModuleType
from typing import Any

_NEVER_HELPERS = frozenset({"p2pmr", "__main__", *sys.stdlib_module_names})
_SWITCHING = threading.RLock()


@contextlib.contextmanager
def fresh(folder: str) -> Iterator[None]:
    """Import the modules in `folder` as they are now, and forget them at the end."""
    with _SWITCHING:
        earlier = _Folder.current
        importlib.invalidate_caches()
        _switch_to(_Folder(folder))
        try:
            yield
        finally:
            _switch_to(earlier)


def use(folder: str) -> None:
    """Make `folder` the active one until another is. Its modules are kept for the next time."""
    if _Folder.current is not (wanted := _kept(folder)):
        with _SWITCHING:
            _switch_to(wanted)


def pin(folder: str, code: dict[str, bytes]) -> None:
    """Have `use(folder)` import these files, given by path, with this code, whatever they hold by then."""
    _kept(folder).pinned.update(code)


def is_installed(path: str | os.PathLike[str]) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(os.fspath(path).split(os.sep))


class _Folder:
    """The modules of one folder. While it is active, it is a finder on `sys.meta_path`."""

    current: "_Folder | None" = None

    def __init__(self, folder: str) -> None:
        self._folder, self._added = folder, [folder]
        self._modules: dict[str, ModuleType] = {}
        self.pinned: dict[str, bytes] = {}

    def enter(self) -> None:
        self._path = list(sys.path)
        names = {name.partition(".")[0] for name in self._modules}
        with contextlib.suppress(OSError):
            present = {name.removesuffix(".py") for name in os.listdir(self._folder)} & set(sys.modules)
            names |= {name for name in present - _NEVER_HELPERS if self._is_shadowed(name)}
        self._hidden = _take_out(names)
        self._known = set(sys.modules)
        sys.modules.update(self._modules)
        sys.path += [entry for entry in self._added if entry not in sys.path]
        sys.meta_path.insert(0, self)

    def leave(self) -> None:
        sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not self]
        new = {name: sys.modules.get(name) for name in set(sys.modules) - self._known}
        # A compiled module cannot be imported twice.
        compiled = {name.partition(".")[0] for name, module in new.items() if _is_compiled(module)}
        tops = {name for name in new if "." not in name} - compiled - _NEVER_HELPERS
        self._modules = _take_out({name for name in tops if self._holds(_home(new[name]))})
        sys.modules.update(self._hidden)
        self._added = [entry for entry in sys.path if entry not in self._path]
        sys.path[:] = [entry for entry in sys.path if entry in self._path]

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        top = name.partition(".")[0]
        if top in _NEVER_HELPERS or (path is not None and not self._holds(_home(sys.modules.get(top)))):
            return None
        spec = PathFinder.find_spec(name, path)
        if path is None:
            if spec and spec.origin and is_installed(spec.origin):
                return None
            spec = self._own(name) or spec
        if not (spec and spec.origin and type(spec.loader) is SourceFileLoader):
            return None
        if path is None and not self._holds(_home_of(spec.origin)):
            return None
        spec.loader = _Loader(name, spec.origin, self.pinned.get(spec.origin))
        return spec

    def _own(self, name: str) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, [self._folder])
        return spec if spec and spec.origin else None

    def _is_shadowed(self, name: str) -> bool:
        """Say whether the process has imported a module of this name from elsewhere, in place of ours."""
        home = _home(sys.modules.get(name))
        return bool(home and home != self._folder and not is_installed(home) and self._own(name))

    def _holds(self, home: str) -> bool:
        """Say whether `home` is the folder, or one that the user's code put on the path itself."""
        if home == self._folder or not home or is_installed(home):
            return home == self._folder
        added = {os.path.realpath(entry) for entry in sys.path if entry not in self._path}
        return home in added and not glob.glob("*.dist-info", root_dir=home)


class _Loader(SourceFileLoader):
    """Loads pinned code, and notices every edit of other files.

    Python's own loader trusts its compiled copy after an edit that keeps the size and falls in the same
    second.
    """

    def __init__(self, name: str, path: str, pinned: bytes | None) -> None:
        super().__init__(name, path)
        self._pinned = pinned

    def get_code(self, fullname: str) -> CodeType | None:
        if self._pinned is None:
            return super().get_code(fullname)
        return compile(self._pinned, self.path, "exec", dont_inherit=True)

    def path_stats(self, path: str) -> dict[str, Any]:
        status = os.stat(path)
        return {"mtime": status.st_ctime_ns, "size": status.st_size}


_kept = cache(_Folder)


def _switch_to(folder: _Folder | None) -> None:
    if _Folder.current:
        _Folder.current.leave()
    _Folder.current = folder
    if folder:
        folder.enter()


def _take_out(tops: set[str]) -> dict[str, ModuleType]:
    names = [name for name in list(sys.modules) if name.partition(".")[0] in tops] if tops else []
    return {name: sys.modules.pop(name) for name in names}


def _attributes(module: Any) -> dict[str, Any]:
    """Return a module's attributes without loading a lazy module, as `getattr` would."""
    return getattr(module, "__dict__", {})


def _is_compiled(module: Any) -> bool:
    return str(_attributes(module).get("__file__")).endswith(tuple(EXTENSION_SUFFIXES))


def _home(module: Any) -> str:
    """Return the folder on the path in which a top-level module was found, or nothing."""
    if file := _attributes(module).get("__file__"):
        return _home_of(file)
    return next((_home_of(folder) for folder in _attributes(module).get("__path__", ())), "")


def _home_of(file: str) -> str:
    folder, name = os.path.split(file)
    return os.path.realpath(os.path.dirname(folder) if name == "__init__.py" else folder)
