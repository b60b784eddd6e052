"""The rows of a CSV file as a job gets them: every cell is text, with its stray bytes as they are."""

from collections import Counter
from collections.abc import Callable, Sequence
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
