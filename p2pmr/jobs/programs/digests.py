"""Hashes of items and of functions that are the same in every process.

A plain pickle depends on the order of sets, on which equal objects are one object, and on line numbers.
"""

import hashlib
import pickle
from collections.abc import Iterable
from types import CodeType, FunctionType, SimpleNamespace
from typing import Any, TypeVar

from p2pmr.jobs.programs.pickles import SCALARS, Pickler, name_of
from p2pmr.jobs.programs.pickling import RANDOM_ID

_PROTOCOL = 4
_LARGE = 1000
_MANY = 8
_REMEMBERED = 64
_INCIDENTAL = ("__firstlineno__", "__slotnames__", "_abc_impl", "_cloudpickle_submodules")


class Digests:
    """Hashes values. With `by_name`, a class that has a name counts by that and not by its code."""

    def __init__(self, *, by_name: bool) -> None:
        self.by_name = by_name
        self.named: dict[str, Any] = {}
        """The classes and functions that have counted by their names alone."""
        self.large: dict[int, tuple[Any, bytes, int]] = {}
        """The latest large objects by id, each with its hash and how often it was met."""

    @property
    def shared(self) -> list[Any]:
        """The large objects that many of the values hold."""
        return [item for item, _, times in self.large.values() if times >= _MANY]

    def of(self, value: Any) -> bytes:
        if type(value) in SCALARS:
            return hashlib.sha256(pickle.dumps(value, _PROTOCOL)).digest()
        try:
            return _Hasher(self, set(), is_tree=True).of(value)
        except (RecursionError, ValueError):  # it holds itself
            return _Hasher(self, set(), is_tree=False).of(value)

    def keys(self, items: Iterable[Any]) -> list[bytes]:
        """Return a key for each item. Repeats are numbered, so that each has a result of its own."""
        keys, seen = [], dict[bytes, int]()
        for item in items:
            key = self.of(item)[:16]
            seen[key] = repeats = seen.get(key, 0) + 1
            keys.append(key + b"%d" % repeats)
        return keys


class _Hasher(Pickler):
    def __init__(self, digests: Digests, outer: set[int], is_tree: bool) -> None:
        self._hash, self._digests, self._outer = hashlib.sha256(), digests, outer
        super().__init__(SimpleNamespace(write=self._hash.update), _PROTOCOL)
        self.fast = is_tree  # which writes an object out each time that it occurs
        self._met: dict[int, tuple[int, Any]] = {}

    def of(self, value: Any) -> bytes:
        self._top = value
        self.dump(value)
        return self._hash.digest()

    def persistent_id(self, item: Any) -> Any:
        kind = type(item)
        if kind in (list, tuple, dict, str, bytes):
            return self._shared(item) if len(item) > _LARGE else None
        if kind in SCALARS:
            return None
        if kind in (set, frozenset) and self.fast:
            return kind.__name__, sorted(map(self._part, item))
        if kind is CodeType:
            fields = "code flags consts names varnames freevars argcount kwonlyargcount exceptiontable"
            return [getattr(item, f"co_{field}") for field in fields.split()]
        if kind is TypeVar:
            return item.__name__
        if isinstance(item, type | FunctionType):
            return self._definition(item)
        # Arrays and tables, but not a NumPy scalar.
        return self._shared(item) if hasattr(kind, "shape") and hasattr(kind, "__len__") else None

    def _part(self, value: Any) -> bytes:
        return _Hasher(self._digests, self._outer | self._met.keys(), True).of(value)

    def _shared(self, item: Any) -> bytes | None:
        if not self.fast or item is self._top:
            return None
        known = self._digests.large
        _, found, times = known.pop(id(item)) if id(item) in known else (item, self._part(item), 0)
        known[id(item)] = item, found, times + 1
        if len(known) > _REMEMBERED:  # copies that pickling made must not pile up
            del known[next(iter(known))]
        return found

    def _definition(self, item: Any) -> Any:
        """Return what counts of a class or function, or None if an import finds it."""
        if self._digests.by_name and isinstance(item, type) and (name := name_of(item)):
            self._digests.named[name] = item
            return name
        if id(item) in self._met:
            return self._met[id(item)][0]
        reduced = self.reducer_override(item)
        if reduced is NotImplemented or len(reduced) < 3:
            self._digests.named[f"{item.__module__}:{item.__qualname__}"] = item
            return None
        if id(item) in self._outer:
            return item.__qualname__
        self._met[id(item)] = len(self._met), item
        members, slots = reduced[2]
        used = slots.pop("__globals__", {})  # in the order of a set
        state = [
            [(name, part[name]) for name in sorted(part, key=str) if name not in _INCIDENTAL]
            for part in (members, slots, used)
        ]
        if isinstance(item, FunctionType):
            return item.__code__, state
        return [part for part in reduced[1] if not (type(part) is str and RANDOM_ID.fullmatch(part))], state
