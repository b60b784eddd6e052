"""DuckDB's own syntax tree, as JSON: reading, printing, walking and building it. Trees are never changed."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import msgspec

from p2pmr.tables.sql.engine import session

Node = dict[str, Any]

SCAN = "__scan"
"""How the name of a table of the peers' rows starts, once the query's names are resolved."""
CTE = "__cte"
SENT = "__sent"


def read(sql: str) -> Node:
    """Return DuckDB's parse of `sql`, which has either `statements` or an `error_message`."""
    with session() as engine:
        parsed: Node = msgspec.json.decode(engine.run("SELECT json_serialize_sql(?)", [sql])[0][0])
    return parsed


def query_of(sql: str) -> Node:
    """Return the tree of a query that we wrote."""
    return dict(read(sql)["statements"][0]["node"])


def sql_of(query: Node) -> str:
    """Return the text of a query."""
    tree = msgspec.json.encode({"statements": [{"node": query}]}).decode()
    with session() as engine:
        return str(engine.run("SELECT json_deserialize_sql(?)", [tree])[0][0])


def text_of(expression: Node) -> str:
    """Return the text of an expression, which is also the name that DuckDB gives its column."""
    return sql_of(select([named(expression, "")])).removeprefix("SELECT ")


def is_query(node: Node) -> bool:
    """Return whether `node` is a SELECT, a set operation or the like."""
    return "cte_map" in node


def walk(tree: Any, skip: Callable[[Node], bool] | None = None) -> Iterator[Node]:
    """Yield each node of `tree`, but nothing from inside those that `skip` picks."""
    stack = [tree]
    while stack:
        node = stack.pop()
        if type(node) is dict:
            yield node
            if not (skip and skip(node)):
                stack += reversed(node.values())
        elif type(node) is list:
            stack += reversed(node)


def find(tree: Any, kind: str) -> list[Node]:
    """Return the expressions of one class, outside subqueries."""
    return [node for node in walk(tree, is_query) if node.get("class") == kind]


def rewrite(tree: Any, change: Callable[[Node], Node | None]) -> Any:
    """Return `tree` with each outermost node replaced for which `change` gives another."""
    if type(tree) is list:
        return [rewrite(each, change) for each in tree]
    if type(tree) is not dict:
        return tree
    return change(tree) or {key: rewrite(value, change) for key, value in tree.items()}


def tables(tree: Any, *prefixes: str) -> list[str]:
    """Return the name in each reference to a table that starts with one of `prefixes`."""
    return [node["table_name"] for node in walk(tree) if is_table(node, *prefixes)]


def is_table(node: Node, *prefixes: str) -> bool:
    """Return whether `node` refers to a table whose name starts with one of `prefixes`."""
    return node.get("type") == "BASE_TABLE" and node["table_name"].startswith(prefixes)


def leaves(source: Node) -> list[Node]:
    """Return the tables that a FROM clause joins."""
    return leaves(source["left"]) + leaves(source["right"]) if source["type"] == "JOIN" else [source]


def joins(source: Node) -> list[Node]:
    """Return the joins of a FROM clause."""
    return [node for node in walk(source, is_query) if node.get("type") == "JOIN"]


def using_columns(source: Node) -> set[str]:
    """Return the columns that the joins of a FROM clause name in USING, in lower case."""
    return {name.lower() for join in joins(source) for name in join["using_columns"]}


def orders(query: Node) -> list[Node]:
    """Return the items of a query's ORDER BY."""
    return list((modifier(query, "ORDER") or {}).get("orders", ()))


def conjuncts(condition: Node | None) -> list[Node]:
    """Return the conditions that are joined by AND."""
    if condition and condition["type"] == "CONJUNCTION_AND":
        return [part for child in condition["children"] for part in conjuncts(child)]
    return [condition] if condition else []


def path_of(reference: Node) -> list[str]:
    """Return the parts of a column's name, in lower case."""
    return [name.lower() for name in reference["column_names"]]


def arguments(call: Node) -> list[Node]:
    """Return the arguments of a function."""
    return [argument["expression"] for argument in call["arguments"]]


