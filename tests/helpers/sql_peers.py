"""Runs a query over simulated peers: each maps its own Arrow tables, and results fold in a random tree."""

import random
from datetime import UTC, datetime

import pyarrow as pa
from sql_cases import SCHEMA, ZONE

from p2pmr.tables import sql

NOW = datetime(2026, 3, 29, 3, 30, tzinfo=UTC)


def planned(query, params=None, tables=None, schema=SCHEMA):
    """Return the plan of a query whose tables all have `schema`."""
    statement = sql.parse(query, params, tables)
    return sql.plan(statement, [schema] * len(statement.sources), NOW, ZONE)


def ask(query, peers, params=None, tables=None, schema=SCHEMA, rng=None):
    """Return the answer over {peer: {name: table}}. A scan of 'a.csv' reads the table "a"."""
    rng = rng or random.Random(0)
    plan = planned(query, params, tables, schema)
    folded = []
    for step in plan.steps:
        parts = [
            sql.run_map(step, [batches(scan, own) for scan in step.scans], peer=peer)[0]
            for peer, own in peers.items()
        ]
        while len(parts) > 1:
            rng.shuffle(parts)
            count = rng.randint(2, len(parts))
            parts = [*parts[count:], sql.run_reduce(step, [_sent(part) for part in parts[:count]])]
        folded.append(parts[0] if parts else None)
    return sql.run_finish(plan, folded)


def batches(scan, tables):
    """Yield what a reader would: only the scan's columns, and no row outside its window."""
    name = scan.source.paths[0]
    table = tables[name.partition(".")[0]]
    if scan.window:
        times = (time and round(time.timestamp() * 1e6) for time in table["time"].to_pylist())
        inside = [time is not None and scan.window.overlaps(time, time) for time in times]
        table = table.filter(pa.array(inside, pa.bool_()))
    if "filename" not in table.schema.names:
        table = table.append_column("filename", pa.array([name] * len(table), pa.string()))
    for field in scan.schema:
        if field.name not in table.schema.names:
            table = table.append_column(field, pa.nulls(len(table), field.type))
    for batch in table.to_batches(50):
        yield batch.select(scan.schema.names).cast(scan.schema) if scan.schema else batch.select([])


def _sent(table):
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return pa.ipc.open_stream(sink.getvalue()).read_all()
