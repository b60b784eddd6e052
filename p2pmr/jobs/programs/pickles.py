"""Pickles a function and its items for the workers, and its results for the caller."""

import contextlib
import inspect
import io
import linecache
import marshal
import pickle
import sys
from collections.abc import Sequence
from functools import lru_cache
from operator import attrgetter, call
from pkgutil import resolve_name
from types import CodeType
from typing import Any, NamedTuple

import cloudpickle

Names = dict[type, str]
"""The MODULE:NAME by which the caller finds each class that it sent by value."""
SCALARS = frozenset({type(None), bool, int, float, str, bytes})
CACHED = type(lru_cache(id))
_GENERATORS = {"Random": "random", "RandomState": "numpy.random"}


def name_of(kind: type) -> str | None:
    """Return the MODULE:NAME under which this process finds the class, if it has any."""
    with contextlib.suppress(AttributeError, KeyError):
        if attrgetter(kind.__qualname__)(sys.modules[kind.__module__]) is kind:
            return f"{kind.__module__}:{kind.__qualname__}"
    return None


def sent(value: Any, shared: Sequence[Any] = ()) -> bytes:
    """Return the bytes that `received` reads. Both are given the `shared` objects, which are left out."""
    file = io.BytesIO()
    pickler = _SharingSender(file, shared) if shared else Sender(file)
    pickler.dump(value)
    pickler.dump((pickler.names, pickler.sources))
    return file.getvalue()


def received(data: bytes, shared: Sequence[Any] = ()) -> tuple[Any, Names, dict[str, list[str]]]:
    """Return the value, the names of its classes, and the lines of each file that its code is from."""

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, number: int) -> Any:
            return shared[number]

    unpickler = Unpickler(io.BytesIO(data))
    return unpickler.load(), *unpickler.load()


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Mends two things that cloudpickle sends in a way that fails in a worker."""

    def reducer_override(self, item: Any) -> Any:
        kind = type(item)
        if kind is CACHED and (item.__module__ == "__main__" or "<locals>" in item.__qualname__):
            return call, (_CacheDecorator(**item.cache_parameters()), item.__wrapped__)
        # After `from random import random`, each worker would get a copy of one state, and the same numbers.
        if (module := _GENERATORS.get(kind.__name__)) and module in sys.modules:
            name = f"{module}:random.__self__"
            if item is resolve_name(name):
                return resolve_name, (name,)
        return super().reducer_override(item)


class _CacheDecorator(NamedTuple):
    """Unpickles as `lru_cache(maxsize, typed)`, so that a stored job names no module of ours."""

    maxsize: int | None
    typed: bool

    def __reduce__(self) -> Any:
        return lru_cache, tuple(self)


class Sender(Pickler):
    """Notes the classes and the source files that `received` returns with the value."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.names, self.sources = Names(), dict[str, list[str]]()

    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, CodeType):
            if item.co_filename not in self.sources:
                self.sources[item.co_filename] = _source(item)
            return marshal.loads, (marshal.dumps(item),)  # cloudpickle would drop the file's name
        reduced = super().reducer_override(item)
        if reduced is not NotImplemented and isinstance(item, type) and (name := name_of(item)):
            self.names[item] = name
        return reduced


class _SharingSender(Sender):
    def __init__(self, file: io.BytesIO, shared: Sequence[Any]) -> None:
        super().__init__(file)
        self._numbers = {id(item): number for number, item in enumerate(shared)}

    def persistent_id(self, item: Any) -> int | None:
        return self._numbers.get(id(item))


def _source(code: CodeType) -> list[str]:
    """Return the lines of the code's file or notebook cell. Only `inspect` finds those of a newer REPL."""
    with contextlib.suppress(OSError):
        return linecache.getlines(code.co_filename) or inspect.findsource(code)[0]
    return []


class Returner(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles results. The caller's classes go by name, so a kept result is of a later caller's class."""

    def __init__(self, names: Names | None) -> None:
        """`names` is None in the caller's own process."""
        self._file, self._names = io.BytesIO(), names
        super().__init__(self._file)

    def dumps(self, value: Any) -> bytes:
        if type(value) in SCALARS:
            return pickle.dumps(value)
        try:
            self.dump(value)
            return self._file.getvalue()
        finally:
            self.memo = dict[int, Any]()  # `clear_memo` keeps the table as large as it has ever been
            self._file.seek(0)
            self._file.truncate()

    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, type):
            is_callers = self._names is None and item.__module__ == "__main__"
            if name := name_of(item) if is_callers else (self._names or {}).get(item):
                return resolve_name, (name,)
        return super().reducer_override(item)
