"""Members and results as the page gets them: printable, and of bounded size.

Numbers in a table go as text, since JavaScript would round the long ones.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

from p2pmr import values
from p2pmr.common import names
from p2pmr.queries.result import MemberInfo, Result
from p2pmr.queries.task import Table

MAX_ROWS = 2000
MAX_COLUMNS = 50
MAX_CELL_CHARS = 10_000
MAX_TABLE_CHARS = 1_000_000
MAX_TEXT_CHARS = 200_000
MAX_REASONS = 50
_LINE_CHARS = 200


def start_of(text: str, most: int = MAX_CELL_CHARS) -> str:
    return values.printable(text[:most].replace("\r\n", "\n")) + "… (cut short)" * (len(text) > most)


def end_of(text: str, most: int = MAX_CELL_CHARS) -> str:
    """Return the printable end of a text, such as a traceback or a log."""
    return "(cut short) …" * (len(text) > most) + start_of(text[-most:], most)


def member(info: MemberInfo) -> dict[str, Any]:
    return {
        "name": start_of(info.name),
        "address": start_of(info.address),
        "status": info.status,
        "version": start_of(info.version),
        "tags": [start_of(f"{key}={value}") for key, value in info.tags.items()],
        "ring": info.ring_address,
    }


def result(found: Result) -> dict[str, Any]:
    """Return who is in a result, without its value."""
    return {
        "complete": found.complete,
        "answered": found.answered,
        "expected": found.answered + len(found.failed) + len(found.missing) + len(found.skipped),
        "stopped_early": found.stopped_early,
        "scope": start_of(found.scope),
        "height": found.height,
        "elapsed": found.elapsed,
        "failed": by_reason(found.failed),
        "missing": by_reason(found.why_missing),
        "skipped": by_reason(dict.fromkeys(found.skipped, "")),
        "notes": [
            {"peers": start_of(names.as_target(peers)), "why": start_of(text)}
            for text, peers in found.notes.items()
        ],
        "tree": tree(found) if found.tree else [],
    }


def by_reason(reasons: Mapping[str, str]) -> list[dict[str, Any]]:
    groups = defaultdict(list)
    for name in names.in_order(reasons):
        groups[reasons[name]].append(name)
    shown = list(groups.items())[:MAX_REASONS]
    if rest := [name for some in list(groups.values())[MAX_REASONS:] for name in some]:
        shown.append(("for other reasons, which the tree gives in short", rest))
    return [
        {"peers": start_of(names.as_target(some)), "count": len(some), "why": end_of(why)}
        for why, some in shown
    ]


def tree(found: Result) -> list[dict[str, Any]]:
    """Return the peers of a query: the entry peer, then the rest by name. Uncalled ones hang under it."""
    root, called = found.tree[0].child, {edge.child: edge for edge in found.tree}
    fates = dict.fromkeys(found.skipped, ("skipped", ""))
    fates |= {name: ("missing", why) for name, why in found.why_missing.items()}
    fates |= {name: ("failed", why) for name, why in found.failed.items()}
    if root not in fates and len(called.keys() - fates.keys()) > found.answered:
        fates[root] = ("relay", "outside the target")

    def peer(name: str) -> dict[str, Any]:
        edge, (state, why) = called.get(name), fates.get(name, ("answered", ""))
        return {
            "name": start_of(name),
            "parent": start_of(edge.parent if edge else root),
            "called": edge is not None,
            "seconds": edge.seconds if edge and math.isfinite(edge.seconds) else None,
            "state": state,
            "why": start_of(why.rstrip().rpartition("\n")[2], _LINE_CHARS),
        }

    return [peer(name) for name in (root, *names.in_order({*called, *fates} - {root}))]


def table(given: Table) -> dict[str, Any]:
    rows: list[list[str | None]] = []
    room = MAX_TABLE_CHARS
    for row in given.rows[:MAX_ROWS]:
        rows.append([None if item is None else cell(item) for item in row[:MAX_COLUMNS]])
        if (room := room - sum(len(text or "") for text in rows[-1])) < 0:
            break
    kept = given.rows[: len(rows)]
    width = max([len(given.columns), *map(len, kept)])
    left_out = [
        f"the first {shown:,} of {total:,} {what}"
        for shown, total, what in ((len(rows), len(given.rows), "rows"), (MAX_COLUMNS, width, "columns"))
        if shown < total
    ]
    return {
        "columns": [cell(name).strip() for name in given.columns[:MAX_COLUMNS]],
        "numeric": [_is_numeric(kept, place) for place in range(min(width, MAX_COLUMNS))],
        "rows": rows,
        "note": start_of(str(given.note)),
        "cut": f"Only {' and '.join(left_out)} are here; a download has all." if left_out else "",
    }


def value_of(found: Result) -> dict[str, Any] | None:
    value = found.value
    if isinstance(value, str):
        return {"text": start_of(value, MAX_TEXT_CHARS)}
    if not found.answered and value.rows == [[None]]:
        return None
    return table(value)


def cell(item: Any) -> str:
    if isinstance(item, bytes):
        item = item[: 4 * MAX_CELL_CHARS + 1].decode(errors="surrogateescape")
    return start_of(item if isinstance(item, str) else values.cell(item))


def _is_numeric(rows: Sequence[Sequence[Any]], place: int) -> bool:
    items = [row[place] for row in rows if place < len(row)]
    kinds = {type(item) for item in items if not (item is None or (isinstance(item, str) and not item))}
    return bool(kinds) and kinds <= {int, float, Decimal}
