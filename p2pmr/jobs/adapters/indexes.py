"""Refuses pandas columns that pandas would pair by their labels, since a job pairs them by position."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from p2pmr.errors import BadInput


def check(item: Any) -> None:
    """Raise BadInput if two columns of what a batch mapper yielded have the same labels in another order."""
    for first, index in pairwise(_indexes(item)):
        if not index.equals(first) and index.isin(first).all() and len(index) == len(first):
            raise BadInput(
                "a batch mapper yielded pandas columns whose rows are in different orders; take them from "
                "one DataFrame, or call `.to_numpy()` on them to pair them by position"
            )


def _indexes(data: Any) -> Iterator[Any]:
    if isinstance(data, tuple | dict):
        for part in data.values() if isinstance(data, dict) else data:
            yield from _indexes(part)
    elif hasattr(data, "iloc"):
        yield data.index
