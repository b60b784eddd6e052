"""Repeats a filter on a subquery's times inside it, so that the peers skip the rows of other times."""

from p2pmr.tables.sql import local, syntax
from p2pmr.tables.sql.binder import Binder
from p2pmr.tables.sql.functions import is_constant, is_unnest, name_of
from p2pmr.tables.sql.syntax import Node

_TIMES = ("TIMESTAMP", "DATE")


def with_time_filters_inside(query: Node, binder: Binder) -> Node:
    """Return a query whose sorted or grouped subquery also applies its filters on times."""
    source = query.get("from_table")
    if not source or source["type"] != "SUBQUERY" or not query["where_clause"]:
        return query
    inner = source["subquery"]["node"]
    if query["sample"] or source["sample"] or source["column_name_alias"] or not _keeps_times_apart(inner):
        return query
    if local.is_local(inner, binder):
        return query  # the peers run the outer filter itself
    times = _times_of(source, binder)
    moved = [each for part in syntax.conjuncts(query["where_clause"]) if (each := _inside(part, times))]
    if not moved:
        return query
    where = syntax.all_of([*syntax.conjuncts(inner["where_clause"]), *moved])
    return query | {"from_table": syntax.subquery(inner | {"where_clause": where}, source)}


def _keeps_times_apart(query: Node) -> bool:
    """Return whether each row of a query depends only on the input rows that give its plain columns."""
    if query["type"] != "SELECT_NODE" or query["sample"] or query["qualify"] or len(query["group_sets"]) > 1:
        return False
    nodes = syntax.walk(syntax.clauses(query), syntax.is_query)
    return not (
        query["cte_map"]["map"]
        or any(each["type"] != "ORDER_MODIFIER" for each in query["modifiers"])
        or syntax.find(query["select_list"], "STAR")
        or any(node.get("class") == "WINDOW" or is_unnest(node) for node in nodes)
    )


def _times_of(source: Node, binder: Binder) -> dict[str, Node]:
    """Return, by name, the columns of a subquery that are a time of its input or a bucket of one."""
    query, times = source["subquery"]["node"], dict[str, Node]()
    # Seen from outside, where DuckDB has renamed the columns that share a name.
    outputs = binder.columns(syntax.select([syntax.STAR], source)) or []
    for item, (name, type) in zip(query["select_list"], outputs, strict=False):
        if type.startswith(_TIMES) and (column := _rounded_column(item)):
            # A cast of text could fail on the rows that the query's own filter leaves out.
            own = binder.columns(syntax.select([column], query["from_table"]))
            if own and own[0][1].startswith(_TIMES):
                times[name.lower()] = syntax.named(item, "")
    return times


def _rounded_column(item: Node) -> Node | None:
    """Return the column that an expression gives as it is, or cast, or rounded to a bucket."""
    if item["class"] == "CAST":
        return _rounded_column(item["child"])
    if name_of(item) in ("date_trunc", "time_bucket"):
        varying = [each for each in syntax.arguments(item) if not is_constant(each)]
        return _rounded_column(varying[0]) if len(varying) == 1 else None
    return item if item["class"] == "COLUMN_REF" else None


def _inside(condition: Node, times: dict[str, Node]) -> Node | None:
    """Return a comparison of one of `times` with constants, in terms of the subquery's input."""
    sides = {"BETWEEN": ("input", "lower", "upper"), "COMPARISON": ("left", "right")}.get(
        condition["class"], ()
    )
    varying = [
        at for at in sides if syntax.find(condition[at], "COLUMN_REF") or not is_constant(condition[at])
    ]
    if len(varying) != 1 or (subject := condition[varying[0]])["class"] != "COLUMN_REF":
        return None
    name, *rest = syntax.path_of(subject)
    return condition | {varying[0]: times[name]} if name in times and not rest else None
