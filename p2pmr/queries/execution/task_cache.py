"""`ctx.cache`, whose entries remember which shared files the call that stored them read.

A map may cache its share of some files. When it uses that again, it relies on the other peers to cover the
rest just as it did the first time.
"""

from collections.abc import Iterator, MutableMapping
from typing import Any

from p2pmr.files.shared.input_reports import Calls


class TaskCache(MutableMapping[Any, Any]):
    """One call's view of the task's `entries`. `calls` are its own shared reads, made before or after."""

    def __init__(self, entries: MutableMapping[Any, tuple[Any, Calls]], calls: Calls) -> None:
        self._entries, self._calls = entries, calls
        self.recalled: Calls = {}
        """The shared reads behind the entries that this call has used."""

    def __getitem__(self, key: Any) -> Any:
        value, calls = self._entries[key]
        for readers, made in calls.items():
            self.recalled.setdefault(readers, set()).update(made)
        return value

    def __setitem__(self, key: Any, value: Any) -> None:
        self._entries[key] = value, self.recalled if self.recalled and not self._calls else self._calls

    def __delitem__(self, key: Any) -> None:
        del self._entries[key]

    def __contains__(self, key: Any) -> bool:
        return key in self._entries

    def __iter__(self) -> Iterator[Any]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)
