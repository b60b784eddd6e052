"""Which names a SELECT uses, and what they stand for."""

import re
from collections.abc import Collection
from typing import Any

from p2pmr.tables.sql import syntax
from p2pmr.tables.sql.functions import is_aggregate, subject_of
from p2pmr.tables.sql.syntax import Node

Wanted = set[str] | None
"""The names, in lower case, of the columns that are used. None stands for all."""

_MAX_EXPANSIONS = 200


def mentioned(tree: Any, others: Collection[str] = ()) -> set[str]:
    """Return every word in `tree` that may name a column, in lower case, but not of the tables `others`."""
    names: list[str] = []
    for node in syntax.walk(tree):
        path = node.get("column_names", ())
        names += path[:1] if path and path[0].lower() in others else path
        names += node.get("using_columns", ())
        names += node.get("groups", ())
        names += subject_of(node)
        if node.get("class") == "STAR":
            names.append(node["relation_name"])  # may be a struct
    return {name.lower() for name in names}


def is_plain_star(item: Node) -> bool:
    """Return whether a select item is a `*` that passes columns on under their own names."""
    return item["class"] == "STAR" and not (item["columns"] or item["expr"] or item["rename_list"])


def needed(query: Node, wanted: Wanted, table: Node | None = None) -> Wanted:
    """Return the columns that a SELECT needs from `table`, or from all, if `wanted` of its own are used."""
    source = query["from_table"]
    joins = syntax.joins(source)
    if any(join["ref_type"] == "NATURAL" for join in joins):
        return None
    stars = [item for item in query["select_list"] if is_plain_star(item)]
    orders = syntax.orders(query)
    distinct = syntax.modifier(query, "DISTINCT")
    if stars and (wanted is None or distinct or is_grouped(query)):
        return None
    if stars and any(syntax.position(order["expression"]) is not None for order in orders):
        return None
    aliases = {leaf["alias"].lower() or "unnamed_subquery" for leaf in syntax.leaves(source)}
    own = [syntax.clauses(query), [join["condition"] for join in joins]]
    # ORDER BY ALL is written as a star, but means the select list.
    known = [*stars, *(order["expression"] for order in orders if not stars and is_all(order))]
    if syntax.find(own, "POSITIONAL_REFERENCE") or any(
        star not in known for star in syntax.find(own, "STAR")
    ):
        return None
    # A later table may be lateral, and use the columns of those before it.
    everything = [own, [leaf for leaf in syntax.leaves(source)[1:] if leaf is not table]]
    others = aliases - {table["alias"].lower()} if table else set()
    for node in syntax.walk(everything):
        # The whole row, by its table's name.
        if (path := node.get("column_names") or subject_of(node)) and path[-1].lower() in aliases:
            return None
        if node.get("class") == "STAR" and node["relation_name"].lower() in aliases and node not in stars:
            return None
    passed = wanted if stars and wanted else set()
    # DuckDB calls the second of two columns `a` "a_1".
    return (
        mentioned(everything, others)
        | syntax.using_columns(source)
        | passed
        | {re.sub(r"(_\d+)+$", "", name) for name in passed}
    )


def is_all(order: Node) -> bool:
    """Return whether an item of ORDER BY is ALL."""
    star = order["expression"]
    changes = ("expr", "relation_name", "exclude_list", "qualified_exclude_list", "replace_list")
    return star["class"] == "STAR" and not any(star[key] for key in changes)


def is_grouped(query: Node) -> bool:
    """Return whether a SELECT has GROUP BY or HAVING."""
    return bool(query["group_sets"] or query["having"] or query["aggregate_handling"] != "STANDARD_HANDLING")


def aggregates(query: Node) -> bool:
    """Return whether a SELECT turns groups of rows, or all of them, into one."""
    return is_grouped(query) or any(map(is_aggregate, syntax.walk(syntax.clauses(query), syntax.is_query)))


def lambda_parameters(tree: Any) -> set[str]:
    """Return the names of the parameters of the lambdas in `tree`. An arrow is JSON's operator."""
    lambdas = [each for each in syntax.find(tree, "LAMBDA") if each["syntax_type"] == "LAMBDA_KEYWORD"]
    return mentioned([each["lhs"] for each in lambdas])


def without_aliases(expression: Node, query: Node, columns: Collection[str]) -> Node:
    """Return `expression` with each alias from the select list spelled out. As in DuckDB, `columns` win."""
    items = {item["alias"].lower(): item for item in query["select_list"] if item["alias"]}
    repeated = len(items) < sum(bool(item["alias"]) for item in query["select_list"])
    parameters = lambda_parameters(expression)
    # Inside a lambda, its parameter would take the place of an item's column of that name.
    items = {name: item for name, item in items.items() if not mentioned(item) & parameters}
    shadowed = {*columns, *parameters}
    budget = 0 if repeated else _MAX_EXPANSIONS

    def expand(tree: Node, seen: set[str]) -> Node:
        def change(node: Node) -> Node | None:
            nonlocal budget
            if syntax.is_query(node):
                return node
            name = ".".join(syntax.path_of(node)) if node.get("class") == "COLUMN_REF" else ""
            if name not in items or name in seen or not budget or len(seen) > len(shadowed) + 10:
                return None
            budget -= 1
            return syntax.named(expand(items[name], seen | {name}), node["alias"])

        expanded: Node = syntax.rewrite(tree, change)
        return expanded

    return expand(expression, shadowed)
