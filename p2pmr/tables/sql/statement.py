"""Parses and guards a query, and resolves the names of its tables."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from threading import Lock
from typing import Any

import cachetools
import pyarrow as pa

from p2pmr.errors import BadInput
from p2pmr.tables.source import Source
from p2pmr.tables.sql import guard, sources, syntax, tokens
from p2pmr.tables.sql.engine import Context, session
from p2pmr.tables.sql.functions import is_constant, reads_clock
from p2pmr.tables.sql.syntax import CTE, SCAN, SENT, Node

MAX_SCANS = 100


@dataclass(frozen=True, eq=False)
class Statement:
    """A query that may run. Each table in its tree has a name of ours, which nothing else can shadow."""

    key: tuple[Any, ...]
    """Equal for statements with the same text, parameters and names of sent tables."""
    tree: Node
    scans: dict[str, sources.Table]
    params: dict[str, Any]
    tables: dict[str, pa.Table] = field(default_factory=dict)

    @property
    def sources(self) -> tuple[Source, ...]:
        """The distinct sources that it reads."""
        return tuple(dict.fromkeys(table.source for table in self.scans.values()))

    def is_about_its_text(self, error: BadInput) -> bool:
        """Return whether `error` says that a string of the query, and not a cell, cannot be cast."""
        literals = (node["literal"] for node in syntax.walk(self.tree) if "literal" in node)
        texts = [*(each["text"] for each in literals if each["kind"] == "STRING"), *self.params.values()]
        failed = re.match(r"""(?:Could not convert string |[\w ]+ field [\w ]+: )(['"].*)""", str(error))
        return bool(failed and "source column" not in failed[1]) and any(
            f"{quote}{text}{quote}" in str(error) for text in texts for quote in "'\""
        )


def parse(
    query: str,
    params: Sequence[Any] | Mapping[str, Any] | None = None,
    tables: Mapping[str, pa.Table] | None = None,
) -> Statement:
    """Return `query` as a Statement. Raises BadInput unless it is one SELECT that a reader may run.

    `params` are the values of `?`, `$1` or `$name`. `tables` are the caller's own, to join with.
    """
    if len(query) > guard.MAX_CHARACTERS:
        raise BadInput(f"the query has {len(query):,} characters; the limit is {guard.MAX_CHARACTERS:,}")
    if "\0" in query or query != query.encode(errors="replace").decode():
        raise BadInput("the query has a NUL, or bytes that are not UTF-8")
    if isinstance(params, str | bytes):
        raise BadInput("the parameters must be a list, or a mapping from names to values")
    pairs = params.items() if isinstance(params, Mapping) else enumerate(params or (), 1)
    values = {str(name).lower(): value for name, value in pairs}
    sent = {name.lower(): table for name, table in (tables or {}).items()}
    names = {name: f"{SENT}{index}" for index, name in enumerate(sorted(sent))}
    statement = _parse((query, repr(sorted(values.items())), *names), values, names)
    return replace(statement, tables={names[name]: sent[name] for name in names})


@cachetools.cached(cachetools.LRUCache(16), key=lambda key, *_: key, lock=Lock())
def _parse(key: tuple[Any, ...], params: dict[str, Any], sent: dict[str, str]) -> Statement:
    tree = _tree(key[0])
    guard.check_depth(tree)
    guard.check(tree)
    used = {node["identifier"].lower() for node in syntax.walk(tree) if node.get("class") == "PARAMETER"}
    if missing := sorted(used - params.keys()):
        raise BadInput(f"no value was given for the parameter ${', $'.join(missing)}")
    if unused := sorted(params.keys() - used):
        raise BadInput(f"a value was given for ${', $'.join(unused)}, but the query has no such parameter")
    resolver = _Resolver(params)
    tree = resolver.resolve(tree, sent)
    guard.check_printed(tree)
    return Statement(key, tree, resolver.scans, params)


def _tree(query: str) -> Node:
    """Return the syntax tree of one SELECT."""
    tokens.check_brackets(query)
    try:
        parsed = syntax.read(query)
        if parsed["error"] and parsed["error_type"] != "parser":
            parsed = syntax.read(tokens.with_pivot_values(query))
    except RecursionError:
        raise guard.too_deep() from None
    if parsed["error"] and "expression depth" in parsed["error_message"]:
        raise guard.too_deep()
    if parsed["error"] and "Only SELECT" not in parsed["error_message"]:
        raise BadInput(parsed["error_message"] + _pointer(query, parsed.get("position")))
    if parsed["error"] or len(parsed["statements"]) != 1:
        raise BadInput(guard.ONLY_SELECT)
    tree: Node = parsed["statements"][0]["node"]
    return tree


def _pointer(query: str, offset: str | None) -> str:
    """Return the line of `query` around a byte's offset, and a line that points at it."""
    if offset is None:
        return ""
    before = query.encode()[: int(offset)].decode(errors="ignore")
    start = before.rpartition("\n")[2][-60:].replace("\t", " ")
    rest = query[len(before) :].partition("\n")[0][:40]
    return f"\n  {start}{rest}\n  {' ' * len(start)}^"


class _Resolver:
    """Gives each CTE and each read of the peers' rows a name of its own, and refuses all other tables."""

    def __init__(self, params: dict[str, Any]) -> None:
        self.scans: dict[str, sources.Table] = {}
        self._params = params
        self._ctes = 0

    def resolve(self, tree: Any, scope: dict[str, str]) -> Any:
        """Return `tree` with our names. `scope` maps the names of CTEs and sent tables to ours."""

        def change(node: Node) -> Node | None:
            if syntax.is_query(node):
                return self._query(node, scope)
            if node.get("type") == "STRUCT_EXTRACT" and "'" in str(
                node["children"][1].get("literal", {}).get("text")
            ):
                # DuckDB would print the key with its apostrophe doubled.
                return dict(self.resolve(node | {"type": "ARRAY_EXTRACT"}, scope))
            if node.get("type") == "BASE_TABLE":
                return self._named(node, scope)
            return self._called(node) if node.get("type") == "TABLE_FUNCTION" else None

        return syntax.rewrite(tree, change)

    def _query(self, query: Node, scope: dict[str, str]) -> Node:
        ctes = []
        for entry in query["cte_map"]["map"]:
            self._ctes += 1
            name, cte = f"{CTE}{self._ctes}", entry["value"]
            outer, scope = scope, scope | {entry["key"].lower(): name}
            if cte["query_node"]["type"] == "RECURSIVE_CTE_NODE":
                cte, outer = cte | {"query_node": cte["query_node"] | {"cte_name": name}}, scope
            ctes.append({"key": name, "value": self.resolve(cte, outer)})
        rest = {key: value for key, value in query.items() if key != "cte_map"}
        if "select_list" in rest:
            rest["select_list"] = [_with_own_name(item) for item in rest["select_list"]]
        return {key: self.resolve(value, scope) for key, value in rest.items()} | {"cte_map": {"map": ctes}}

    def _named(self, node: Node, scope: dict[str, str]) -> Node:
        *schema, last = path = node["qualified_name"]["path"]
        if last.lower() in scope and [each.lower() for each in schema] in ([], ["recurring"]):
            ours = scope[last.lower()]
            names = {"table_name": ours, "qualified_name": {"path": [*schema, ours]}}
            return node | names | {"alias": node["alias"] or last}
        return self._scan(sources.by_name(".".join(path), scope), node)

    def _called(self, node: Node) -> Node | None:
        name = ".".join(node["function"]["qualified_name"]["path"]).lower()
        if name in sources.GENERATORS:
            return None
        if name not in sources.FILE_TABLES and name not in sources.SYSTEM_TABLES:
            raise sources.unknown_table(name)
        if node["with_ordinality"] != "WITHOUT_ORDINALITY":
            raise BadInput(f"the peers' rows have no order, so {name} takes no WITH ORDINALITY")
        values, options = [], {}
        for argument in node["function"]["arguments"]:
            option, value = argument["name"], argument["expression"]
            if value["type"] == "COMPARE_EQUAL" and value["left"]["class"] == "COLUMN_REF":
                option, value = value["left"]["column_names"][-1], value["right"]
            if option:
                options[option.lower()] = self._value(value, name)
            else:
                values.append(self._value(value, name))
        return self._scan(sources.called(name, values, options), node)

    def _value(self, argument: Node, function: str) -> Any:
        if argument["class"] == "COLUMN_REF" and not reads_clock(argument):
            return ".".join(argument["column_names"])  # as in DuckDB, "x.csv" is a string here
        if not is_constant(argument) or reads_clock(argument):
            raise BadInput(f"the arguments of {function} must be constants or parameters")
        with session(Context(self._params)) as engine:
            return engine.run(syntax.sql_of(syntax.select([argument])))[0][0]

    def _scan(self, table: sources.Table, node: Node) -> Node:
        if len(self.scans) == MAX_SCANS:
            raise BadInput(f"a query can read {MAX_SCANS} tables; give one table a list of paths instead")
        name = f"{SCAN}{len(self.scans)}"
        self.scans[name] = table
        return syntax.table(name, syntax.named(node, node["alias"] or table.name))


def _with_own_name(item: Node) -> Node:
    """Return a select item that keeps its column's name when the subqueries in it are rewritten."""
    if item["alias"] or not syntax.find(item, "SUBQUERY") or syntax.find(item, "STAR"):
        return item
    return syntax.named(item, syntax.text_of(item))
