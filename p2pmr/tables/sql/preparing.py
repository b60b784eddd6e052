"""Rewrites a query before it is split: the columns that `*` leaves out, CTEs, and the values of a PIVOT."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from p2pmr.tables.logs.log_format import second_names
from p2pmr.tables.source import FILENAME, Source
from p2pmr.tables.sql import local, ranks, scopes, syntax
from p2pmr.tables.sql.binder import Binder
from p2pmr.tables.sql.functions import is_stable
from p2pmr.tables.sql.sources import PEER, Table
from p2pmr.tables.sql.statement import MAX_SCANS, Statement
from p2pmr.tables.sql.syntax import CTE, SCAN, Node
from p2pmr.tables.sql.tokens import PIVOT_VALUES

_MAX_INLINED_NODES = 20_000
_MAX_INLINED_DEPTH = 20


def with_scans(statement: Statement, schemas: Mapping[Source, pa.Schema], binder: Binder) -> Node:
    """Define each scan in `binder`, and return the query with the hidden columns taken out of its stars."""

    def change(node: Node) -> Node | None:
        if node.get("type") != "SELECT_NODE":
            return None
        stars = syntax.find(node["select_list"], "STAR")
        used = scopes.mentioned(node) | {name.lower() for star in stars for name in star["exclude_list"]}
        shared = syntax.using_columns(node["from_table"])
        items = node["select_list"]
        for source in syntax.walk(node["from_table"], syntax.is_query):
            if syntax.is_table(source, SCAN):
                table = statement.scans[source["table_name"]]
                schema = schemas[table.source]
                extra = [n for n in _added(table, schema) if n not in table.hidden or n in used or not schema]
                binder.add(source["table_name"], table, schema, extra)
                if schema and source in syntax.leaves(node["from_table"]):
                    hidden = [name for name in extra if name in table.hidden and name not in shared]
                    if node is statement.tree:  # a subquery passes a field on under both its names
                        hidden += [
                            name for name in second_names(table.source.log_format) if name not in shared
                        ]
                    items = _without(items, source["alias"], hidden)
        return {key: syntax.rewrite(value, change) for key, value in (node | {"select_list": items}).items()}

    return dict(syntax.rewrite(statement.tree, change))


def _added(table: Table, schema: pa.Schema) -> list[str]:
    """Return the columns that we add to a table. A file's own column of that name stays as it is."""
    own = {name.lower() for name in schema.names}
    return [name for name in ([PEER, FILENAME] if table.source.paths else [PEER]) if name not in own]


def _without(items: list[Node], alias: str, hidden: list[str]) -> list[Node]:
    """Return a select list whose stars leave out the `hidden` columns of the table `alias`."""

    def change(node: Node) -> Node | None:
        if syntax.is_query(node):
            return node
        if node.get("class") != "STAR" or node["relation_name"].lower() not in ("", alias.lower()):
            return None
        if node["expr"]:
            return node | {"expr": _unless(node["expr"], hidden)}
        named = {name.lower() for name in node["exclude_list"]}
        named |= {each["column"].lower() for each in node["qualified_exclude_list"] if each["table"] == alias}
        more = [{"table": alias, "column": name} for name in hidden if name not in named]
        return node | {"qualified_exclude_list": node["qualified_exclude_list"] + more}

    return list(syntax.rewrite(items, change)) if hidden else items


def _unless(choice: Node, hidden: list[str]) -> Node:
    """Return the pattern or lambda of a COLUMNS, changed so that it picks none of `hidden`."""
    if choice.get("literal", {}).get("kind") == "STRING":
        name = syntax.column("name")
        matches = syntax.call("regexp_matches", name, choice)
        choice = {
            "class": "LAMBDA",
            "type": "LAMBDA",
            "syntax_type": "LAMBDA_KEYWORD",
            "lhs": name,
            "expr": matches,
        }
    if choice["class"] != "LAMBDA":
        return choice
    others = [syntax.compare(choice["lhs"], "NOTEQUAL", syntax.constant(name)) for name in hidden]
    return choice | {"expr": syntax.all_of([choice["expr"], *others])}


