"""Settles the columns and types of a query's tables for the whole pool, and plans the query with them.

The survey takes them from samples. If those prove too few, the maps describe their whole files in place of
giving rows, and the query runs again with what they found.
"""

import time
from datetime import UTC, datetime, timedelta
from functools import cache, lru_cache
from statistics import median_low
from typing import Any

import pyarrow as pa
from msgspec import Struct, convert, to_builtins

import p2pmr
from p2pmr.errors import BadInput
from p2pmr.files.patterns import NoMatch
from p2pmr.tables import ipc, sql
from p2pmr.tables.registry import format_of
from p2pmr.tables.scan import describe
from p2pmr.tables.schemas import merge_schemas
from p2pmr.tables.source import Source
from p2pmr.tables.system.table import SystemTable
from p2pmr.tables.times import zone_named


class Widening(Struct, frozen=True):
    """The schemas with which the query must run again."""

    schemas: list[bytes | None]
    is_whole: bool
    """Whether all peers have described their whole files, and not only those where a cell did not fit."""
    why: str

    def merged(self, other: "Widening") -> "Widening":
        schemas = list(map(_merged, self.schemas, other.schemas))
        return Widening(schemas, self.is_whole and other.is_whole, max(self.why, other.why))


class NeedsWholeFiles(Exception):
    """The query cannot be planned from samples."""


def survey(ctx: p2pmr.Context) -> dict[str, Any]:
    """Return this peer's clock, and for each table its sampled schema or why it has no file.

    It also names what its system tables describe, so that peers of one host find each other.
    """
    try:
        sources = statement_of(ctx).sources
    except BadInput:  # the maps meet it again, and have `finish` say it once
        sources = ()
    schemas, unmatched = _describe(ctx, sources, whole=False)
    views = (
        view for each in map(format_of, sources) if isinstance(each, SystemTable) for view in each.views()
    )
    return {
        "schemas": schemas,
        "unmatched": unmatched,
        "clocks": [] if ctx.map_arg.now else [time.time()],
        "first_to_see": dict.fromkeys(views, ctx.peer.name),
    }


def merge_surveys(a: dict[str, Any], b: dict[str, Any]) -> dict[str, Any]:
    first, other = a["first_to_see"], b["first_to_see"]
    return {
        "first_to_see": first | {view: min(name, first.get(view, name)) for view, name in other.items()},
        "schemas": list(map(_merged, a["schemas"], b["schemas"])),
        "unmatched": list(map(min, a["unmatched"], b["unmatched"])),
        "clocks": a["clocks"] + b["clocks"],
    }


def statement_of(ctx: p2pmr.Context) -> sql.Statement:
    """Return the caller's statement. Raises BadInput if it is wrong whatever the peers hold."""
    args = ctx.map_arg
    if ctx.memory_limit:
        _limit_engine(ctx.memory_limit)
    tables = {name: _callers_table(name, rows) for name, rows in args.tables.items()}
    statement = sql.parse(args.query, args.params, tables)
    for source in statement.sources:
        format_of(source)
    _zone_name(args.query_zone)
    return statement


def plan_of(ctx: p2pmr.Context) -> sql.Plan:
    """Return the plan, which every peer makes for itself, since no caller signed the survey's fold.

    Raises BadInput if the query is wrong, and NeedsWholeFiles if only those can tell.
    """
    statement, widening = statement_of(ctx), _widening(ctx)
    schemas = []
    for data, why in zip(_settled(ctx), ctx.survey["unmatched"], strict=True):
        if data is None:
            raise BadInput(f"{why}; it matches on no peer")
        schemas.append(ipc.schema_from(data))
    is_sampled = not (widening and widening.is_whole) and any(source.paths for source in statement.sources)
    now = ctx.map_arg.now or datetime.fromtimestamp(median_low(ctx.survey["clocks"]), UTC)
    try:
        plan = sql.plan(statement, schemas, now, _zone_name(ctx.map_arg.query_zone))
    except BadInput as error:
        if is_sampled and (
            any(map(_has_open_types, schemas)) or _may_be_unsampled(error, statement, ctx.map_arg.query)
        ):
            raise NeedsWholeFiles from None
        raise BadInput(f"{error}\n{widening.why}" if widening and widening.why else str(error)) from None
    if is_sampled and not plan.steps:  # the answer is the schema itself
        raise NeedsWholeFiles
    return plan


