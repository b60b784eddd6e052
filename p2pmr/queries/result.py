"""The answers that a caller gets: a query's result, and the pool's members."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from p2pmr import values
from p2pmr.common.python_options import public
from p2pmr.errors import Incomplete
from p2pmr.queries.node.query import Form
from p2pmr.queries.task import CutTable, Edge, Table


class MemberInfo(NamedTuple):
    name: str
    address: str
    status: str
    """"alive", "suspect", "dead", "stopped", "unknown" or "unable"."""
    tags: dict[str, str]
    ring_address: str
    certificate: str = ""
    """The name in its certificate, by which it is revoked."""
    version: str = ""
    """The version of p2pmr that it runs, or last ran. A record that 0.1.0 wrote has none."""


class Members(list[MemberInfo]):
    """A list of peers."""

    scope = ""
    """The target to which the caller's credentials, and so this list, are limited, if they are."""


@dataclass(frozen=True)
class Result:
    """A query's answer. Each peer counts in exactly one of `answered`, `failed`, `missing` and `skipped`."""

    answered: int
    failed: dict[str, str]
    why_missing: dict[str, str]
    skipped: list[str]
    stopped_early: bool
    height: int
    """The hops from the entry peer to the farthest peer that replied."""
    elapsed: float
    data: bytes = field(repr=False)
    form: Form = field(default="value", repr=False)
    partial: bool = field(default=False, repr=False)
    tree: list[Edge] = field(default_factory=list, repr=False)
    """With `trace`: each peer that was called, once. The first is the entry peer, whose parent is ""."""
    notes: dict[str, list[str]] = field(default_factory=dict)
    """What maps said about their input without failing: each text, with the peers that said it."""
    scope: str = ""
    """The target to which the caller's credentials are limited, if they are. No other peer was asked."""

    @property
    def missing(self) -> list[str]:
        return list(self.why_missing)

    @property
    def complete(self) -> bool:
        return not (self.failed or self.why_missing)

    @cached_property
    @public(of_tasks=True)
    def value(self) -> Any:
        """The reduced value of the peers that answered, or None if none did."""
        if not (self.complete or self.partial):
            absent = [
                f"{name}: {why.splitlines()[-1]}" for name, why in (self.failed | self.why_missing).items()
            ]
            shown = "; ".join(absent[:5]) + (f"; and {len(absent) - 5} more" if len(absent) > 5 else "")
            raise Incomplete(f"the answer is incomplete ({shown}); pass partial=True to read its value")
        if self.form == "json":
            return self.data.decode()
        value = values.decode(self.data)
        if self.form != "rendered" or isinstance(value, str):
            return value
        return (CutTable if value[3:] else Table)(*value[:3])


def json_of(result: Result) -> str:
    """Return the value and who is in it as one JSON object, which is what `--json` prints."""
    fields = ("complete", "answered", "missing", "failed", "skipped", "stopped_early", "height", "elapsed")
    tree = {"tree": [_edge_json(edge) for edge in result.tree]} if result.tree else {}
    scope = {"scope": result.scope} if result.scope else {}
    rest = values.to_json({name: getattr(result, name) for name in (*fields, "notes")} | scope | tree)
    value = result.value if result.form == "json" else values.to_json(result.value)
    return f'{{"value": {value}, {rest[1:]}'


def _edge_json(edge: Edge) -> dict[str, Any]:
    return edge._asdict() | {"seconds": edge.seconds if edge.seconds < math.inf else None}
