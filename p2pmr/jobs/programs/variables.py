"""Gives a worker the values that the variables of the user's own modules have in the caller.

Both sides pickle their variables. The worker keeps its own objects where the pickles are equal, and takes the
caller's where they are not. Variables that share an object are one group, so that they go on sharing it.
"""

import hashlib
import io
import os
import sys
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from enum import Enum, EnumType
from importlib import import_module
from operator import itemgetter
from pathlib import PurePath
from pkgutil import resolve_name
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import p2pmr
from p2pmr.jobs.programs import pickles, stored_names

Place = tuple[str, str]
"""The name of a module, or of a class, function or closure in one, and the name of an attribute of that."""
Sent = tuple[dict[str, str], list[tuple[list[Place], bytes, bytes]], list[Place]]
"""The caller's modules with their paths, its groups, and the variables that other pickles refer to.

Jobs store it, so it has no class of ours.
"""
_CONSTANTS = pickles.SCALARS | {tuple, frozenset, CodeType}
_DEFINITIONS = (type, FunctionType, BuiltinFunctionType, ModuleType)
_WRAPPERS = (staticmethod, classmethod, property)
_LOCKS = {type(threading.Lock()): "threading:Lock", type(threading.RLock()): "threading:RLock"}


class Group(NamedTuple):
    """Variables that share objects, with the pickle of their values."""

    places: list[Place]
    digest: bytes
    data: bytes


class Snapshot:
    """The variables of some modules as they are now."""

    def __init__(self, modules: Collection[str], *, with_data: bool = True) -> None:
        self._modules, self._with_data = modules, with_data
        self.owners: dict[str, Any] = {}
        self.values: dict[Place, Any] = {}
        self.unsendable: dict[Place, Exception] = {}
        self.held: dict[bytes, list[Any]] = {}
        """The objects in each group, by its digest, without numbers, texts and tuples."""
        for name in modules:
            self._note(name, import_module(name), name, "")
        self.groups = self._grouped()

    def _note(self, title: str, owner: Any, module: str, prefix: str) -> None:
        """Note the variables of a module or class, and those of the classes and functions that it defines."""
        self.owners[title] = owner
        for name, value in sorted(vars(owner).items()):
            inner = _unwrapped(value)
            if isinstance(inner, type | FunctionType) and _home(inner) == (module, prefix + name):
                if isinstance(inner, FunctionType):
                    self._note_function(f"{title}.{name}", inner)
                elif not isinstance(inner, EnumType):
                    self._note(f"{title}.{name}", inner, module, f"{prefix}{name}.")
            elif type(value) is ModuleType and value.__name__ in (name, f"{module}.{name}"):
                continue
            elif not name.startswith(("__", "_abc_")) and not (prefix and _is_field(value)):
                self.values[title, name] = value

    def _note_function(self, title: str, function: FunctionType, outer: tuple[Any, ...] = ()) -> None:
        """Note a function's defaults, attributes and closure, which may hold a module's objects too."""
        self.owners[title] = function
        for name in ("__defaults__", "__kwdefaults__", *(n for n in vars(function) if n[:2] != "__")):
            if (value := getattr(function, name)) is not None and not callable(value):
                self.values[title, name] = value
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # it is empty
                if type(value := cell.cell_contents) is not FunctionType:
                    self.owners[f"{title}.{name}"] = cell
                    self.values[f"{title}.{name}", "cell_contents"] = value
                elif value not in outer:
                    self._note_function(f"{title}.{name}", value, (*outer, value))

    def _grouped(self) -> list[Group]:
        found: list[tuple[list[Place], set[int], Group | None]] = []
        for place in self.values:
            try:
                alone = self._pickled([place])
            except Exception as error:
                self.unsendable[place] = error
                continue
            ids = {id(each) for each in self.held[alone.digest] if has_identity(each)}
            sharing = [other for other in found if not ids.isdisjoint(other[1])] if ids else []
            if sharing:
                found = [other for other in found if ids.isdisjoint(other[1])]
            places = sorted([place, *(each for other in sharing for each in other[0])])
            found.append((places, ids.union(*(other[1] for other in sharing)), None if sharing else alone))
        return [group or self._pickled(places) for places, _, group in found]

    def _pickled(self, places: list[Place]) -> Group:
        pickler = _Sender(file := _HashingFile(self._with_data), self._modules)
        pickler.dump([self.values[place] for place in places])
        met = (each for each in pickler.memo.copy().values() if type(each[1]) not in (str, bytes, tuple))
        held = [each for _, each in sorted(met, key=itemgetter(0))]
        file.hash.update(repr(places).encode())
        self.held[digest := file.hash.digest()] = held
        pickler.dump((pickler.names, pickler.sources))
        return Group(places, digest, file.getvalue())


