"""Splits a query into the largest parts that the peers can run, and the rest."""

from enum import IntEnum
from typing import Any

from p2pmr.tables.sql import local, scopes, syntax
from p2pmr.tables.sql.binder import Binder
from p2pmr.tables.sql.functions import is_clock_word
from p2pmr.tables.sql.groups import push_groups
from p2pmr.tables.sql.rows import push_rows
from p2pmr.tables.sql.scopes import Wanted
from p2pmr.tables.sql.steps import Step
from p2pmr.tables.sql.syntax import SCAN, Node

_DROPS = {"left": ("INNER", "RIGHT", "SEMI"), "right": ("INNER", "LEFT", "SEMI", "ANTI")}
"""The joins in which a row of that side has no effect unless it meets the ON."""


class Reach(IntEnum):
    """The most that is pushed down."""

    SCANS = 0
    ROWS = 1
    GROUPS = 2
    STATES = 3


class Splitter:
    """Replaces each part that the peers run with the table of its results, and collects the steps."""

    def __init__(self, binder: Binder, reach: Reach) -> None:
        self.steps: list[Step] = []
        self._binder = binder
        self._reach = reach

    def query(self, query: Node, wanted: Wanted = None) -> Node:
        """Return what the entry peer runs for `query`, of whose columns only `wanted` are used."""
        if not syntax.tables(query, SCAN):
            return query
        ctes = {"cte_map": self._subqueries(query["cte_map"])}
        query = query | syntax.NO_CTES
        pushed = push_rows(query, wanted, self._binder, self._name()) if self._reach >= Reach.ROWS else None
        if not pushed and self._reach >= Reach.GROUPS:
            pushed = push_groups(query, self._binder, self._name(), self._reach >= Reach.STATES)
        if pushed:
            step, query = pushed
            self.steps.append(step)
        elif query["type"] == "SELECT_NODE":
            return self._select(query, wanted) | ctes
        return {key: self._subqueries(value) for key, value in query.items()} | ctes

    def _select(self, query: Node, wanted: Wanted) -> Node:
        source = query["from_table"]
        # A sample is taken before the filter.
        conditions = [] if query["sample"] else syntax.conjuncts(query["where_clause"])
        if conditions and (columns := self._binder.names(source)):
            conditions = [scopes.without_aliases(each, query, columns) for each in conditions]
        aliases = {leaf["alias"].lower() for leaf in syntax.leaves(source)}
        source = self._source(source, scopes.needed(query, wanted), conditions, aliases)
        return query | {"from_table": source} | dict(self._subqueries(syntax.clauses(query)))

    def _source(self, source: Node, wanted: Wanted, conditions: list[Node], aliases: set[str]) -> Node:
        """Return what the entry peer reads for a FROM clause, whose rows matter only if `conditions` hold."""
        kind = source["type"]
        if not syntax.tables(source, SCAN) or source.get("show_type") == "DESCRIBE":
            return source
        if kind == "JOIN":
            sides = {
                side: self._source(source[side], wanted, _through(source, side, conditions), aliases)
                for side in ("left", "right")
            }
            return source | sides | {"condition": self._subqueries(source["condition"])}
        if kind == "PIVOT":
            rest = {key: value for key, value in source.items() if key != "source"}
            wanted = scopes.mentioned(rest) if source["groups"] and not syntax.find(rest, "STAR") else None
            return {"source": self._source(source["source"], wanted, [], set()), **self._subqueries(rest)}
        if kind not in ("BASE_TABLE", "SUBQUERY"):
            return dict(self._subqueries(source))
        whole = source | {"sample": None}
        if kind == "BASE_TABLE" or (self._reach >= Reach.ROWS and local.is_local_source(whole, self._binder)):
            usable = self._reach >= Reach.ROWS and not source["sample"]
            own = [each for each in conditions if usable and self._is_filter_of(whole, each, aliases)]
            if pushed := push_rows(
                syntax.select([syntax.STAR], whole, own), wanted, self._binder, self._name()
            ):
                self.steps.append(pushed[0])
                return syntax.subquery(pushed[1], source | {"column_name_alias": []})
        inner = self.query(source["subquery"]["node"], None if source["column_name_alias"] else wanted)
        return syntax.subquery(inner, source)

    def _is_filter_of(self, source: Node, condition: Node, aliases: set[str]) -> bool:
        """Return whether the peers can decide `condition` from a row of `source` alone."""
        nodes = list(syntax.walk(condition, syntax.is_query))
        if any(node.get("class") in ("STAR", "POSITIONAL_REFERENCE") for node in nodes):
            return False
        if not all(self._binder.columns(node) for node in nodes if syntax.is_query(node)):
            return False
        columns = {*self._binder.names(source), *scopes.lambda_parameters(condition)}
        for node in syntax.find(condition, "COLUMN_REF"):
            first, *rest = syntax.path_of(node)
            ours = first == source["alias"].lower() if rest and first in aliases else first in columns
            if not ours and not is_clock_word(node):
                return False
        filtered = syntax.select([syntax.STAR], source, [condition])
        return local.is_row_wise(condition, self._binder) and bool(self._binder.columns(filtered))

    def _subqueries(self, tree: Any) -> Any:
        """Return `tree` with each query in it split."""

        def change(node: Node) -> Node | None:
            if node.get("subquery_type") == "ANY" and local.is_local(node["subquery"]["node"], self._binder):
                # IN does not count its rows.
                distinct = node["subquery"]["node"] | {"modifiers": [syntax.DISTINCT]}
                if distinct["type"] == "SELECT_NODE":
                    return node | {
                        "child": self._subqueries(node["child"]),
                        "subquery": {"node": self.query(distinct)},
                    }
            return self.query(node) if syntax.is_query(node) else None

        return syntax.rewrite(tree, change)

    def _name(self) -> str:
        return f"__step{len(self.steps)}"


def _through(join: Node, side: str, conditions: list[Node]) -> list[Node]:
    """Return the conditions, from above a join or from its ON, that may also filter one side before it."""
    if not local.is_plain_join(join) or join["sample"]:
        return []
    if side == "right":
        # A column of USING is the left one, whose type may differ.
        shared = {name.lower() for name in join["using_columns"]}
        natural = join["ref_type"] == "NATURAL"
        conditions = [each for each in conditions if not natural and not scopes.mentioned(each) & shared]
    kind = join["join_type"]
    return conditions * (kind in local.KEEPS[side]) + syntax.conjuncts(join["condition"]) * (
        kind in _DROPS[side]
    )
