"""Finds what each scan of a local query must read: which columns, and within which bounds."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import msgspec
import pyarrow as pa

from p2pmr.errors import BadInput
from p2pmr.tables.formats import TextFormat
from p2pmr.tables.registry import format_of
from p2pmr.tables.sql import scopes, syntax
from p2pmr.tables.sql.binder import Binder
from p2pmr.tables.sql.engine import session
from p2pmr.tables.sql.filters import place_filters
from p2pmr.tables.sql.functions import is_constant, is_unnest, name_of, reads_clock
from p2pmr.tables.sql.limits import INSTANT
from p2pmr.tables.sql.scopes import Wanted
from p2pmr.tables.sql.sources import PEER
from p2pmr.tables.sql.steps import JOINED, Bound, Scan
from p2pmr.tables.sql.syntax import SCAN, Node

_DAY = 86_400
_MAX_LISTED = 32
# Whether the right side is an upper bound of the left.
_SIDES = {
    "COMPARE_EQUAL": (False, True),
    "COMPARE_GREATERTHAN": (False,),
    "COMPARE_GREATERTHANOREQUALTO": (False,),
    "COMPARE_LESSTHAN": (True,),
    "COMPARE_LESSTHANOREQUALTO": (True,),
}
_UNITS = {"second": 1, "minute": 60, "hour": 2 * 3600, "day": 2 * _DAY}


def narrowed(query: Node, wanted: Wanted, binder: Binder, prefix: str) -> tuple[Node, tuple[Scan, ...]]:
    """Return `query` with a name of its own for each scan, since each is read once, and those scans."""
    scans: list[Scan] = []
    nodes = list(syntax.walk(query))
    has_join = any(node.get("type") == "JOIN" for node in nodes)
    must_count = (has_join or any(map(is_unnest, nodes))) and any(node.get("where_clause") for node in nodes)
    filters: dict[int, list[Node]] = {}

    def in_query(query: Node, wanted: Wanted, bounds: list[Bound]) -> Node:
        if query["type"] == "SET_OPERATION_NODE":
            first, *others = (binder.columns(child) for child in query["children"])
            if any(other != first for other in others):
                wanted, bounds = wanted if query["setop_type"] == "UNION_BY_NAME" else None, []
            return query | {"children": [in_query(child, wanted, bounds) for child in query["children"]]}
        bounds = [*_below(query, bounds), *_bounds(query["where_clause"])]
        wanted = scopes.needed(query, wanted)
        if must_count:
            filters.update(place_filters(query, binder)[0])
        return query | {"from_table": in_source(query["from_table"], wanted, bounds)}

    def in_source(source: Node, wanted: Wanted, bounds: list[Bound]) -> Node:
        if not syntax.tables(source, SCAN):
            return source
        if source["type"] == "JOIN":
            # A column that both sides share may have another type than one side's own.
            shared = {(name.lower(),) for name in source["using_columns"]}
            bounds = [b for b in bounds if b.path not in shared and source["ref_type"] != "NATURAL"]
            return source | {side: in_source(source[side], wanted, bounds) for side in ("left", "right")}
        if source["column_name_alias"]:
            wanted, bounds = None, []
        bounds = [
            replace(bound, path=bound.path[-1:])
            for bound in bounds
            if bound.path[:-1] in ((), (source["alias"].lower(),)) and bound.path[-1] in binder.names(source)
        ]
        if source["type"] == "SUBQUERY":
            return syntax.subquery(in_query(source["subquery"]["node"], wanted, bounds), source)
        scans.append(_narrow(binder.scans[source["table_name"]], f"{prefix}_{len(scans)}", wanted, bounds))
        table = syntax.table(scans[-1].name, source)
        return _counting(table, filters.get(id(source), [])) if must_count else table

    return in_query(query, wanted, []), tuple(replace(scan, is_joined=has_join) for scan in scans)


def _counting(table: Node, filters: list[Node]) -> Node:
    """Return the rows of `table` that pass `filters`, counted in the sequence JOINED."""
    count = syntax.compare(syntax.call("nextval", syntax.constant(JOINED)), "GREATERTHAN", syntax.constant(0))
    passing = syntax.subquery(syntax.select([syntax.STAR], table, filters))
    return syntax.subquery(syntax.select([syntax.STAR], passing, [count]), {"alias": table["alias"]})


def _narrow(scan: Scan, name: str, wanted: Wanted, bounds: list[Bound]) -> Scan:
    schema = pa.schema([field for field in scan.schema if wanted is None or field.name.lower() in wanted])
    scan = replace(scan, name=name, schema=schema, all_columns=scan.all_columns or wanted is None)
    scan = replace(scan, by_peer=wanted is None or PEER in wanted, needed=_needed(scan, wanted, bounds))
    if scan.source.format == "parquet":
        return replace(scan, bounds=tuple(bounds))
    times = {name.lower(): name for name, type in scan.columns if type == INSTANT}
    bounds = [bound for bound in bounds if bound.path[0] in times]
    if not bounds or not isinstance(format := format_of(scan.source), TextFormat):
        return scan
    if not (time := format.time_column or scan.source.time):
        # The reader must skip by the column that the filter is on, and not by one of its own choice.
        time = times[bounds[0].path[0]]
        scan = replace(scan, source=msgspec.structs.replace(scan.source, time=time))
    return replace(scan, bounds=tuple(bound for bound in bounds if bound.path[0] == time.lower()))


def _needed(scan: Scan, wanted: Wanted, bounds: list[Bound]) -> tuple[str, ...]:
    """Return a log's time if a filter compares it, and an access log's duration if the query names it."""
    compared = {bound.path[0] for bound in bounds}
    time = getattr(format_of(scan.source), "time_column", None) if compared else None
    duration = "duration" if scan.source.format == "access" else None
    needed = (compared & {time}) | ((compared | (wanted or set())) & {duration})
    return tuple(name for name in scan.schema.names if name in needed)


def _below(query: Node, bounds: list[Bound]) -> Iterator[Bound]:
    """Yield the bounds on a SELECT's columns as bounds on its input, for those it leaves as they are."""
    items = query["select_list"]
    stars = syntax.find(items, "STAR")
    for bound in bounds:
        same = [i for i in items if (i["alias"] or i.get("column_names", [""])[-1]).lower() == bound.path[0]]
        if not stars and len(same) == 1 and same[0]["class"] == "COLUMN_REF":
            yield replace(bound, path=tuple(syntax.path_of(same[0])))
        elif len(stars) == 1 and stars[0] in items and not same and query["from_table"]["type"] != "JOIN":
            star = stars[0]
            ours = star["relation_name"].lower() in ("", query["from_table"]["alias"].lower())
            if ours and scopes.is_plain_star(star) and not star["replace_list"]:
                yield bound


