"""Finds the parameters that are text, as on a command line, and stand for a fraction.

DuckDB casts text to the type beside it, so in `status > '499.5'` it would round to 500.
"""

import re
from collections.abc import Callable, Collection, Mapping
from decimal import Decimal
from itertools import combinations, islice
from typing import Any

from p2pmr.tables.sql import syntax
from p2pmr.tables.sql.syntax import Node

_FRACTION = re.compile(
    r"-?(?:(?:0|[1-9]\d{0,17})?\.\d{1,18}(?:[eE][+-]?\d\d?)?|\d{1,18}[eE]-\d\d?)", re.ASCII
)
_MAX_TRIALS = 32

Params = Mapping[str, Any]


def with_fractions(query: Node, params: Params, binds: Callable[[Node, Params], bool]) -> Params:
    """Return `params` with such text as a number, unless the query uses it as text or only shows it."""
    nodes = list(syntax.walk(query))
    shown = {id(item) for node in nodes for item in node.get("select_list", ())}
    used = {_name(node) for node in nodes if id(node) not in shown}
    names = [
        n
        for n in sorted(params)
        if n in used and isinstance(params[n], str) and _FRACTION.fullmatch(params[n])
    ]
    choices = (some for size in range(len(names), 0, -1) for some in combinations(names, size))
    for some in islice(choices, _MAX_TRIALS):
        trial = {**params, **{name: Decimal(params[name]) for name in some}}
        if binds(_with_orderings(query, some), trial):
            return trial
    return params


def _name(node: Node) -> str | None:
    return node["identifier"].lower() if node.get("class") == "PARAMETER" else None


def _with_orderings(query: Node, names: Collection[str]) -> Node:
    """Return `query` with `<` for each `=` or IN on these parameters. `=` would cast a column of text."""

    def change(node: Node) -> Node | None:
        if node.get("class") == "COMPARISON":
            first, others = node["left"], [node["right"]]
        elif node.get("type") in ("COMPARE_IN", "COMPARE_NOT_IN"):
            first, *others = node["children"]
        else:
            return None
        if not any(_name(each) in names for each in (first, *others)):
            return None
        orderings = syntax.all_of([syntax.compare(first, "LESSTHAN", other) for other in others])
        return orderings and syntax.named(orderings, node["alias"])

    return dict(syntax.rewrite(query, change))
