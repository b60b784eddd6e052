"""Makes the plan of a statement. Every peer makes its own, and gets the same one."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from threading import Lock
from typing import Any

import cachetools
import pyarrow as pa

from p2pmr.errors import BadInput
from p2pmr.tables.source import Source
from p2pmr.tables.sql import parameters, preparing, scopes, syntax
from p2pmr.tables.sql.binder import Binder, UnknownColumn, explained
from p2pmr.tables.sql.engine import Context, intervals_as_text, quoted, session
from p2pmr.tables.sql.execution import create_table
from p2pmr.tables.sql.limits import with_limits
from p2pmr.tables.sql.splitting import Reach, Splitter
from p2pmr.tables.sql.statement import Statement
from p2pmr.tables.sql.steps import Columns, Plan, Step
from p2pmr.tables.sql.syntax import SCAN, Node
from p2pmr.tables.sql.wording import notes_on_finish

# Arrow has no exact form for these, so the answer has their text.
_AS_TEXT = re.compile(r"\b(UHUGEINT|TIME WITH TIME ZONE|BIT|BIGNUM)($|[,)\[])")
_MAX_ASSUMED = 50
"""Of the columns of tables that have none."""


def plan(statement: Statement, schemas: Sequence[pa.Schema], now: datetime, zone: str) -> Plan:
    """Return the plan of `statement`, whose sources have `schemas`, at the caller's time and in their zone.

    Raises BadInput if the query does not bind, and UnknownColumn if a missing column is why.
    """
    context = Context(statement.params, statement.tables, now, zone)
    every = [*schemas, *(table.schema for table in statement.tables.values())]
    key = (statement.key, zone, *(schema.serialize().to_pybytes() for schema in every))
    made = _plan(key, statement, schemas, context)
    context = replace(context, params=made.context.params)
    steps = made.steps
    if any(scan.bounds for step in steps for scan in step.scans):
        steps = _limited((key, now), steps, context)
    return replace(made, steps=tuple(replace(step, context=context) for step in steps), context=context)


@cachetools.cached(cachetools.LRUCache(16), key=lambda key, *_: key, lock=Lock())
def _limited(key: Any, steps: tuple[Step, ...], context: Context) -> tuple[Step, ...]:
    """Return the steps with their bounds worked out. A query's map and all its folds ask for the same."""
    with session(context) as engine:
        return tuple(replace(s, scans=tuple(with_limits(scan, engine) for scan in s.scans)) for s in steps)


@cachetools.cached(cachetools.LRUCache(16), key=lambda key, *_: key, lock=Lock())
def _plan(key: Any, statement: Statement, schemas: Sequence[pa.Schema], context: Context) -> Plan:
    """Return the plan that pushes down the most and still has the columns of the query as written."""
    by_source = dict(zip(statement.sources, schemas, strict=True))

    def binds(tree: Node, params: parameters.Params) -> bool:
        with suppress(BadInput), session(trial := replace(context, params=params)) as engine:
            _bound(replace(statement, tree=tree), by_source, Binder(engine, trial))
            return True
        return False

    context = replace(context, params=parameters.with_numbers(statement.tree, context.params, binds))
    with session(context) as engine:
        binder = Binder(engine, context)
        query, columns = _bound(statement, by_source, binder)
        inlined = preparing.inlined(query, binder)
        for reach in sorted(Reach, reverse=True):
            try:
                made = _split(inlined if reach else query, columns, binder, reach)
                return replace(made, context=Context(context.params), has_join=_has_join(statement.tree))
            except BadInput:
                if not reach:
                    raise
    raise AssertionError


def _has_join(tree: Node) -> bool:
    nodes = syntax.walk(tree)
    return any(
        node.get("type") == "JOIN" or node.get("subquery_type", "SCALAR") != "SCALAR" for node in nodes
    )


