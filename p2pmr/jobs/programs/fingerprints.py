"""Tells whether a task has changed a class attribute or a module's variable, which a later task would see."""

import hashlib
import pickle
from collections.abc import Collection
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

from p2pmr.jobs.programs import generators
from p2pmr.jobs.programs.pickles import CACHED, SCALARS


def of(roots: list[Any], modules: Collection[str], ignored: Collection[Any]) -> object:
    """Return a value that stays equal, in this process, while nothing that `roots` reach changes.

    It follows the functions, classes and variables of `modules`, and does not look into `ignored`.
    """
    hashed = hashlib.sha256()
    file = SimpleNamespace(write=hashed.update)
    pickler = _Pickler(file, 5, buffer_callback=lambda buffer: hashed.update(buffer.raw()))
    pickler.modules, pickler.ignored, pickler.copies = modules, set(map(id, ignored)), {}
    try:
        pickler.dump(roots)
    except Exception:  # as when it is nested too deeply; it then counts as changed
        return object()
    return hashed.digest(), pickler.copies


class _Pickler(pickle.Pickler):
    """Writes a pickle that is only hashed. What cannot or need not be looked into counts by its id."""

    modules: Collection[str]
    ignored: set[int]
    copies: dict[int, list[Any]]

    def reducer_override(self, item: Any) -> Any:
        if item is int:
            return NotImplemented
        if isinstance(item, staticmethod | classmethod):
            inner: list[Any] = [item.__func__]
        elif isinstance(item, property):
            inner = [item.fget, item.fset]
        elif isinstance(item, ModuleType):
            inner = _members(item) if item.__name__ in self.modules else []
        elif isinstance(item, type):
            inner = [*item.__bases__, *_members(item)] if item.__module__ in self.modules else []
        elif isinstance(item, FunctionType):
            inner = [*generators.variables(item, self.modules), *_members(item)]
        elif isinstance(item, CACHED) or id(item) in self.ignored:
            inner = []
        else:
            try:
                return reduced if isinstance(reduced := item.__reduce_ex__(5), tuple) else (int, (id(item),))
            except Exception:  # a lock, a file or a connection
                inner = []
        # What it holds goes as its state, since only that may lead back to it.
        return int, (id(item),), list(map(self._unless_flat, inner))

    def _unless_flat(self, value: Any) -> Any:
        """Return the value, or the id of a flat table, whose copy is far quicker to compare than to hash."""
        if id(value) not in self.copies:
            if type(value) not in (dict, list, set, frozenset, tuple):
                return value
            members = [*value, *value.values()] if type(value) is dict else list(value)
            if not SCALARS.issuperset(map(type, members)):
                return value
            self.copies[id(value)] = members
        return id(value)


def _members(owner: Any) -> list[Any]:
    """Return the attributes of a module, class or function, but for those that Python itself keeps there."""
    return [
        each
        for name, value in vars(owner).items()
        if not name.startswith("__") or not name.endswith("__") or isinstance(value, FunctionType)
        for each in (name, value)
    ]
