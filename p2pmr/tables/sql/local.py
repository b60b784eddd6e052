"""Decides what is local: the same over all rows as over each peer's rows in turn, put together."""

import re
from typing import Any

from p2pmr.tables.sql import scopes, syntax
from p2pmr.tables.sql.binder import Binder
from p2pmr.tables.sql.functions import is_aggregate, is_stable
from p2pmr.tables.sql.steps import Columns
from p2pmr.tables.sql.syntax import CTE, SCAN, Node

KEEPS = {"left": ("INNER", "LEFT", "SEMI", "ANTI"), "right": ("INNER", "RIGHT")}
"""The joins in which each row of the result comes from one row of that side."""

_LOSSY = re.compile(r"\b(U?HUGEINT|TIME WITH TIME ZONE|BIT|BIGNUM|VARIANT|GEOMETRY|UNION|TYPE)\b")


def survives_arrow(columns: Columns) -> bool:
    """Return whether every value of these columns comes back from Arrow as it was."""
    return not any(_LOSSY.search(type) for _, type in columns)


def is_everywhere(tree: Any) -> bool:
    """Return whether every peer can compute `tree`, and would get the same."""
    return is_stable(tree) and not syntax.tables(tree, SCAN, CTE)


def has_collation(tree: Any) -> bool:
    """Return whether `tree` sets a collation, which Arrow does not carry."""
    return any(node.get("class") == "COLLATE" for node in syntax.walk(tree))


def is_row_wise(tree: Any, binder: Binder) -> bool:
    """Return whether the expressions in `tree` need only one row, and can run on any peer."""
    for node in syntax.walk(tree, syntax.is_query):
        if is_aggregate(node) or node.get("class") == "WINDOW":
            return False
        # In a correlated subquery, an aggregate may belong to the outer query.
        if syntax.is_query(node) and any(map(is_aggregate, syntax.walk(node))) and not binder.columns(node):
            return False
    return is_everywhere(tree)


def is_local(query: Node, binder: Binder) -> bool:
    """Return whether a query is local."""
    if query["modifiers"] or query["cte_map"]["map"]:
        return False
    if query["type"] == "SET_OPERATION_NODE":
        return is_union(query) and query["setop_all"] and all(is_local(c, binder) for c in query["children"])
    return (
        query["type"] == "SELECT_NODE"
        and not (scopes.is_grouped(query) or query["qualify"] or query["sample"])
        and not has_collation(query["select_list"])
        and is_row_wise([query["select_list"], query["where_clause"]], binder)
        and is_local_source(query["from_table"], binder)
    )


def is_union(query: Node) -> bool:
    """Return whether a query is a UNION, with or without ALL."""
    return query.get("setop_type") in ("UNION", "UNION_BY_NAME")


def is_local_source(source: Node, binder: Binder) -> bool:
    """Return whether a FROM clause is a scan, a local query, or one of them joined with what all have."""
    if source["sample"]:
        return False
    if source["type"] == "SUBQUERY":
        return is_local(source["subquery"]["node"], binder)
    if source["type"] != "JOIN":
        return syntax.is_table(source, SCAN)
    if not is_plain_join(source) or not is_row_wise(source["condition"], binder):
        return False
    return any(
        source["join_type"] in KEEPS[ours]
        and is_everywhere(source[other])
        and not has_collation(source[other])
        and is_local_source(source[ours], binder)
        for ours, other in (("left", "right"), ("right", "left"))
    )


def is_plain_join(join: Node) -> bool:
    """Return whether a join pairs two rows by their own values, and not by position or nearness."""
    return join["ref_type"] in ("REGULAR", "NATURAL", "CROSS") and not join.get("ranking_expression")
