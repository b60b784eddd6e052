"""One step of an mrjob program."""

import shlex
from collections.abc import Callable
from typing import Any

from p2pmr.errors import BadInput

ROLES = ("mapper", "combiner", "reducer")
COMMANDS = tuple(role + suffix for role in ROLES for suffix in ("_cmd", "_pre_filter"))
METHODS = (*(role + suffix for role in ROLES for suffix in ("", "_init", "_final")), "mapper_raw", *COMMANDS)


class MRStep:
    """One step, made of a `mapper`, a `combiner`, a `reducer` and `jobconf`.

    Each of the three may have `_init`, `_final` and `_pre_filter`, or be a `_cmd`. `mapper_raw` takes files.
    """

    def __init__(self, **parts: Any) -> None:
        for name, part in parts.items():
            if name not in (*METHODS, "jobconf") and part is not None:
                raise BadInput(f"p2pmr.mrjob does not support {name} in an MRStep")
        if parts.keys().isdisjoint(METHODS):
            raise BadInput("an MRStep needs a mapper, a combiner or a reducer")
        given = {
            name: part() if name in COMMANDS and callable(part) else part for name, part in parts.items()
        }
        self._parts = {name: part for name, part in given.items() if part}
        clashes = [(f"{role}_cmd", name) for role in ROLES for name in self._parts if name.startswith(role)]
        for one, other in (*clashes, ("mapper_raw", "mapper"), ("mapper_raw", "mapper_pre_filter")):
            if one != other and self[one] and self[other]:
                raise BadInput(f"a step cannot have both {one} and {other}")

    def __getitem__(self, name: str) -> Any:
        return self._parts.get(name)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, MRStep) and self._parts == other._parts

    def __repr__(self) -> str:
        return f"MRStep({', '.join(f'{name}={part!r}' for name, part in self._parts.items())})"

    def methods(self, role: str) -> tuple[Callable[..., Any] | None, ...]:
        """Return the methods that a role runs first, for each record, file or key, and last."""
        return self[f"{role}_init"], self[role] or self[f"{role}_raw"], self[f"{role}_final"]

    def commands(self) -> dict[str, list[str]]:
        """Return the words of each command by its hook. Only a filter is run by a shell."""
        return {name: _words(name, self[name]) for name in COMMANDS if self[name]}

    def has(self, role: str) -> bool:
        return any(name.startswith(role) for name in self._parts)


def _words(hook: str, command: Any) -> list[str]:
    if isinstance(command, list | tuple):
        return list(map(str, command))
    if not (isinstance(command, str) and command.strip()):
        raise BadInput(f"{hook} must be a command, not {command!r}")
    try:
        return shlex.split(command) if hook.endswith("_cmd") else ["/bin/sh", "-ec", command]
    except ValueError as error:
        raise BadInput(f"cannot split {hook}, `{command}`, into words: {error}") from None
