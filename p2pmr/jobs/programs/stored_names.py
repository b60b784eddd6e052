"""Translates between our classes and functions and the names by which a stored job knows them.

A stored job outlives releases, so it names no module of ours. The table is `p2pmr.STORED_NAMES`.
"""

import decimal
import io
import pickle
from collections.abc import Sequence
from pkgutil import resolve_name
from typing import Any

import p2pmr

_NAMES = {place: name for name, place in p2pmr.STORED_NAMES.items()}


def is_ours(module: str) -> bool:
    return module.startswith("p2pmr.")


def name_of(item: Any) -> str | None:
    """Return the stored name of a class or function, or None if it has none."""
    module, name = getattr(item, "__module__", None), item.__qualname__
    if not (isinstance(module, str) and is_ours(module)):
        return None
    is_public = name in p2pmr.__all__ and getattr(p2pmr, name) is item
    return name if is_public else _NAMES.get(f"{module}:{name}")


def find(name: str) -> Any:
    """Return what a stored name stands for. The jobs of other packages are stored as MODULE:NAME."""
    return getattr(p2pmr, name) if name in p2pmr.__all__ else resolve_name(p2pmr.STORED_NAMES.get(name, name))


def unpickled(body: bytes, shared: Sequence[Any] = ()) -> Any:
    """Return a stored class, and adopt the decimal context that may follow it."""

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, name: str | int) -> Any:
            return shared[name] if isinstance(name, int) else find(name)

    # The store is trusted: it is where a job's code comes from.
    job = Unpickler(file := io.BytesIO(body)).load()
    if context := file.read():
        decimal.setcontext(pickle.loads(context))
    return job
