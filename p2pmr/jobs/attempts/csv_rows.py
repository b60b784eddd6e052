"""The rows of a CSV file as a job gets them: every cell is text, with its stray bytes as they are."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import pyarrow as pa

from p2pmr.errors import BadInput
from p2pmr.jobs.shuffle import arrow_types


def check_header(path: str, header: Sequence[str]) -> None:
    """Raise BadInput unless the names can be the keys of a dict."""
    for title, times in Counter(header).items():
        if times > 1:
            raise BadInput(
                f"{path}: the header has the name {title!r} {times} times; it must be the first row"
            )
        if any("\udc80" <= letter <= "\udcff" for letter in title):
            raise BadInput(f"{path}: its header is not UTF-8; give --encoding, such as cp1252 for Excel")


def spellings(header: Sequence[str], first: Sequence[str]) -> dict[str, str]:
    """Return how the `first` header spells each name that this one has in another case.

    Nothing is returned for another table, in which each header has a name that the other lacks, nor if case
    tells two columns of one header apart.
    """
    own, usual = ({title.casefold(): title for title in each} for each in (header, first))
    is_same_table = own.keys() <= usual.keys() or usual.keys() <= own.keys()
    if not is_same_table or len(own) < len(header) or len(usual) < len(first):
        return {}
    return {title: usual[name] for name, title in own.items() if usual.get(name, title) != title}


def renamed(rows: Sequence[dict[str, Any]], names: Mapping[str, str]) -> list[dict[str, Any]]:
    titles = tuple(names.get(title, title) for title in rows[0]) if rows else ()
    return [_row_class(titles)(dict(zip(titles, row.values(), strict=True))) for row in rows]


def to_dicts(batch: pa.RecordBatch) -> list[dict[str, Any]]:
    """Return a dict for each row, in which a column is also found by its name in another case."""
    return arrow_types.to_dicts(batch, _row_class(tuple(batch.column_names)))


@lru_cache(8)
def _row_class(header: tuple[str, ...]) -> Callable[[dict[str, Any]], dict[str, Any]]:
    titles = {title.casefold(): title for title in reversed(header)}
    get, has = dict.get, dict.__contains__

    def spelled(row: dict[str, Any], key: Any) -> Any:
        return titles.get(key.casefold(), key) if isinstance(key, str) and not has(row, key) else key

    class Row(dict[str, Any]):
        __slots__ = ()

        def __missing__(self, key: Any) -> Any:
            if has(self, title := spelled(self, key)):
                return self[title]
            raise KeyError(key)

        def __contains__(self, key: Any) -> bool:
            return has(self, key) or has(self, spelled(self, key))

        def get(self, key: Any, default: Any = None) -> Any:
            return get(self, key) or get(self, spelled(self, key), default)

        def pop(self, key: Any, *default: Any) -> Any:
            return super().pop(spelled(self, key), *default)

        def __reduce__(self) -> Any:
            return dict, (dict(self),)

    return Row
