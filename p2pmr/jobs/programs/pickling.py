"""A job's class as bytes: those that are stored, and those by which two jobs are compared."""

import contextlib
import decimal
import dis
import hashlib
import io
import pickle
from collections.abc import Iterator
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

from cloudpickle import cloudpickle

from p2pmr.errors import BadInput
from p2pmr.jobs import keys
from p2pmr.jobs.programs import packages, stored_names

_GUESSED = "_cloudpickle_submodules"
"""Loaded modules that a function may mean by an attribute: `p2pmr.values`, if it calls `counts.values()`."""


@contextlib.contextmanager
def by_value(module: ModuleType) -> Iterator[None]:
    """Has what `module` defines pickled whole, and not by its name."""
    with contextlib.ExitStack() as stack:
        if module.__name__ not in cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(module)
            stack.callback(cloudpickle.unregister_pickle_by_value, module)
        yield


def pickled(job: type) -> bytes:
    """Returns the class, and after it the caller's decimal context if that is not Python's own."""
    _Stored(file := io.BytesIO()).dump(job)
    return file.getvalue() + _decimal_context()


def _decimal_context() -> bytes:
    traps = [decimal.InvalidOperation, decimal.DivisionByZero, decimal.Overflow]
    usual = decimal.Context(28, decimal.ROUND_HALF_EVEN, -999_999, 999_999, 1, 0, [], traps)
    (context := decimal.getcontext().copy()).clear_flags()
    return b"" if repr(context) == repr(usual) else pickle.dumps(context, 4)


def digest(job: type) -> bytes:
    """Without the random ids that cloudpickle gives to classes."""
    _Steady(file := io.BytesIO()).dump(job)
    body = file.getvalue() + _decimal_context()
    for tracking_id in list(cloudpickle._DYNAMIC_CLASS_TRACKER_BY_ID):
        body = body.replace(tracking_id.encode(), b"")
    return hashlib.sha256(body).digest()


def modules(job: type) -> set[str]:
    """Returns the top-level modules that a worker imports to load the class and to run its functions."""
    (pickler := _Noting(io.BytesIO())).dump(job)
    return {name.partition(".")[0] for name in pickler.modules}


class _Stored(cloudpickle.Pickler):  # type: ignore[misc]
    def persistent_id(self, item: Any) -> Any:
        return stored_names.name_of(item) if isinstance(item, type | FunctionType) else None

    def reducer_override(self, item: Any) -> Any:
        reduced = super().reducer_override(item)
        if isinstance(item, FunctionType) and reduced is not NotImplemented:
            _, slots = reduced[2]
            slots[_GUESSED] = list(filter(self.keeps, slots[_GUESSED]))
        return reduced

    def keeps(self, module: ModuleType) -> bool:
        """The modules of `p2pmr.mrjob` that a program can name are public, and so stay where they are."""
        return not stored_names.is_ours(module.__name__) or module.__name__.startswith("p2pmr.mrjob")


class _Noting(_Stored):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.modules: set[str] = set()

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


class _Steady(_Stored):
    """The same in every process, whatever the order of its sets and whatever else it has imported."""

    def persistent_id(self, item: Any) -> Any:
        if type(item) in (set, frozenset):
            with contextlib.suppress(BadInput):
                return type(item).__name__, sorted(item, key=keys.encode)
        return super().persistent_id(item)

    def keeps(self, module: ModuleType) -> bool:
        return False