def _bounds(condition: Node | None) -> Iterator[Bound]:
    """Yield the bounds that a filter puts on single columns."""
    for part in syntax.conjuncts(condition):
        if part["type"] == "COMPARE_BETWEEN":
            sides = [(part["input"], False, [part["lower"]]), (part["input"], True, [part["upper"]])]
        elif part["type"] == "COMPARE_IN" and len(part["children"]) <= _MAX_LISTED:
            sides = [(part["children"][0], upper, part["children"][1:]) for upper in (False, True)]
        else:
            uppers = _SIDES.get(part["type"], ())
            sides = [(part["left"], upper, [part["right"]]) for upper in uppers]
            sides += [(part["right"], not upper, [part["left"]]) for upper in uppers]
        for subject, upper, values in sides:
            inner, slack = _unrounded(subject)
            if inner["class"] == "COLUMN_REF" and is_constant(values):
                yield Bound(tuple(syntax.path_of(inner)), upper, tuple(values), slack)


def _unrounded(expression: Node) -> tuple[Node, float]:
    """Return the time that `expression` rounds to a date or a unit, and how far that can move it."""
    if expression["class"] == "CAST" and expression["type_expr"]["type_name"].lower() == "date":
        return expression["child"], _UNITS["day"]
    if name_of(expression) == "date_trunc" and len(expression["arguments"]) == 2:
        unit, time = syntax.arguments(expression)
        if slack := _UNITS.get(unit.get("literal", {}).get("text", "").lower()):
            return time, slack
    if name_of(expression) == "time_bucket" and len(expression["arguments"]) == 2:
        width, time = syntax.arguments(expression)
        if (seconds := _seconds_of(width)) > 0:
            return time, 1 + 2 * seconds  # days and months differ in length
    return expression, Bound.slack


def _seconds_of(interval: Node) -> float:
    """Return the length of an interval, or 0 if the query's text alone does not give it."""
    if is_constant(interval) and not reads_clock(interval):
        with suppress(BadInput), session() as engine:
            return float(engine.run(f"SELECT epoch(({syntax.text_of(interval)})::INTERVAL)")[0][0] or 0)
    return 0