def inlined(query: Node, binder: Binder) -> Node:
    """Return `query` with each CTE that the peers can run written out where it is used.

    Each use can then have its own filter and aggregate. Unused CTEs go, and `binder` learns the others.
    """
    bodies: dict[str, tuple[Node, list[str]]] = {}
    uses = syntax.tables(query, CTE)
    nodes, scans = _MAX_INLINED_NODES, MAX_SCANS

    def should_inline(name: str, body: Node) -> bool:
        nonlocal nodes, scans
        is_ranked = ranks.has_rank(body) and uses.count(name) == 1 and is_stable(body)
        if not (is_ranked or local.is_local(body, binder) or local.is_everywhere(body)):
            return False
        if not binder.columns(body):
            return False
        inside = list(syntax.walk(body))
        nodes -= len(inside) * (uses.count(name) - 1)
        scans -= len(syntax.tables(body, SCAN)) * (uses.count(name) - 1)
        return nodes > 0 and scans > 0 and sum(map(syntax.is_query, inside)) <= _MAX_INLINED_DEPTH

    def change(node: Node) -> Node | None:
        if syntax.is_table(node, CTE) and node["table_name"] in bodies:
            body, names = bodies[node["table_name"]]
            own = node["column_name_alias"]
            return syntax.subquery(body, node | {"column_name_alias": own + names[len(own) :]})
        if not syntax.is_query(node):
            return None
        kept = []
        for entry in node["cte_map"]["map"]:
            name, cte = entry["key"], syntax.rewrite(entry["value"], change)
            if name in uses and should_inline(name, cte["query_node"]):
                bodies[name] = cte["query_node"], cte["aliases"]
            elif name in uses:
                kept.append({"key": name, "value": cte})
                binder.ctes.append(kept[-1])
        rest = {key: syntax.rewrite(value, change) for key, value in node.items() if key != "cte_map"}
        return rest | {"cte_map": {"map": kept}}

    return dict(syntax.rewrite(query, change))


def with_pivot_types(query: Node, prefix: str) -> tuple[Node, list[str]]:
    """Return `query` with an enum for each PIVOT column that lists no values, and the SQL that makes them."""
    setup: list[str] = []

    def visit(tree: Any, ctes: list[Node]) -> Any:
        def change(node: Node) -> Node | None:
            if syntax.is_query(node):
                own: list[Node] = []
                for entry in node["cte_map"]["map"]:
                    own.append(visit(entry, ctes + own))
                rest = {key: visit(value, ctes + own) for key, value in node.items() if key != "cte_map"}
                return rest | {"cte_map": {"map": own}}
            if node.get("type") != "PIVOT":
                return None
            source = visit(node["source"], ctes)
            return node | {"source": source, "pivots": [typed(each, source, ctes) for each in node["pivots"]]}

        return syntax.rewrite(tree, change)

    def typed(pivot: Node, source: Node, ctes: list[Node]) -> Node:
        entries = pivot["entries"]
        if pivot["pivot_enum"] == PIVOT_VALUES:
            values = syntax.select(pivot["pivot_expressions"], source)
            shape = "SELECT DISTINCT v::VARCHAR FROM ({}) AS t(v) WHERE v IS NOT NULL ORDER BY 1"
        elif len(entries) == 2 and entries[0]["alias"] == PIVOT_VALUES:
            values = syntax.select(
                [syntax.STAR], syntax.subquery(entries[1]["star_expr"]["subquery"]["node"])
            )
            shape = "SELECT v::VARCHAR FROM ({}) AS t(v)"
        else:
            return pivot
        name = f"{prefix}{len(setup)}"
        sql = shape.format(syntax.sql_of(values | {"cte_map": {"map": ctes}}))
        setup.append(f"CREATE OR REPLACE TEMP TYPE {name} AS ENUM ({sql})")
        return pivot | {"entries": [], "pivot_enum": name}

    return visit(query, []), setup