def position(expression: Node) -> int | None:
    """Return the index of the column that a number in GROUP BY or ORDER BY stands for."""
    literal = expression.get("literal")
    return int(literal["text"]) - 1 if literal and literal["kind"] == "INTEGER" else None


def modifier(query: Node, kind: str) -> Node | None:
    """Return a query's DISTINCT, ORDER or LIMIT."""
    return next((each for each in query["modifiers"] if each["type"] == f"{kind}_MODIFIER"), None)


def named(node: Node, alias: str) -> Node:
    """Return `node` with an alias."""
    return node | {"alias": alias}


def column(*path: str) -> Node:
    """Return a reference to a column."""
    return {"class": "COLUMN_REF", "type": "COLUMN_REF", "alias": "", "column_names": list(path)}


def constant(value: int | str) -> Node:
    """Return a whole number or a string."""
    literal = {"kind": "STRING" if isinstance(value, str) else "INTEGER", "text": str(value)}
    return {"class": "CONSTANT", "type": "VALUE_CONSTANT", "alias": "", "literal": literal}


def call(name: str, *values: Node) -> Node:
    """Return a call of a function."""
    return {
        "class": "FUNCTION",
        "type": "FUNCTION",
        "alias": "",
        "function_name": name,
        "qualified_name": {"path": [name]},
        "arguments": [{"name": "", "expression": named(value, "")} for value in values],
        "order_bys": {"type": "ORDER_MODIFIER", "orders": []},
        "filter": None,
        "distinct": False,
    }


def compare(left: Node, kind: str, right: Node) -> Node:
    """Return a comparison, such as EQUAL."""
    return {"class": "COMPARISON", "type": f"COMPARE_{kind}", "alias": "", "left": left, "right": right}


def all_of(conditions: Sequence[Node]) -> Node | None:
    """Return the conditions joined by AND."""
    if len(conditions) < 2:
        return conditions[0] if conditions else None
    return {"class": "CONJUNCTION", "type": "CONJUNCTION_AND", "alias": "", "children": list(conditions)}


def table(name: str, like: Node | None = None) -> Node:
    """Return a reference to a table, with the aliases and the sample of `like`."""
    return {"type": "BASE_TABLE", "table_name": name, "qualified_name": {"path": [name]}} | _labels(like)


def subquery(query: Node, like: Node | None = None) -> Node:
    """Return `query` as an item of FROM, with the aliases and the sample of `like`."""
    return {"type": "SUBQUERY", "subquery": {"node": query}} | _labels(like)


def _labels(like: Node | None) -> Node:
    blank: Node = {"alias": "", "sample": None, "column_name_alias": []}
    return {key: (like or blank).get(key, value) for key, value in blank.items()}


STAR: Node = {
    "class": "STAR",
    "type": "STAR",
    "alias": "",
    "relation_name": "",
    "columns": False,
    "expr": None,
    "exclude_list": [],
    "qualified_exclude_list": [],
    "replace_list": [],
    "rename_list": [],
}
DISTINCT: Node = {"type": "DISTINCT_MODIFIER", "distinct_on_targets": []}
NO_CTES: Node = {"cte_map": {"map": []}}


def select(items: Iterable[Node], source: Node | None = None, where: Sequence[Node] = ()) -> Node:
    """Return a plain SELECT."""
    return NO_CTES | {
        "type": "SELECT_NODE",
        "modifiers": [],
        "select_list": list(items),
        "from_table": source or {"type": "EMPTY", "alias": "", "sample": None},
        "where_clause": all_of(where),
        "group_expressions": [],
        "group_sets": [],
        "aggregate_handling": "STANDARD_HANDLING",
        "having": None,
        "sample": None,
        "qualify": None,
    }


def clauses(query: Node) -> Node:
    """Return the parts of a SELECT that hold expressions on its rows: all but WITH and FROM."""
    keys = ("select_list", "where_clause", "group_expressions", "having", "qualify", "modifiers")
    return {key: query[key] for key in keys}
