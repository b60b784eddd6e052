"""Pushes down a query that is local but for its DISTINCT, ORDER BY and LIMIT."""

import re

from p2pmr.tables.sql import local, scopes, syntax
from p2pmr.tables.sql.binder import Binder
from p2pmr.tables.sql.functions import is_constant, is_unnest
from p2pmr.tables.sql.ranks import Ranking
from p2pmr.tables.sql.scans import narrowed
from p2pmr.tables.sql.scopes import Wanted
from p2pmr.tables.sql.steps import COPY, COUNT, PASSED, Step
from p2pmr.tables.sql.syntax import Node
from p2pmr.tables.sql.wording import listed, notes_on

_ANY_ORDER = "true, 'ASC NULLS LAST'"


def push_rows(
    query: Node,
    wanted: Wanted,
    binder: Binder,
    name: str,
    *,
    counted: bool = False,
    ranking: Ranking | None = None,
) -> tuple[Step, Node] | None:
    """Return a step that sends the rows of `query`, and the query that gives its result from them.

    Returns None if `query` has another shape. With `counted`, equal rows are sent once, with their count.
    With `ranking`, which is for a query with no ORDER BY, only its rows are sent.
    """
    distinct, order, limit = (syntax.modifier(query, kind) for kind in ("DISTINCT", "ORDER", "LIMIT"))
    body: Node = query | {"modifiers": []}
    if local.is_union(query) and not query["setop_all"]:
        body, distinct = body | {"setop_all": True}, syntax.DISTINCT
    if (distinct and distinct["distinct_on_targets"]) or not local.is_local(body, binder):
        return None
    if not (outputs := binder.columns(body)):
        return None
    names = [name.lower() for name, _ in outputs]
    if (sorting := _sort_keys(query, names)) is None:
        return None
    keys, extra = sorting
    if ranking:
        extra = [
            syntax.named(each, "") for each in (*ranking.keys, *(o["expression"] for o in ranking.orders))
        ]
    if extra:
        if distinct or body["type"] != "SELECT_NODE" or not _can_sort_by(extra, binder):
            return None
        body = body | {"select_list": [*body["select_list"], *extra]}
    if not (columns := binder.columns(body)) or len(columns) != len(outputs) + len(extra):
        return None

    if distinct or len(set(names)) < len(names):
        wanted = None
    if wanted is not None:
        wanted = wanted | {names[index] for index, _ in keys if index < len(names)}
    sent = [i for i in range(len(columns)) if wanted is None or i >= len(names) or names[i] in wanted]
    sent = sent or [0]  # Arrow's files keep no rows without a column
    # A scan's own columns came from Arrow.
    is_scan = body.get("select_list") == [syntax.STAR] and body["from_table"]["type"] == "BASE_TABLE"
    if not is_scan and not local.survives_arrow([columns[index] for index in sent]):
        return None

    notes = notes_on(body)
    body, scans = narrowed(body, wanted, binder, name)
    rows = f"({syntax.sql_of(body)}) AS __rows({', '.join(f'__c{i}' for i in range(len(columns)))})"
    items = ", ".join(f"__c{index}" for index in sent)
    count = _row_count(limit, binder)
    source, tail = rows, ""
    if count is not None:
        by = ", ".join(f"__c{index} {direction(key)}" for index, key in keys)
        if keys or distinct or counted:
            source = f"{rows} WHERE nextval('{PASSED}') > 0"
        tail = f" ORDER BY {by}" * bool(keys) + f" LIMIT {count}"
    if ranking:
        source, tail = f"{rows} WHERE nextval('{PASSED}') > 0", _qualify(ranking, len(names))
    if distinct or counted:
        groups = ", ".join(_told_apart(f"__c{i}", columns[i][1]) for i in sent) if counted else "ALL"
        mapping = f"SELECT {items}, count(*) AS {COUNT} FROM {source} GROUP BY {groups}{tail}"
        reduce = f"SELECT {items}, sum({COUNT})::BIGINT AS {COUNT} FROM {name} GROUP BY {groups}{tail}"
    else:
        mapping, reduce = f"SELECT {items} FROM {source}{tail}", f"SELECT {items} FROM {name}{tail}"
    what = f"{'distinct ' * bool(distinct or counted)}rows{' and their counts' * counted}"
    if count is not None:
        by = listed([syntax.text_of(key["expression"]) for key in syntax.orders(query)])
        what = f"the first {count} {what} by {by}" if keys else f"at most {count} {what}"
    if ranking:
        each = listed(list(map(syntax.text_of, ranking.keys)))
        by = listed([syntax.text_of(order["expression"]) for order in ranking.orders])
        what = f"the rows up to rank {ranking.last}{each and ' for each ' + each}{by and ' by ' + by}"
    used = [i for i in sent if i < len(names) and (wanted is None or names[i] in wanted)]
    shown = listed([columns[index][0] for index in used]) or "no columns"
    step = Step(
        name,
        scans,
        template=f"SELECT *, 1::BIGINT AS {COUNT} FROM {rows}",
        map=mapping,
        reduce=reduce if distinct or counted or tail else None,
        grouped=bool(distinct or counted),
        limit=count,
        notes=(*notes, f"send {what}, with {shown}"),
    )
    orders = [key | {"expression": syntax.column(name, f"__c{index}")} for index, key in keys]
    modifiers = [distinct, order and order | {"orders": orders}, limit]
    results = [syntax.named(syntax.column(name, f"__c{i}"), each) for i, (each, _) in enumerate(outputs)]
    return step, syntax.select(results, repeated(name) if counted else syntax.table(name)) | {
        "modifiers": list(filter(None, modifiers))
    }


