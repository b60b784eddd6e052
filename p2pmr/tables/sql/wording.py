"""Says in words what a part of a query does."""

import re
from collections.abc import Sequence

from p2pmr.tables.sql import scopes, syntax
from p2pmr.tables.sql.functions import is_aggregate
from p2pmr.tables.sql.syntax import Node


def listed(words: Sequence[str]) -> str:
    """Return words as "a, b and c"."""
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def notes_on(query: Node) -> list[str]:
    """Return the joins and filters of a local query, innermost first."""
    notes = []
    for node in syntax.walk(query, lambda node: "class" in node):
        if node.get("where_clause"):
            notes.append(f"keep the rows where {syntax.text_of(node['where_clause'])}")
        elif node.get("type") == "JOIN":
            sides = [*syntax.leaves(node["left"]), *syntax.leaves(node["right"])]
            notes.append(f"join {listed([side['alias'] or 'a subquery' for side in sides])}")
    return notes[::-1]


def _merges(node: Node) -> bool:
    """Return whether `node` is one of our aggregates over the peers' states."""
    return is_aggregate(node) and any(re.fullmatch(r"__s\d+", name) for name in scopes.mentioned(node))


def notes_on_finish(query: Node) -> tuple[str, ...]:
    """Return the kinds of work that are left for the entry peer."""
    nodes = list(syntax.walk(query))
    kinds = {node["type"] for node in nodes if isinstance(node.get("type"), str)}
    selects = [node for node in nodes if node.get("type") == "SELECT_NODE"]
    late = [syntax.text_of(node) for node in nodes if is_aggregate(node) and not _merges(node)]
    work = {
        "describe the columns": any(node.get("show_type") == "DESCRIBE" for node in nodes),
        "join": "JOIN" in kinds,
        "filter": any(node["where_clause"] for node in selects),
        "finish the groups": any(map(scopes.is_grouped, selects)) or any(map(_merges, nodes)),
        f"compute {listed(list(dict.fromkeys(late)))}": bool(late),
        "apply HAVING": any(node["having"] for node in selects),
        "compute the windows": any(node.get("class") == "WINDOW" for node in nodes),
        "summarize": any(node.get("show_type") == "SUMMARY" for node in nodes),
        "pivot": "PIVOT" in kinds,
        "combine the queries": bool(kinds & {"SET_OPERATION_NODE", "RECURSIVE_CTE_NODE"}),
        "drop duplicates": "DISTINCT_MODIFIER" in kinds,
        "sort": any(node.get("type") == "ORDER_MODIFIER" for each in selects for node in each["modifiers"]),
        "apply the limit": "LIMIT_MODIFIER" in kinds,
    }
    return tuple(note for note, needed in work.items() if needed)
