"""Which names a SELECT uses, and what they stand for."""

import re
from collections.abc import Collection
from typing import Any

from p2pmr.tables.sql import syntax
from p2pmr.tables.sql.functions import subject_of
from p2pmr.tables.sql.syntax import Node

Wanted = set[str] | None
"""The names, in lower case, of the columns that are used. None stands for all."""

_MAX_EXPANSIONS = 200


def mentioned(tree: Any) -> set[str]:
    """Return every word in `tree` that may name a column, in lower case."""
    names: list[str] = []
    for node in syntax.walk(tree):
        names += node.get("column_names", ())
        names += node.get("using_columns", ())
        names += node.get("groups", ())
        names += subject_of(node)
        if node.get("class") == "STAR":
            names.append(node["relation_name"])  # may be a struct
    return {name.lower() for name in names}


def is_plain_star(item: Node) -> bool:
    """Return whether a select item is a `*` that passes columns on under their own names."""
    return item["class"] == "STAR" and not (item["columns"] or item["expr"] or item["rename_list"])


def needed(query: Node, wanted: Wanted) -> Wanted:
    """Return the columns that a SELECT needs from its FROM clause, if only `wanted` of its own are used."""
    source = query["from_table"]
    joins = [node for node in syntax.walk(source, syntax.is_query) if node.get("type") == "JOIN"]
    if any(join["ref_type"] == "NATURAL" for join in joins):
        return None
    stars = [item for item in query["select_list"] if is_plain_star(item)]
    orders = (syntax.modifier(query, "ORDER") or {"orders": []})["orders"]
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
    everything = [own, source]
    for node in syntax.walk(everything):
        # The whole row, by its table's name.
        if node.get("class") == "COLUMN_REF" and syntax.path_of(node)[-1] in aliases:
            return None
        if node.get("class") == "STAR" and node["relation_name"].lower() in aliases and node not in stars:
            return None
    passed = wanted if stars and wanted else set()
    # DuckDB calls the second of two columns `a` "a_1".
    return mentioned(everything) | passed | {re.sub(r"(_\d+)+$", "", name) for name in passed}


def is_all(order: Node) -> bool:
    """Return whether an item of ORDER BY is ALL."""
    star = order["expression"]
    changes = ("expr", "relation_name", "exclude_list", "qualified_exclude_list", "replace_list")
    return star["class"] == "STAR" and not any(star[key] for key in changes)


def is_grouped(query: Node) -> bool:
    """Return whether a SELECT has GROUP BY or HAVING."""
    return bool(query["group_sets"] or query["having"] or query["aggregate_handling"] != "STANDARD_HANDLING")


def lambda_parameters(tree: Any) -> set[str]:
    """Return the names of the parameters of the lambdas in `tree`. An arrow is JSON's operator."""
    lambdas = [each for each in syntax.find(tree, "LAMBDA") if each["syntax_type"] == "LAMBDA_KEYWORD"]
    return mentioned([each["lhs"] for each in lambdas])


def without_aliases(expression: Node, query: Node, columns: Collection[str]) -> Node:
    """Return `expression` with each alias from the select list spelled out. As in DuckDB, `columns` win."""
    items = {item["alias"].lower(): item for item in query["select_list"] if item["alias"]}
    repeated = len(items) < sum(bool(item["alias"]) for item in query["select_list"])
    shadowed = {*columns, *lambda_parameters(expression)}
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
