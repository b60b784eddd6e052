"""What was run from the page, in files that only their owner can read.

Each entry has a file of its own, so dashboards that run side by side lose none of each other's.
"""

import hashlib
import time
from contextlib import suppress
from typing import Any

import msgspec

from p2pmr.common import home
from p2pmr.errors import BadInput
from p2pmr.ui.forms import Form

FORMAT = 1
MAX_ENTRIES = 200


class History:
    def __init__(self) -> None:
        self._folder = home.folder() / "history"
        self._commands: dict[str, dict[str, Any]] = {}
        """A command may hold a secret, so it is never written to disk."""

    def add(self, form: Form) -> None:
        """Put a form first. One that was run before moves up."""
        id = hashlib.sha256(msgspec.json.encode(form, order="sorted")).hexdigest()[:32]
        entry = {"time": time.time(), "form": msgspec.to_builtins(form)}
        if form.task == "exec":
            self._commands[id] = entry
        else:
            home.write_record(self._folder / f"{id}.json", FORMAT, entry)
        for old in self.entries()[MAX_ENTRIES:]:
            self.remove(old["id"])

    def entries(self) -> list[dict[str, Any]]:
        """Return the entries, newest first."""
        found = self._commands.copy()
        for path in self._folder.glob("*.json"):
            with suppress(BadInput):  # one that is damaged, or from a later version, hides no other
                if record := home.read_record(path, FORMAT):
                    found[path.stem] = record
        return sorted(({"id": id, **entry} for id, entry in found.items()), key=lambda entry: -entry["time"])

    def remove(self, id: str | None = None) -> None:
        """Remove one entry, or all."""
        self._commands = {key: entry for key, entry in self._commands.copy().items() if id not in (None, key)}
        for path in self._folder.glob("*.json"):
            if id in (None, path.stem):
                try:
                    path.unlink(missing_ok=True)
                except OSError as error:
                    raise BadInput(f"cannot remove {path}: {error.strerror}") from None
