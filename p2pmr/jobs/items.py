"""Checking that the `items` of a job are a list of records."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from p2pmr.errors import BadInput


def listed(items: Iterable[Any] | None) -> list[Any] | None:
    """Return the records. Raises BadInput for a thing that a loop would not take apart into its records."""
    if items is None:
        return None
    if remedy := _remedy(items):
        raise BadInput(f"items takes a list of records, not this {type(items).__name__}: {remedy}")
    return list(items)


def _remedy(items: Any) -> str:
    """Return the right spelling, if this is a wrong one. Tables are known by their methods."""
    kind = type(items)
    if isinstance(items, str | bytes | bytearray | os.PathLike):
        return "write inputs=PATH for files, or items=text.splitlines() for the lines of a text"
    if isinstance(items, Mapping):
        return "write items=list(d.items()) for its pairs, or items=list(d) for its keys"
    if hasattr(kind, "to_pylist"):
        return "write items=table.to_pylist()"
    if hasattr(kind, "to_dicts"):
        return "write items=df.to_dicts()"
    if hasattr(kind, "itertuples"):
        return 'write items=df.to_dict("records")'
    if hasattr(kind, "to_frame") and hasattr(kind, "items"):
        # Row numbers are no data, so a Series that has only those for labels is a list of its values.
        has_labels = items.index.dtype.kind not in "iu" or items.index.name is not None
        return "write items=list(series.items()) to keep its labels, or items=series.tolist()" * has_labels
    return "" if hasattr(kind, "__iter__") or hasattr(kind, "__getitem__") else "write items=[record]"
