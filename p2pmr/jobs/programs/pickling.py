"""Pickles a job's class, to store it and to tell whether two jobs are the same."""

import contextlib
import decimal
import dis
import hashlib
import io
import marshal
import pickle
import re
from collections.abc import Iterator, Sequence
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any, TypeVar

import cloudpickle

from p2pmr.errors import BadInput
from p2pmr.jobs import keys
from p2pmr.jobs.programs import packages, stored_names

RANDOM_ID = re.compile("[0-9a-f]{32}")


@contextlib.contextmanager
def by_value(module: ModuleType) -> Iterator[None]:
    """Pickle what `module` defines by value, and not by name, within this context."""
    with contextlib.ExitStack() as stack:
        if module.__name__ not in cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(module)
            stack.callback(cloudpickle.unregister_pickle_by_value, module)
        yield


def pickled(job: type, shared: Sequence[Any] = ()) -> bytes:
    """Return the class without the `shared` objects, and then any decimal context that the caller has set."""
    _WithFileNames(file := io.BytesIO(), shared).dump(job)
    return file.getvalue() + _decimal_context()


def _decimal_context() -> bytes:
    traps = [decimal.InvalidOperation, decimal.DivisionByZero, decimal.Overflow]
    usual = decimal.Context(28, decimal.ROUND_HALF_EVEN, -999_999, 999_999, 1, 0, [], traps)
    (context := decimal.getcontext().copy()).clear_flags()
    return b"" if repr(context) == repr(usual) else pickle.dumps(context, 4)


def digest(job: type) -> bytes:
    """Return a hash of the class that is the same in every process that defines it alike."""
    (pickler := _Repeatable(file := io.BytesIO())).dump(job)
    body = file.getvalue() + _decimal_context()
    for random_id in pickler.random_ids:
        body = body.replace(random_id.encode(), b"")
    return hashlib.sha256(body).digest()


def modules(value: object) -> set[str]:
    """Return the top-level modules that a worker imports to load a value and to run its functions."""
    return ModuleFinder().of(value)


class _Stored(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles our own classes and functions by their stored names."""

    def persistent_id(self, item: Any) -> Any:
        return stored_names.name_of(item) if isinstance(item, type | FunctionType) else None

    def reducer_override(self, item: Any) -> Any:
        reduced = super().reducer_override(item)
        if isinstance(item, FunctionType) and reduced is not NotImplemented:
            # A function's state lists the loaded modules that it may mean by an attribute, such as
            # `p2pmr.values` if it calls `counts.values()`. None of a function's own slots is a list.
            _, slots = reduced[2]
            for guessed in (slot for slot in slots.values() if type(slot) is list):
                guessed[:] = filter(self.keeps, guessed)
        return reduced

    def keeps(self, module: ModuleType) -> bool:
        """Say whether to store a module that a function may mean.

        Of ours, only mrjob's are public and never move.
        """
        return not stored_names.is_ours(module.__name__) or module.__name__.startswith("p2pmr.mrjob")


class _WithFileNames(_Stored):
    """Keeps the file of each function, which tracebacks need and cloudpickle drops."""

    def __init__(self, file: io.BytesIO, shared: Sequence[Any]) -> None:
        super().__init__(file)
        self._numbers = {id(item): number for number, item in enumerate(shared)}

    def persistent_id(self, item: Any) -> Any:
        return self._numbers.get(id(item), super().persistent_id(item))

    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, CodeType):
            return marshal.loads, (marshal.dumps(item),)
        return super().reducer_override(item)


class ModuleFinder(_Stored):
    """Collects the modules that a pickle refers to."""

    def __init__(self) -> None:
        super().__init__(io.BytesIO())
        self.modules: set[str] = set()

    def of(self, value: object) -> set[str]:
        self.dump(value)
        return {name.partition(".")[0] for name in self.modules}

    def reducer_override(self, item: Any) -> Any:
        reduced = super().reducer_override(item)
        if isinstance(item, ModuleType):
            if item.__name__ not in cloudpickle.list_registry_pickle_by_value():
                self.modules.add(item.__name__)
        elif isinstance(item, CodeType):
            self.modules.update(op.argval for op in dis.get_instructions(item) if op.opname == "IMPORT_NAME")
            if {"import_module", "__import__"}.intersection(item.co_names):
                self.modules.add(packages.ANY)
        elif reduced is NotImplemented and isinstance(item, type | FunctionType | BuiltinFunctionType):
            self.modules.add(item.__module__ or "")
        return reduced


class _Repeatable(_Stored):
    """Writes the same bytes in every process, except for the ids that it collects in `random_ids`."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.random_ids: set[str] = set()

    def reducer_override(self, item: Any) -> Any:
        # cloudpickle passes a random id to the call that rebuilds a class or a type variable.
        reduce = self.dispatch_table[TypeVar] if type(item) is TypeVar else super().reducer_override
        reduced = reduce(item)
        if isinstance(item, type | TypeVar) and reduced is not NotImplemented:
            self.random_ids.update(
                text for text in reduced[1] if type(text) is str and RANDOM_ID.fullmatch(text)
            )
        return reduced

    def persistent_id(self, item: Any) -> Any:
        if type(item) in (set, frozenset):
            with contextlib.suppress(BadInput):
                return type(item).__name__, sorted(item, key=keys.encode)
        return super().persistent_id(item)

    def keeps(self, module: ModuleType) -> bool:
        return False
