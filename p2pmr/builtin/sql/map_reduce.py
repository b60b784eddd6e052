"""Runs a query's plan: the map over a peer's rows, the folds, and the last step at the entry peer."""

from collections.abc import Iterator
from datetime import UTC, datetime
from functools import reduce
from itertools import chain, islice
from typing import Any, NamedTuple

import pyarrow as pa
from msgspec import Struct, convert, field, to_builtins
from msgspec.structs import replace

import p2pmr
from p2pmr import values
from p2pmr.builtin.sql import pool_schemas
from p2pmr.errors import BadInput
from p2pmr.files.patterns import NoMatch
from p2pmr.tables import ipc, sql
from p2pmr.tables.account import AT_MOST, FILTERED, USED, Account
from p2pmr.tables.registry import format_of
from p2pmr.tables.scan import scan
from p2pmr.tables.source import Source, TooNarrow
from p2pmr.tables.sql.sources import with_options
from p2pmr.tables.system.table import Peer

COPIES = 6
"""About how many copies of a table a process holds while it encodes and sends it."""
MAX_TEXT_BYTES = 1 << 20
"""A larger table goes to the caller as Arrow even if text was asked for, to spare the entry peer."""


class Part(Struct, omit_defaults=True):
    """The value of some peers: their rows, or in place of those a widening or a refusal."""

    tables: list[bytes] = []
    """The encoded result of each step of the plan."""
    account: Account = field(default_factory=Account)
    widening: pool_schemas.Widening | None = None
    refusal: str = ""
    """What is wrong with the query."""

    def saved(self) -> Any:
        return to_builtins(self, builtin_types=(bytes,))


class Reading(NamedTuple):
    """The lines that one step read from each of its sources, and how many rows it used."""

    accounts: list[tuple[Source, Account]]
    used: int


def warm_up() -> None:
    """Start the engine and run a query, which loads what every query needs."""
    import numpy.ma  # noqa: F401 (Arrow imports it for its first array from NumPy)

    rows = pa.record_batch({"path": ["/"], "bytes": [1]})
    statement = sql.parse("SELECT path, sum(bytes) FROM access_log('none') GROUP BY path")
    format_of(statement.sources[0])
    plan = sql.plan(statement, [rows.schema], datetime.now(UTC), "UTC")
    groups, _ = sql.run_map(plan.steps[0], [[rows]], peer="")
    _rows(sql.run_finish(plan, [groups]), "rows")


def own_part(ctx: p2pmr.Context) -> Any:
    """Return this peer's saved Part."""
    try:
        plan = pool_schemas.plan_of(ctx)
    except pool_schemas.NeedsWholeFiles:
        return Part(widening=pool_schemas.widened(ctx)).saved()
    except BadInput as error:
        return Part(refusal=with_options(str(error))).saved()
    try:
        return (Part() if ctx.map_arg.explain else _mapped(ctx, plan)).saved()
    except TooNarrow as error:
        return Part(widening=pool_schemas.widened(ctx, str(error))).saved()
    except BadInput as error:
        if not pool_schemas.statement_of(ctx).is_about_its_text(error):
            raise
        return Part(refusal=str(error)).saved()
    finally:
        for messages in (ctx.reader.unreadable, ctx.reader.notes):
            messages[:] = map(with_options, messages)


def merge_parts(ctx: p2pmr.Context, acc: Any, value: Any) -> Any:
    a, b = convert(acc, Part), convert(value, Part)
    if a.refusal or b.refusal:
        return Part(refusal=max(a.refusal, b.refusal)).saved()
    if a.widening and b.widening:
        return Part(widening=a.widening.merged(b.widening)).saved()
    if a.widening or b.widening or not a.tables:
        return Part(widening=a.widening or b.widening).saved()
    pairs = zip(pool_schemas.plan_of(ctx).steps, a.tables, b.tables, strict=True)
    tables = [sql.run_reduce(step, list(map(ipc.table_from, both))) for step, *both in pairs]
    if sum(table.nbytes for table in tables) > (limit := _max_bytes(ctx)):
        raise sql.TooLarge(
            f"the peers' rows together pass the limit of {limit >> 20} MiB; filter, group or LIMIT them"
        )
    return Part(list(map(ipc.table_bytes, tables)), a.account.merged(b.account)).saved()


