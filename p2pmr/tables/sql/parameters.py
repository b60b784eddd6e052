"""Finds the parameters that are text, as on a command line, and stand for a number.

DuckDB casts text to the type beside it, so `status > '499.5'` would round to 500, and `'9' < '10'` is false.
"""

import re
from collections.abc import Callable, Collection, Mapping
from decimal import Decimal
from itertools import combinations, islice
from typing import Any

from p2pmr.tables.sql import syntax
from p2pmr.tables.sql.functions import name_of
from p2pmr.tables.sql.syntax import Node

_FRACTION = re.compile(
    r"-?(?:(?:0|[1-9]\d{0,17})?\.\d{1,18}(?:[eE][+-]?\d\d?)?|\d{1,18}[eE]-\d\d?)", re.ASCII
)
_WHOLE = re.compile(r"0|-?[1-9]\d{0,37}", re.ASCII)
_MAX_TRIALS = 32

Params = Mapping[str, Any]


def with_numbers(query: Node, params: Params, binds: Callable[[Node, Params], bool]) -> Params:
    """Return `params` with such text as a number, unless the query uses it as text or only shows it."""
    nodes = list(syntax.walk(query))
    shown = {id(item) for node in nodes for item in node.get("select_list", ())}
    used = {_name(node) for node in nodes if id(node) not in shown}
    texts = {name: value for name, value in params.items() if isinstance(value, str)}
    fractions = {name: Decimal(text) for name, text in texts.items() if _FRACTION.fullmatch(text)}
    wholes = {name: int(text) for name, text in texts.items() if _WHOLE.fullmatch(text)}
    untyped = {name for node in nodes for name in _untyped_operands(node, {*fractions, *wholes})}
    numbers = {n: v for n, v in fractions.items() if n in used} | {
        n: v for n, v in wholes.items() if n in untyped
    }
    names = sorted(numbers)
    choices = (some for size in range(len(names), 0, -1) for some in combinations(names, size))
    for some in islice(choices, _MAX_TRIALS):
        trial = {**params, **{name: numbers[name] for name in some}}
        if binds(_with_orderings(query, some), trial):
            return trial
    return params


def _name(node: Node) -> str | None:
    return node["identifier"].lower() if node.get("class") == "PARAMETER" else None


def _untyped_operands(node: Node, numbers: Collection[str]) -> list[str | None]:
    """Return the parameters of a comparison or a sum that has only `numbers` and whole constants."""
    if node.get("class") == "COMPARISON":
        operands = [node["left"], node["right"]]
    elif node.get("class") == "BETWEEN":
        operands = [node["input"], node["lower"], node["upper"]]
    elif name_of(node) in ("greatest", "least", "+", "-", "*", "/", "//", "%"):
        operands = syntax.arguments(node)
    else:
        operands = node["children"] if node.get("type") in ("COMPARE_IN", "COMPARE_NOT_IN") else []
    is_untyped = all(_name(each) in numbers or syntax.position(each) is not None for each in operands)
    return list(map(_name, operands)) if is_untyped else []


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
