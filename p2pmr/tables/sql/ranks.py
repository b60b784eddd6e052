"""Finds the SELECTs that keep only the first rows for each key, such as the latest line of each host.

A row that is not among the first on its own peer is not among the first of all, and dropping it changes the
rank of none that is. So the peers and relays drop it, and the entry peer runs the SELECT as it was written.
"""

from collections.abc import Iterator
from typing import NamedTuple

from p2pmr.tables.sql import scopes, syntax
from p2pmr.tables.sql.binder import Binder
from p2pmr.tables.sql.filters import reaching
from p2pmr.tables.sql.functions import is_stable, is_unnest
from p2pmr.tables.sql.syntax import Node

_RANKS = ("row_number", "rank", "dense_rank")
_AT_MOST = {"COMPARE_EQUAL": 0, "COMPARE_LESSTHANOREQUALTO": 0, "COMPARE_LESSTHAN": -1}


class Ranking(NamedTuple):
    """The rows to keep: for each value of `keys`, those that `function` ranks up to `last`."""

    function: str
    keys: list[Node]
    orders: list[Node]
    last: int


def ranking_of(query: Node, binder: Binder) -> Ranking | None:
    """Return the ranking that the QUALIFY or the DISTINCT ON of a SELECT allows on its input, if any."""
    if query["sample"] or scopes.aggregates(query) or syntax.find(syntax.clauses(query), "SUBQUERY"):
        return None
    windows, columns = syntax.find(syntax.clauses(query), "WINDOW"), binder.names(query["from_table"])
    if len({syntax.text_of(each) for each in windows}) > 1:  # another window may need the other rows
        return None
    found = _by_window(query, columns, binder) if windows else _by_distinct(query, columns)
    if not found:
        return None
    keys = [scopes.without_aliases(key, query, columns) for key in found.keys]
    orders = [
        o | {"expression": scopes.without_aliases(o["expression"], query, columns)} for o in found.orders
    ]
    return found._replace(keys=keys, orders=orders)


def has_rank(query: Node) -> bool:
    """Return whether a query is a SELECT with a column that ranks its rows."""
    return any(map(_is_rank, query.get("select_list", ())))


def with_qualify(query: Node, binder: Binder) -> Node:
    """Return a SELECT whose limits on the rank in a subquery, as in `WHERE n = 1`, are that one's too."""
    changed = {}
    for table, conditions in reaching(query["from_table"], syntax.conjuncts(query["where_clause"])):
        inner = table["subquery"]["node"] if table["type"] == "SUBQUERY" else {}
        if not has_rank(inner) or table["sample"] or table["column_name_alias"]:
            continue
        if syntax.modifier(inner, "LIMIT") or syntax.modifier(inner, "DISTINCT") or query["sample"]:
            continue
        names = [name.lower() for name, _ in binder.columns(inner) or ()]
        ranks = {
            path: item
            for item in inner["select_list"]
            if _is_rank(item)
            and is_stable(item)
            and (name := item["alias"].lower())
            and names.count(name) == 1
            for path in [(name,), (table["alias"].lower(), name)]
        }
        limits = [
            syntax.compare(syntax.named(ranks[path], ""), "LESSTHANOREQUALTO", syntax.constant(count))
            for subject, count in _limits(conditions, binder)
            if subject["class"] == "COLUMN_REF" and (path := tuple(syntax.path_of(subject))) in ranks
        ]
        if limits:
            qualify = syntax.all_of([*syntax.conjuncts(inner["qualify"]), *limits])
            changed[id(table)] = syntax.subquery(inner | {"qualify": qualify}, table)
    if not changed:
        return query
    return query | {"from_table": syntax.rewrite(query["from_table"], lambda node: changed.get(id(node)))}


def _by_window(query: Node, columns: list[str], binder: Binder) -> Ranking | None:
    for subject, count in _limits(syntax.conjuncts(query["qualify"]), binder):
        window = scopes.without_aliases(subject, query, columns) if subject["class"] != "WINDOW" else subject
        if _is_rank(window):
            return Ranking(window["function_name"].lower(), window["partitions"], window["orders"], count)
    return None


def _by_distinct(query: Node, columns: list[str]) -> Ranking | None:
    keys = (syntax.modifier(query, "DISTINCT") or {}).get("distinct_on_targets")
    items, orders = query["select_list"], syntax.orders(query)
    if not keys or any(map(is_unnest, syntax.walk(items))):
        return None
    stars = syntax.find(items, "STAR")
    if any(not scopes.is_plain_star(star) or star["replace_list"] for star in stars):
        return None
    # In these two clauses an alias can win over a column, and a number is a place in the select list.
    if scopes.mentioned([keys, orders]) & set(columns) & {item["alias"].lower() for item in items}:
        return None

    def spelled(expression: Node) -> Node:
        place = syntax.position(expression)
        return expression if place is None or stars else items[place]

    orders = [order | {"expression": spelled(order["expression"])} for order in orders]
    return Ranking("row_number", list(map(spelled, keys)), orders, 1)


def _is_rank(node: Node) -> bool:
    is_window = node["class"] == "WINDOW" and node["function_name"].lower() in _RANKS
    return is_window and not node["arg_orders"]


def _limits(conditions: list[Node], binder: Binder) -> Iterator[tuple[Node, int]]:
    """Yield each expression that a condition keeps at or below a whole number, and that number."""
    for each in conditions:
        if each["type"] == "COMPARE_BETWEEN":
            each = syntax.compare(each["input"], "LESSTHANOREQUALTO", each["upper"])
        if each["type"] in _AT_MOST and (count := binder.whole_number(each["right"])):
            yield each["left"], count + _AT_MOST[each["type"]]