def answer(ctx: p2pmr.Context, acc: Any) -> dict[str, Any] | p2pmr.Again:
    """Return the caller's value, or the order to run again with wider types."""
    part, args = convert(acc, Part), ctx.map_arg
    if part.refusal:
        raise p2pmr.BadArgument(part.refusal)
    if part.widening:
        return pool_schemas.again_with(part.widening)
    try:
        plan = pool_schemas.plan_of(ctx)
        if args.explain:
            table = pa.table({"plan": sql.explain(plan).splitlines()})
        else:
            table = sql.run_finish(plan, list(map(ipc.table_from, part.tables)), max_bytes=_max_bytes(ctx))
    except sql.TooLarge:
        raise
    except BadInput as error:
        raise p2pmr.BadArgument(str(error)) from None
    lines = part.account.report() | ({AT_MOST: True} if plan.has_join else {})
    return {"columns": table.column_names, **_rows(table, args.output), "lines": lines}


def _mapped(ctx: p2pmr.Context, plan: sql.Plan) -> Part:
    tables, room = [], _max_bytes(ctx)
    unmatched: list[str] = []
    readings: list[Reading] = []
    for step in plan.steps:
        accounts = [(each, Account()) for each in step.scans]
        inputs = [_batches(ctx, each, account, unmatched) for each, account in accounts]
        table, used = sql.run_map(step, inputs, peer=ctx.peer.name, max_bytes=room)
        readings.append(Reading([(replace(each.source, time=None), own) for each, own in accounts], used))
        tables.append(ipc.table_bytes(table))
        room -= table.nbytes
    if unmatched and len(unmatched) == sum(len(step.scans) for step in plan.steps):
        raise p2pmr.Failed(unmatched[0])
    for message in unmatched:
        ctx.note(f"{message}, so it adds no rows to that table")
    return Part(tables, _account_of(readings))


def _account_of(readings: list[Reading]) -> Account:
    """Return the account of all steps. A table that is read several times counts as its fullest use."""
    accounts: dict[Source, Account] = {}
    used: dict[frozenset[Source], int] = {}
    for reading in readings:
        for source, own in reading.accounts:
            accounts[source] = max(own, accounts.get(source, own), key=lambda a: sum(a.counts.values()))
        sources = frozenset(source for source, _ in reading.accounts)
        rows = sum(own.counts.get(USED, 0) for _, own in reading.accounts)
        used[sources] = max(used.get(sources, 0), min(reading.used, rows))
    whole = reduce(Account.merged, accounts.values(), Account())
    usable = whole.counts.pop(USED, 0) + whole.counts.pop(FILTERED, 0)
    whole.add(USED, count := min(usable, sum(used.values())))
    whole.add(FILTERED, usable - count)
    return whole


def _batches(
    ctx: p2pmr.Context, wanted: sql.Scan, account: Account, unmatched: list[str]
) -> Iterator[pa.RecordBatch]:
    """Begin a scan. It begins even if nothing will read it, since peers that share files must list alike."""
    batches = scan(
        ctx.reader,
        wanted.source,
        wanted.schema,
        account,
        window=wanted.window,
        limits=wanted.limits,
        all_columns=wanted.all_columns,
        dictionaries=True,
        peer=Peer(ctx.peer.name, ctx.peer.address, ctx.peer.tags, ctx.survey["first_to_see"], wanted.by_peer),
        needed=wanted.needed,
    )
    try:
        return chain(list(islice(batches, 1)), batches)
    except NoMatch as error:
        unmatched.append(str(error))
        return iter(())


def _rows(table: pa.Table, output: str) -> dict[str, Any]:
    from p2pmr.tables.writers import cells, formats

    if output == "arrow" or (output == "text" and table.nbytes > MAX_TEXT_BYTES):
        return {"arrow": ipc.table_bytes(table)}
    if output == "rows":
        return {"rows": formats.plain_rows(table)}
    rows, numeric = cells.shown_rows(table)
    return {"rows": rows, "numeric": numeric}


def _max_bytes(ctx: p2pmr.Context) -> int:
    """Return the size of the largest table that can be sent, as a value and within the memory limit."""
    as_value = values.MAX_VALUE_BYTES - (1 << 20)
    return min(as_value, ctx.memory_limit // COPIES) if ctx.memory_limit else as_value