def _bound(statement: Statement, schemas: Mapping[Source, pa.Schema], binder: Binder) -> tuple[Node, Columns]:
    """Define the statement's scans in `binder`, and return its query and columns.

    A column with no value is text if the query allows, and else fits anywhere. A table with no columns, such
    as a log that was just rotated, has all that the query names.
    """
    empty = [source for source, schema in schemas.items() if not schema]
    for _ in range(_MAX_ASSUMED):
        query = preparing.with_scans(statement, schemas, binder)
        for name, scan in binder.scans.items():
            # A row that the sample missed must show its real columns.
            if scan.source in empty and schemas[scan.source]:
                binder.scans[name] = replace(scan, all_columns=True)
        try:
            return query, _bind(query, binder)
        except BadInput as cause:
            tables = {statement.scans[name].name: scan.columns for name, scan in binder.scans.items()}
            error = explained(cause, tables, scopes.mentioned(statement.tree))
        if isinstance(error, UnknownColumn):
            # Beside other tables, a bare name may be a slip for one of theirs.
            owners = schemas if len(empty) == len(schemas) else _qualifying(statement, error.name)
            source = next(
                (each for each in empty if each in owners and error.name not in schemas[each].names), None
            )
            if source is None:
                break
            schemas = {**schemas, source: schemas[source].append(pa.field(error.name, pa.null()))}
        elif binder.nulls_are_text and any(pa.null() in schema.types for schema in schemas.values()):
            binder.nulls_are_text = False
        else:
            break
    raise error


def _qualifying(statement: Statement, column: str) -> set[Source]:
    """Return the sources whose alias stands before `column` in the query."""
    nodes = list(syntax.walk(statement.tree))
    paths = [syntax.path_of(node)[:2] for node in nodes if node.get("class") == "COLUMN_REF"]
    tables = (node for node in nodes if syntax.is_table(node, SCAN))
    return {
        statement.scans[t["table_name"]].source
        for t in tables
        if [t["alias"].lower(), column.lower()] in paths
    }


def _bind(query: Node, binder: Binder) -> Columns:
    """Return the columns of `query`, or none if they depend on its rows, as those of a PIVOT can."""
    query, setup = preparing.with_pivot_types(query, "__empty")
    for each in setup:
        binder.engine.run(each)
    return [] if setup else binder.describe(syntax.sql_of(query))


def _split(query: Node, columns: Columns, binder: Binder, reach: Reach) -> Plan:
    """Return the plan with this reach. Raises BadInput if DuckDB would bind it otherwise than the query."""
    splitter = Splitter(binder, reach)
    rest = splitter.query(query)
    with session(binder.context) as engine:
        described = tuple(binder.scans[name] for name in dict.fromkeys(syntax.tables(rest, SCAN)))
        for scan in described:
            engine.run(scan.view())
        for step in splitter.steps:
            create_table(engine, step)
        if _bind(rest, Binder(engine, binder.context)) != columns:
            raise BadInput("the query cannot be split between the peers without changing its columns")
    rest, setup = preparing.with_pivot_types(rest, "__values")
    finish = syntax.sql_of(rest)
    if any(_for_arrow("", type) for _, type in columns):
        items = (f"{_for_arrow(f'#{i}', type)} AS {quoted(n)}" for i, (n, type) in enumerate(columns, 1))
        finish = f"SELECT {', '.join(items)} FROM ({finish})"
    return Plan(tuple(splitter.steps), finish, described, tuple(setup), notes_on_finish(rest))


def _for_arrow(column: str, type: str) -> str:
    """Return an expression for a column of the answer whose values Arrow can hold."""
    if type == "INTERVAL":  # Arrow's nanoseconds wrap round after 292 years, so the hours become days
        days = f"(hour({column}) // 24 * (abs(hour({column})) > 2500000)::INT)"
        return f"{column} - to_hours({days} * 24) + to_days({days}::INT)"
    return f"{column}::VARCHAR" if _AS_TEXT.search(type) else intervals_as_text(column, type)