def adopt(sent: Sent, load: Callable[[bytes], Any]) -> list[Any]:
    """Give this process the caller's variables, and return those that other pickles refer to."""
    files, groups, shared = sent
    own = Snapshot(files, with_data=False)
    equal = {group.digest for group in own.groups}
    # All are loaded before any is set, since a pickle may name a function that another one replaces.
    for places, values in [(places, load(data)) for places, digest, data in groups if digest not in equal]:
        for (title, name), value in zip(places, values, strict=True):
            if title not in own.owners:
                raise LookupError(f"{title} is defined otherwise in the caller than in its file")
            owner = own.owners[title]
            if not (title in files and _is_moved(value, files[title], vars(owner).get(name), owner.__file__)):
                setattr(owner, name, value)
    return [getattr(own.owners[title], name) for title, name in shared]


def has_identity(value: Any) -> bool:
    """Say whether a copy of the value would be another object, in a way that a program may notice."""
    return type(value) not in _CONSTANTS and not issubclass(type(value), (*_DEFINITIONS, Enum, PurePath))


def _is_moved(theirs: Any, their_file: str, ours: Any, our_file: str) -> bool:
    """Say whether two paths name the same place, each as seen from its own copy of the module."""
    if not all(isinstance(path, str | PurePath) and os.path.isabs(path) for path in (theirs, ours)):
        return False
    return their_file != our_file and os.path.relpath(theirs, their_file) == os.path.relpath(ours, our_file)


def _unwrapped(value: Any) -> Any:
    if type(value) is property:
        return value.fget
    return value.__wrapped__ if type(value) in (*_WRAPPERS, pickles.CACHED) else value


def _home(definition: Any) -> tuple[str, str]:
    return definition.__module__, definition.__qualname__


def _is_field(value: Any) -> bool:
    """Say whether a member of a class is a descriptor that holds no value, such as a slot."""
    return hasattr(type(value), "__get__") and type(value) not in (FunctionType, *_WRAPPERS)


class _HashingFile(io.BytesIO):
    def __init__(self, keeps: bool) -> None:
        self.hash, self._keeps = hashlib.sha256(), keeps

    def write(self, data: Any) -> int:
        data = data.raw() if hasattr(data, "raw") else data  # an array's buffer, in either order
        self.hash.update(data)
        return super().write(data) if self._keeps else len(data)


class _Sender(pickles.Sender):
    """Sends a lock as a new lock, and the environment, a library's sentinel and our own classes by name."""

    def __init__(self, file: io.BytesIO, modules: Collection[str]) -> None:
        super().__init__(file)
        self._own = {"__main__", *modules}

    def reducer_override(self, item: Any) -> Any:
        if maker := _LOCKS.get(type(item)):
            return resolve_name(maker), ()
        if item is os.environ:
            return resolve_name, ("os:environ",)
        if isinstance(item, type | FunctionType) and (name := stored_names.name_of(item)) in p2pmr.__all__:
            return resolve_name, (f"p2pmr:{name}",)
        if type(item) is object and (name := min(self._names_in_libraries(item), default=None)):
            return resolve_name, (name,)
        return super().reducer_override(item)

    def _names_in_libraries(self, item: Any) -> Iterator[str]:
        for title, module in sys.modules.copy().items():
            if type(module) is ModuleType and title not in self._own:
                yield from (f"{title}:{name}" for name, value in vars(module).items() if value is item)
