"""Moves the conditions of a SELECT below its joins, to the tables on which the peers can decide them."""

from collections.abc import Iterator

from p2pmr.tables.sql import local, scopes, syntax
from p2pmr.tables.sql.binder import Binder
from p2pmr.tables.sql.functions import is_clock_word
from p2pmr.tables.sql.syntax import Node

_DROPS = {"left": ("INNER", "RIGHT", "SEMI"), "right": ("INNER", "LEFT", "SEMI", "ANTI")}
"""The joins in which a row of that side has no effect unless it meets the ON."""


def place_filters(query: Node, binder: Binder) -> tuple[dict[int, list[Node]], Node]:
    """Return the conditions for each local table of a SELECT, by its `id`, and the SELECT with the others."""
    source = query["from_table"]
    # A sample is taken before the filter.
    written = [] if query["sample"] else syntax.conjuncts(query["where_clause"])
    columns = binder.names(source) if written else []
    conditions = [scopes.without_aliases(each, query, columns) if columns else each for each in written]
    aliases = {leaf["alias"].lower() for leaf in syntax.leaves(source)}
    filters = {
        id(table): [each for each in own if _is_filter_of(table, each, aliases, binder)]
        for table, own in reaching(source, conditions)
        if own and local.is_local_source(table, binder)
    }
    placed = {id(each) for own in filters.values() for each in own}
    kept = [each for each, plain in zip(written, conditions, strict=True) if id(plain) not in placed]
    return filters, query | {"where_clause": syntax.all_of(kept)} if written else query


def reaching(source: Node, conditions: list[Node]) -> Iterator[tuple[Node, list[Node]]]:
    """Yield each table with the conditions, from above or from an ON, that may apply before its joins."""
    if source["type"] != "JOIN":
        yield source, conditions
    elif local.is_plain_join(source) and not source["sample"]:
        # A column of USING is the left one, whose type may differ from the right one's.
        shared = {name.lower() for name in source["using_columns"]}
        own = [c for c in conditions if source["ref_type"] != "NATURAL" and not scopes.mentioned(c) & shared]
        kind, on = source["join_type"], syntax.conjuncts(source["condition"])
        for side, above in (("left", conditions), ("right", own)):
            yield from reaching(
                source[side], above * (kind in local.KEEPS[side]) + on * (kind in _DROPS[side])
            )


def _is_filter_of(table: Node, condition: Node, aliases: set[str], binder: Binder) -> bool:
    """Return whether the peers can decide `condition` from a row of `table` alone."""
    nodes = list(syntax.walk(condition, syntax.is_query))
    if any(node.get("class") in ("STAR", "POSITIONAL_REFERENCE") for node in nodes):
        return False
    if not all(binder.columns(node) for node in nodes if syntax.is_query(node)):
        return False
    columns = {*binder.names(table), *scopes.lambda_parameters(condition)}
    for node in syntax.find(condition, "COLUMN_REF"):
        first, *rest = syntax.path_of(node)
        ours = first == table["alias"].lower() if rest and first in aliases else first in columns
        if not ours and not is_clock_word(node):
            return False
    filtered = syntax.select([syntax.STAR], table, [condition])
    return local.is_row_wise(condition, binder) and bool(binder.columns(filtered))
