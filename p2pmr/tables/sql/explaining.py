"""Shows a plan in plain words."""

import re
from datetime import datetime
from zoneinfo import ZoneInfo

from p2pmr.tables.sql.steps import Plan, Scan, Step
from p2pmr.tables.sql.wording import listed

_INTERVAL = re.compile(r"to_(\w+)s\(CAST\(trunc\(CAST\((\d+) AS DOUBLE\)\) AS \w+\)\)")


def explain(plan: Plan) -> str:
    """Return what runs on each peer, in the relays and at the entry peer."""
    lines = []
    for number, step in enumerate(plan.steps, 1):
        part = f" (part {number} of {len(plan.steps)})" * (len(plan.steps) > 1)
        reads = [line for scan in step.scans for line in _reading(scan, plan.context.zone)]
        lines += [f"On each peer{part}:", *(f"  {note}" for note in (*reads, *step.notes))]
        lines += [f"In the relays{part}:", f"  {_merging(step)}"]
    lines += ["At the entry peer:", *(f"  {note}" for note in plan.notes or ["return the rows"])]
    # DuckDB prints these two otherwise than people write them.
    return _INTERVAL.sub(r"INTERVAL \2 \1", "\n".join(lines)).replace("count_star()", "count(*)")


def _reading(scan: Scan, zone: str) -> list[str]:
    source = scan.source
    table = f"{listed(source.paths)} ({source.format})" if source.paths else source.format
    lines = [f"read {listed(scan.schema.names) or 'no columns'} from {table}"]
    if limited := list(dict.fromkeys(limit.column for limit in scan.limits)):
        lines.append(f"skip the row groups and folders that the filter on {listed(limited)} rules out")
    ends = [
        f"{word} {datetime.fromtimestamp(round(end / 1e6), ZoneInfo(zone)).isoformat(' ')}"
        for word, end in zip(("before", "after"), scan.window or (None, None), strict=True)
        if end and 0 < end < 1e17
    ]
    return [*lines, f"skip the blocks that are known to lie {' or '.join(ends)}"] if ends else lines


def _merging(step: Step) -> str:
    if step.grouped:
        return "merge equal groups"
    if step.limit is not None:
        return f"keep the first {step.limit} rows"
    return "keep the rows up to that rank" if step.reduce else "pass the rows on"