def repeated(name: str) -> Node:
    """Return a FROM clause with each row of a step's table as often as its count says, numbered in COPY."""
    # In two stages, so that no list is long. A lateral join with range() would hold all the rows at once.
    starts = f"SELECT *, unnest(range(0, {COUNT}, 256)) AS __start FROM {name}"
    copies = f"SELECT *, unnest(range(__start, least(__start + 256, {COUNT}))) AS {COPY} FROM ({starts})"
    return syntax.subquery(syntax.query_of(copies), {"alias": name})


def _qualify(ranking: Ranking, first: int) -> str:
    """Return the clause that keeps a ranking's rows. Its expressions are the columns from `first` on."""
    ordered = first + len(ranking.keys)
    keys = ", ".join(f"__c{index}" for index in range(first, ordered))
    by = ", ".join(f"__c{i}, '{direction(order)}'" for i, order in enumerate(ranking.orders, ordered))
    # With a single key to sort by, DuckDB holds only the best rows for row_number, and not all of them.
    window = f"{keys and 'PARTITION BY ' + keys} ORDER BY create_sort_key({by or _ANY_ORDER})"
    return f" QUALIFY {ranking.function}() OVER ({window}) <= {ranking.last}"


def _told_apart(column: str, type: str) -> str:
    """Return keys that differ wherever a column's values do. 0.0 equals -0.0, and 1 month equals 30 days."""
    if type in ("DOUBLE", "FLOAT"):
        return f"{column}, signbit({column})"
    return f"{column}, {column}::VARCHAR" if re.search("DOUBLE|FLOAT|INTERVAL", type) else column


def _sort_keys(query: Node, names: list[str]) -> tuple[list[tuple[int, Node]], list[Node]] | None:
    """Return the index of the column for each item of ORDER BY, and the expressions that need a new one.

    Returns None if a name may stand for several things.
    """
    keys: list[tuple[int, Node]] = []
    extra: list[Node] = []
    for order in syntax.orders(query):
        expression = order["expression"]
        path = syntax.path_of(expression) if expression["class"] == "COLUMN_REF" else []
        is_output = len(path) == 1 and path[0] in names
        if scopes.is_all(order):
            keys += [(index, order) for index in range(len(names))]
        elif (index := syntax.position(expression)) is not None:
            keys.append((index, order))
        elif is_output and names.count(path[0]) == 1 and not _may_be_a_field(path[0], query):
            keys.append((names.index(path[0]), order))
        elif is_output and _may_be_an_alias(path[0], query):
            return None
        else:
            keys.append((len(names) + len(extra), order))
            extra.append(expression)
    return keys, extra


def _may_be_a_field(name: str, query: Node) -> bool:
    """Return whether a struct's field may give a result this name. ORDER BY then means the table's column."""
    items = [item for item in query.get("select_list", ()) if not item["alias"]]
    tables = {leaf["alias"].lower() for leaf in syntax.leaves(query["from_table"])} if items else set()
    paths = [syntax.path_of(item) for item in items if item["class"] == "COLUMN_REF"]
    return any(path[-1] == name and path[path[0] in tables : -1] for path in paths) or any(
        is_unnest(item)
        or item["type"] == "STRUCT_EXTRACT"
        or item.get("relation_name", "").lower() not in {"", *tables}
        for item in items
    )


def _may_be_an_alias(name: str, query: Node) -> bool:
    """Return whether the select list may give this name to an expression. ORDER BY then means that."""
    items = query.get("select_list", [])
    stars = syntax.find(items, "STAR")
    return any(item["alias"].lower() == name for item in items) or any(
        not scopes.is_plain_star(star) or star["replace_list"] for star in stars
    )


def _can_sort_by(expressions: list[Node], binder: Binder) -> bool:
    """Return whether these expressions mean the same in the select list as in ORDER BY."""
    special = syntax.find(expressions, "STAR") + syntax.find(expressions, "POSITIONAL_REFERENCE")
    return (
        local.is_row_wise(expressions, binder)
        and not (special or local.has_collation(expressions))
        and not any(map(is_constant, expressions))
        and not any(map(is_unnest, syntax.walk(expressions)))
    )


def _row_count(limit: Node | None, binder: Binder) -> int | None:
    """Return how many of its first rows a peer must send for a LIMIT with its OFFSET, or None for all."""
    if not limit or limit["limit_type"] != "ROW_COUNT":
        return None
    count = binder.whole_number(limit["limit"])
    skipped = binder.whole_number(limit["offset"]) if limit["offset"] else 0
    return None if count is None or skipped is None else count + skipped


def direction(order: Node) -> str:
    """Return how an item of ORDER BY sorts, such as "ASC NULLS LAST"."""
    nulls = "FIRST" if "FIRST" in order["null_order"] else "LAST"
    return f"{'DESC' if order['type'] == 'DESCENDING' else 'ASC'} NULLS {nulls}"
