"""What each of DuckDB's functions is, from its own catalog: an aggregate, volatile, or not allowed."""

import re
from dataclasses import dataclass
from functools import cache
from typing import Any

from p2pmr.tables.sql.engine import CLOCKS, session
from p2pmr.tables.sql.syntax import Node, path_of, walk

_HARMLESS_VOLATILE = {"random", "setseed", "uuid", "uuidv4", "uuidv7", "gen_random_uuid", "error"}
# Each reads the engine's settings, runs hidden SQL, or makes an aggregate's inner state from any data.
_FORBIDDEN = {
    *("current_setting", "getvariable", "getenv"),
    *("json_serialize_plan", "json_serialize_sql", "json_deserialize_sql"),
    *("to_aggregate_state", "finalize", "combine", "combine_aggr"),
}
_CLOCK_WORDS = {"current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"}


@dataclass(frozen=True)
class Catalog:
    """Names of functions. A macro belongs wherever a function that it calls does."""

    aggregates: set[str]
    volatile: set[str]
    forbidden: set[str]


@cache
def catalog() -> Catalog:
    """Return the functions of the installed DuckDB, so that a new version's are never mistaken."""
    with session() as engine:
        rows = engine.run(
            "SELECT DISTINCT function_name, function_type, stability, macro_definition "
            "FROM duckdb_functions() WHERE function_type IN ('aggregate', 'macro') OR stability = 'VOLATILE'"
        )
    macros = [
        (name, body) for name, kind, _, body in rows if kind == "macro" and name not in {*CLOCKS, "age"}
    ]
    calls = [(name, set(re.findall(r'(\w+)"?\(', body))) for name, body in macros]

    def with_macros(names: set[str]) -> set[str]:
        more = {name for name, called in calls if called & names} - names
        return with_macros(names | more) if more else names

    volatile = {name for name, kind, stability, _ in rows if kind == "scalar" and stability == "VOLATILE"}
    catalog_readers = {name for name, body in macros if re.search(r"FROM (duckdb|pragma|pg)_", body)}
    return Catalog(
        aggregates=with_macros({name for name, kind, _, _ in rows if kind == "aggregate"}),
        volatile=with_macros(volatile - {"error"}),
        forbidden=with_macros(_FORBIDDEN | catalog_readers | (volatile - _HARMLESS_VOLATILE)),
    )


def name_of(node: Node) -> str:
    """Return the name of the function that `node` calls, or "" for another kind of node."""
    return str(node["function_name"]).lower() if node.get("class") == "FUNCTION" else ""


def subject_of(node: Node) -> list[str]:
    """Return the column on which a function is called, as in `path.lower()`, if there is one."""
    return list(node["qualified_name"]["path"][:-1]) if "function_name" in node else []


def is_aggregate(node: Node) -> bool:
    """Return whether `node` calls an aggregate, other than over a window."""
    return name_of(node) in catalog().aggregates


def is_unnest(node: Node) -> bool:
    """Return whether `node` turns one row into many."""
    return name_of(node) in {"unnest", "unlist", "generate_subscripts", "regexp_split_to_table"}


def is_clock_word(node: Node) -> bool:
    """Return whether `node` is a word such as `current_date`, which DuckDB parses as a column."""
    return node.get("class") == "COLUMN_REF" and ".".join(path_of(node)) in _CLOCK_WORDS


def reads_clock(tree: Any) -> bool:
    """Return whether `tree` depends on the time of the call."""
    return any(is_clock_word(node) or name_of(node) in {*CLOCKS, "ago", "age"} for node in walk(tree))


def is_stable(tree: Any) -> bool:
    """Return whether `tree` gives the same result wherever and however often it runs."""
    return not any(node.get("sample") or name_of(node) in catalog().volatile for node in walk(tree))


def is_constant(tree: Any) -> bool:
    """Return whether `tree` is stable and reads no column or table."""
    reads = {"COLUMN_REF", "SUBQUERY", "STAR", "POSITIONAL_REFERENCE"}
    nodes = [node for node in walk(tree) if not is_clock_word(node)]
    return is_stable(tree) and not any(node.get("class") in reads or subject_of(node) for node in nodes)
