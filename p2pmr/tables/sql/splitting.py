"""Splits a query into the largest parts that the peers can run, and the rest."""

from collections import defaultdict
from enum import IntEnum
from typing import Any

from p2pmr.tables.sql import local, ranks, scopes, syntax
from p2pmr.tables.sql.binder import Binder
from p2pmr.tables.sql.filters import place_filters
from p2pmr.tables.sql.functions import is_stable
from p2pmr.tables.sql.groups import push_groups
from p2pmr.tables.sql.rows import push_rows
from p2pmr.tables.sql.scopes import Wanted
from p2pmr.tables.sql.steps import Step
from p2pmr.tables.sql.summaries import summary
from p2pmr.tables.sql.syntax import CTE, SCAN, Node
from p2pmr.tables.sql.time_filters import with_time_filters_inside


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
        self._from_ctes: dict[str, list[Wanted]] = defaultdict(list)

    def query(self, query: Node, wanted: Wanted = None) -> Node:
        """Return what the entry peer runs for `query`, of whose columns only `wanted` are used."""
        if not syntax.tables(query, SCAN, CTE):
            return query
        rest = self._body(query | syntax.NO_CTES, wanted)
        # Last to first, so that all uses of a CTE are known before it is split.
        ctes = [self._cte(entry) for entry in reversed(query["cte_map"]["map"])]
        return rest | {"cte_map": {"map": ctes[::-1]}}

    def _cte(self, entry: Node) -> Node:
        cte, uses = entry["value"], self._from_ctes[entry["key"]]
        whole = cte["aliases"] or None in uses
        wanted = None if whole else {name for use in uses for name in use or ()}
        return entry | {"value": cte | {"query_node": self.query(cte["query_node"], wanted)}}

    def _body(self, query: Node, wanted: Wanted) -> Node:
        if self._reach >= Reach.ROWS:
            query = with_time_filters_inside(query, self._binder)
        pushed = push_rows(query, wanted, self._binder, self._name()) if self._reach >= Reach.ROWS else None
        if not pushed and self._reach >= Reach.GROUPS:
            pushed = push_groups(query, self._binder, self._name(), self._reach >= Reach.STATES)
        if pushed:
            step, query = pushed
            self.steps.append(step)
        elif query["type"] == "SELECT_NODE":
            return self._select(query, wanted)
        return {key: self._subqueries(value) for key, value in query.items()}

    def _select(self, query: Node, wanted: Wanted) -> Node:
        """Return a SELECT that runs at the entry peer, over rows that the peers filter."""
        if self._reach >= Reach.GROUPS:
            query = ranks.with_qualify(query, self._binder)
        source = query["from_table"]
        if self._reach >= Reach.GROUPS and (ranked := self._ranked(query, wanted)):
            return ranked
        filters, query = place_filters(query, self._binder) if self._reach >= Reach.ROWS else ({}, query)
        # Counting equal rows changes their order, which a join by position or a sample would show.
        plain = all(map(local.is_plain_join, syntax.joins(source))) and is_stable(query)
        counted = self._reach >= Reach.GROUPS and scopes.aggregates(query) and plain

        def joined(source: Node) -> Node:
            if source["type"] != "JOIN":
                own = filters.get(id(source), [])
                return self._table(source, scopes.needed(query, wanted, source), own, counted)
            sides = {side: joined(source[side]) for side in ("left", "right")}
            return source | sides | {"condition": self._subqueries(source["condition"])}

        return query | {"from_table": joined(source)} | dict(self._subqueries(syntax.clauses(query)))

    def _ranked(self, query: Node, wanted: Wanted) -> Node | None:
        """Return a SELECT that runs over only the first rows for each key, if it keeps no others."""
        source = query["from_table"]
        if source["type"] == "JOIN" or not (ranking := ranks.ranking_of(query, self._binder)):
            return None
        filters, query = place_filters(query, self._binder)
        if query["where_clause"]:
            return None
        rows = syntax.select([syntax.STAR], source, filters.get(id(source), []))
        needed = scopes.needed(query, wanted, source)
        if not (pushed := push_rows(rows, needed, self._binder, self._name(), ranking=ranking)):
            return None
        self.steps.append(pushed[0])
        return query | {"from_table": syntax.subquery(pushed[1], {"alias": source["alias"]})}

    def _table(self, source: Node, wanted: Wanted, filters: list[Node], counted: bool) -> Node:
        """Return what the entry peer reads for one table of a FROM clause, with `filters` applied."""
        kind = source["type"]
        if not syntax.tables(source, SCAN, CTE) or source.get("show_type") == "DESCRIBE":
            return source
        if kind == "PIVOT":
            return self._pivot(source)
        columns = kind == "SHOW_REF" and self._reach == Reach.STATES and self._binder.columns(source["query"])
        if columns:
            return syntax.subquery(self.query(summary(source["query"], columns)), source)
        if kind not in ("BASE_TABLE", "SUBQUERY"):
            return dict(self._subqueries(source))
        inside = None if source["column_name_alias"] or filters else wanted
        if syntax.is_table(source, CTE):
            self._from_ctes[source["table_name"]].append(inside)
            return source
        whole = source | {"sample": None}
        outer: Node = source | {"column_name_alias": []}
        if kind == "BASE_TABLE" or self._reach >= Reach.ROWS:
            query = syntax.select([syntax.STAR], whole, filters)
            if pushed := push_rows(query, wanted, self._binder, self._name(), counted=counted):
                self.steps.append(pushed[0])
                return syntax.subquery(pushed[1], outer)
        rest = syntax.subquery(self.query(source["subquery"]["node"], inside), source)
        return syntax.subquery(syntax.select([syntax.STAR], rest, filters), outer) if filters else rest

    def _pivot(self, pivot: Node) -> Node:
        rest = {key: value for key, value in pivot.items() if key != "source"}
        wanted = scopes.mentioned(rest) if pivot["groups"] and not syntax.find(rest, "STAR") else None
        if pivot["source"]["type"] == "JOIN":
            source = self._select(syntax.select([syntax.STAR], pivot["source"]), wanted)["from_table"]
        else:
            source = self._table(pivot["source"], wanted, [], counted=bool(pivot["aggregates"]))
        return {"source": source, **self._subqueries(rest)}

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
