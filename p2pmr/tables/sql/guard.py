"""Refuses all that a reader may not do. It allows listed kinds of node, so a new kind is refused too."""

import re
from typing import Any

from p2pmr.errors import BadInput
from p2pmr.tables.sql import syntax
from p2pmr.tables.sql.functions import catalog
from p2pmr.tables.sql.syntax import Node, is_query, walk

MAX_CHARACTERS = 100_000
MAX_BRACKETS = 40
MAX_DEPTH = 250
"""Levels of the syntax tree. A call or an operator takes three."""

ONLY_SELECT = "only one SELECT can run here; a query cannot write, load or set anything"

_QUERIES = {"SELECT_NODE", "SET_OPERATION_NODE", "RECURSIVE_CTE_NODE"}
_TABLES = {
    "BASE_TABLE",
    "TABLE_FUNCTION",
    "SUBQUERY",
    "JOIN",
    "EXPRESSION_LIST",
    "EMPTY",
    "PIVOT",
    "SHOW_REF",
}
_EXPRESSIONS = {
    *(
        "BETWEEN",
        "CASE",
        "CAST",
        "COLLATE",
        "COLUMN_REF",
        "COMPARISON",
        "CONJUNCTION",
        "CONSTANT",
        "FUNCTION",
    ),
    *("LAMBDA", "OPERATOR", "PARAMETER", "POSITIONAL_REFERENCE", "STAR", "SUBQUERY", "TYPE", "WINDOW"),
}


def check_depth(tree: Any) -> None:
    """Raise BadInput if `tree` is too deep to walk."""
    level = [tree]
    for _ in range(MAX_DEPTH):
        children = (each.values() if type(each) is dict else each for each in level)
        level = [child for each in children for child in each if type(child) in (dict, list)]
    if level:
        raise too_deep()


def too_deep() -> BadInput:
    """Return the error for a query that nests too deeply."""
    return BadInput(
        f"the query nests too deeply: the limits are {MAX_BRACKETS} brackets, "
        f"and about {MAX_DEPTH // 3} operators or calls inside each other"
    )


def check(query: Node) -> None:
    """Raise BadInput unless every node of `query` is allowed. Names of tables are checked as they resolve."""
    for node in walk(query):
        if is_query(node):
            if node["type"] not in _QUERIES:
                raise BadInput(ONLY_SELECT)
        elif "class" in node:
            _check_expression(node)
        elif "sample" in node:
            _check_table(node)


def check_printed(query: Node) -> None:
    """Raise BadInput unless the text of a resolved query, which is what runs, is allowed too."""
    parsed = syntax.read(syntax.sql_of(query))
    if parsed["error"] or len(parsed["statements"]) != 1:
        raise BadInput("DuckDB cannot read back its own print of this query; write it another way")
    check(printed := parsed["statements"][0]["node"])
    if _reads(printed) != _reads(query):
        raise BadInput("a name in the query is not allowed, since DuckDB would read it as SQL")


def _reads(query: Node) -> set[tuple[str, ...]]:
    """Return the names of the tables and table functions in `query`."""
    sources = [node for node in walk(query) if node.get("type") in ("BASE_TABLE", "TABLE_FUNCTION")]
    return {tuple(node.get("function", node)["qualified_name"]["path"]) for node in sources}


def _check_expression(node: Node) -> None:
    if node["class"] not in _EXPRESSIONS:
        raise BadInput(f"{node['class']} is not allowed in a query")
    # DuckDB prints these two names with no quotes, so they could carry SQL past the guard.
    bare = node.get("identifier", "x"), *(node["qualified_name"]["path"] if node["class"] == "WINDOW" else ())
    if not all(re.fullmatch(r"\w+", name) for name in bare):
        raise BadInput("only letters, digits and _ are allowed in the name of a parameter or window function")
    if node.get("export_state"):
        raise BadInput("EXPORT_STATE is not allowed in a query")
    if "function_name" in node:
        path = [name.lower() for name in node["qualified_name"]["path"]]
        # `system.main.now()` would be the peer's clock.
        if path[-1] in catalog().forbidden or path[0] == "system":
            raise BadInput(f"the function {'.'.join(path)} is not allowed in a query")


def _check_table(node: Node) -> None:
    if node["type"] not in _TABLES or node.get("at_clause"):
        raise BadInput(f"{'AT' if node.get('at_clause') else node['type']} is not allowed in a query")
    if node["type"] == "SHOW_REF" and not node["query"]:
        raise BadInput("SHOW lists nothing here; DESCRIBE a table, such as DESCRIBE processes")
