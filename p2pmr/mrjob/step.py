"""One step of an mrjob program."""

from collections.abc import Callable
from typing import Any

from p2pmr.errors import BadInput

ROLES = ("mapper", "combiner", "reducer")
METHODS = tuple(role + suffix for role in ROLES for suffix in ("", "_init", "_final"))


class MRStep:
    """One step, made of `mapper`, `combiner` and `reducer`, each with `_init` and `_final`, and `jobconf`."""

    def __init__(self, **parts: Any) -> None:
        for name, part in parts.items():
            if name not in (*METHODS, "jobconf") and part is not None:
                raise BadInput(f"p2pmr.mrjob does not support {name} in an MRStep")
        if parts.keys().isdisjoint(METHODS):
            raise BadInput("an MRStep needs a mapper, a combiner or a reducer")
        self._parts = {name: part for name, part in parts.items() if part}

    def __getitem__(self, name: str) -> Any:
        return self._parts.get(name)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, MRStep) and self._parts == other._parts

    def __repr__(self) -> str:
        return f"MRStep({', '.join(f'{name}={part!r}' for name, part in self._parts.items())})"

    def methods(self, role: str) -> tuple[Callable[..., Any] | None, ...]:
        """Return the methods that a role runs first, for each record or key, and last."""
        return self[f"{role}_init"], self[role], self[f"{role}_final"]

    def has(self, role: str) -> bool:
        return any(self.methods(role))
