"""The caller's side of the task `sql`: its arguments, and its result as an Arrow table."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, Self

from p2pmr import values
from p2pmr.errors import BadInput
from p2pmr.queries.client.request import Options
from p2pmr.queries.execution.calls import Field
from p2pmr.queries.result import Result

Params = Sequence[Any] | Mapping[str, Any] | None


class SqlOptions(Options, total=False):
    """The keyword arguments of `sql`."""

    tables: Mapping[str, Any] | None
    """Small tables to join with, by name. Each is anything that `pyarrow.table` takes."""
    query_zone: str | None
    """The time zone of the query and its output. This machine's by default."""
    explain: bool
    """Give the lines of the plan as the rows, and run nothing."""


@dataclass(frozen=True)
class SqlResult(Result):
    """A Result whose value is a `pyarrow.Table`."""

    @classmethod
    def of(cls, result: Result) -> Self:
        return cls(**{field.name: getattr(result, field.name) for field in fields(result)})

    @cached_property
    def value(self) -> Any:
        """The answer over the rows of the peers that answered, or None if none did."""
        from p2pmr.tables import ipc

        whole = super().value
        return ipc.table_from(whole["arrow"]) if whole and self.form == "value" else whole

    @cached_property
    def lines(self) -> dict[str, Any] | None:
        """How many lines were `read`, `used` and `filtered`, and the `unusable` ones with `examples`."""
        whole = values.from_json(self.data.decode()) if self.form == "json" else values.decode(self.data)
        return whole["lines"] if isinstance(whole, dict) else None


def split(query: str, params: Params, given: SqlOptions) -> tuple[dict[str, Any], Options]:
    """Return the task's `map_arg`, and the options that are those of `run`."""
    options: Any = dict(given)
    if isinstance(params, str | bytes):
        raise BadInput("params must be a list or a dict of values")
    argument = {
        "query": query,
        "params": params if params is None else dict(params) if isinstance(params, Mapping) else list(params),
        "tables": {
            name: _encoded(name, table) for name, table in (options.pop("tables", None) or {}).items()
        },
        "query_zone": options.pop("query_zone", None) or local_zone(),
        # A repeat under one id must have the same arguments, so it leaves the time to the peers.
        "now": None if options.get("query_id") else datetime.now(UTC),
        "explain": options.pop("explain", False),
        "output": "arrow" if options.get("form", "value") == "value" else "rows",
    }
    return argument, options


def with_own_zone(fields: Sequence[Field], given: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments with this machine's zone for their times, as in `p2pmr sql`, if they name none."""
    needs_zone = given.keys() & {"since", "until", "every"} and not given.keys() & {"zone", "query_zone"}
    if not needs_zone or all(field.name != "query_zone" for field in fields):
        return given
    return given | {"query_zone": local_zone()}


def local_zone() -> str:
    """Return the name of this machine's time zone, or if it has none, its present offset."""
    import zoneinfo

    setting = os.environ.get("TZ", "/etc/localtime").removeprefix(":")
    name = os.path.realpath(setting).rpartition("/zoneinfo/")[2] if setting.startswith("/") else setting
    with suppress(ValueError, OSError, zoneinfo.ZoneInfoNotFoundError):
        return zoneinfo.ZoneInfo(name.removeprefix("posix/")).key
    offset = datetime.now().astimezone().isoformat()[-6:]
    return "UTC" if offset == "+00:00" else offset


def _encoded(name: str, table: Any) -> bytes:
    import pyarrow as pa

    from p2pmr.tables import ipc

    try:
        return ipc.table_bytes(pa.table(table))
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise BadInput(f"cannot use the table {name!r}: {error}") from None