def widened(ctx: p2pmr.Context, why: str = "") -> Widening:
    """Describe this peer's whole files, because of a cell that `why` names, or because all peers do."""
    schemas, _ = _describe(ctx, statement_of(ctx).sources, whole=True)
    earlier = _widening(ctx)
    is_whole = not why or bool(earlier and earlier.is_whole)
    note = f"The types were widened to hold every cell: {why}" if why else earlier.why if earlier else ""
    wider = list(map(_merged, settled := _settled(ctx), schemas))
    if why and all(
        a == b or ipc.schema_from(a or b"") == ipc.schema_from(b or b"")
        for a, b in zip(wider, settled, strict=True)
    ):
        raise p2pmr.Failed(why)  # another run would end the same way
    # A file that cannot be read gives no columns, which is then the likely cause of an unknown one.
    return Widening(wider, is_whole, note or next(iter(ctx.reader.unreadable), ""))


def again_with(widening: Widening) -> p2pmr.Again:
    return p2pmr.Again(to_builtins(widening, builtin_types=(bytes,)))


@cache
def _limit_engine(limit: int) -> None:
    """Give DuckDB half of the memory, and leave the rest for reading and encoding. It is slow to repeat."""
    sql.limit_memory(limit // 2)


@lru_cache(16)
def _zone_name(text: str) -> str:
    """Return the IANA name of a zone. DuckDB takes no offset, so one becomes a zone that always has it."""
    import zoneinfo

    zone, year = zone_named(text), datetime.now(UTC).year
    if isinstance(zone, zoneinfo.ZoneInfo):
        return zone.key
    assert zone
    offset = zone.utcoffset(None) or timedelta()
    hours, rest = divmod(offset, timedelta(hours=1))
    if not rest:
        return f"Etc/GMT{-hours:+d}" if hours else "UTC"
    for name in sorted(zoneinfo.available_timezones()):
        if all(zoneinfo.ZoneInfo(name).utcoffset(datetime(year, month, 1)) == offset for month in (1, 7)):
            return name
    raise BadInput(f"no zone is always at {text}; name one, such as America/St_Johns")


def _widening(ctx: p2pmr.Context) -> Widening | None:
    return None if ctx.again is None else convert(ctx.again, Widening)


def _settled(ctx: p2pmr.Context) -> list[bytes | None]:
    sampled, widening = ctx.survey["schemas"], _widening(ctx)
    return list(map(_merged, sampled, widening.schemas) if widening else sampled)


def _describe(
    ctx: p2pmr.Context, sources: tuple[Source, ...], whole: bool
) -> tuple[list[bytes | None], list[str]]:
    """Return each table's schema, or else None and why no file matches."""
    schemas: list[bytes | None] = [None] * len(sources)
    unmatched = [""] * len(sources)
    for place, source in enumerate(sources):
        try:
            schemas[place] = ipc.schema_bytes(describe(ctx.reader, source, whole=whole))
        except NoMatch as error:
            unmatched[place] = str(error)
    return schemas, unmatched


def _merged(a: bytes | None, b: bytes | None) -> bytes | None:
    if a is None or b is None or a == b:
        return a or b
    return ipc.schema_bytes(merge_schemas(ipc.schema_from(a), ipc.schema_from(b)))


def _may_be_unsampled(error: BadInput, statement: sql.Statement, query: str) -> bool:
    """Return whether the error is about a column that some file may have, though no sample had it."""
    possible = (
        getattr(format_of(source), "other_columns", None) for source in statement.sources if source.paths
    )
    return isinstance(error, sql.UnknownColumn) and any(
        names is None or any(name in query.lower() for name in names) for names in possible
    )


def _has_open_types(schema: pa.Schema) -> bool:
    """Return whether a column had no value in the samples, or may have more fields than they showed."""
    return any(pa.types.is_null(kind) or pa.types.is_nested(kind) for kind in schema.types)


def _callers_table(name: str, rows: list[dict[str, Any]] | bytes) -> pa.Table:
    try:
        return ipc.table_from(rows) if isinstance(rows, bytes) else pa.Table.from_struct_array(pa.array(rows))
    except (BadInput, pa.ArrowException, TypeError, OverflowError) as error:
        raise BadInput(f"cannot use the table {name!r}: {error}") from None
