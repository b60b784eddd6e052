"""Runs the steps of a plan: the map on each peer, the reduce in each relay, and the finish."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from p2pmr.errors import BadInput
from p2pmr.tables.sql.engine import Session, TooLarge, session
from p2pmr.tables.sql.steps import COUNT, JOINED, PASSED, Plan, Scan, Step

SMALL_ROWS = 4096
SMALL_BYTES = 1 << 18
"""Results under both sizes are only put together: merging them would cost more than it saves."""

_NO_COLUMNS = pa.schema([("__row", pa.null())])
_VERSION, _SIGNATURE, _MERGED = b"duckdb", b"signature", b"merged_bytes"

_TOO_MUCH_TO_SEND = (
    "the peers would send more than {:,} bytes; filter more rows, select fewer columns, group by fewer "
    "values, or add a LIMIT. --explain shows what they send"
)
_TOO_LARGE_AN_ANSWER = "the answer has more than {:,} bytes; select fewer rows or columns, or add a LIMIT"


def run_map(
    step: Step, inputs: Sequence[Iterable[pa.RecordBatch]], *, peer: str, max_bytes: int | None = None
) -> tuple[pa.Table, int]:
    """Return one peer's result of `step`, and how many of the rows that it read it used.

    `inputs` has the batches of each of the step's scans. An error of theirs is raised as it is.
    """
    feeds = [_Feed(scan, batches) for scan, batches in zip(step.scans, inputs, strict=True)]
    try:
        with session(step.context) as engine:
            for scan, feed in zip(step.scans, feeds, strict=True):
                engine.run(scan.view(_registered(engine, scan, feed.reader()), peer))
            result, passed = _collect(step, engine, max_bytes)
    except BadInput:
        if not any(feed.error for feed in feeds):
            raise
    for feed in feeds:
        if feed.error:
            raise feed.error
    return _signed(step, result), passed


def _registered(engine: Session, scan: Scan, rows: pa.RecordBatchReader) -> str:
    """Give `rows` to the engine, and return the table that has them."""
    engine.register(name := f"{scan.name}_rows", rows)
    if not scan.is_joined:
        return name
    # DuckDB takes a stream for one row, and so would hold it in a join's hash table. This adds no row, but
    # makes it look large.
    engine.register(f"{name}_none", rows.schema.empty_table())
    return f"(FROM {name} UNION ALL SELECT e.* FROM {name}_none e, range(1_000_000_000))"


def _collect(step: Step, engine: Session, max_bytes: int | None) -> tuple[pa.Table, int]:
    """Return the result of the map, and how many rows passed its filter."""
    counters = _create_counters(engine, step.map)
    result = _table(engine, step.map, max_bytes, step)
    counts = [engine.run(f"SELECT nextval('{name}') - 1")[0][0] for name in counters]
    if PASSED not in counters:
        counts.append((pc.sum(result[COUNT]).as_py() or 0) if step.grouped else len(result))
    return result, min(counts)


def _create_counters(engine: Session, sql: str) -> list[str]:
    """Make the sequences with which `sql` counts rows, and return their names."""
    names = [name for name in (PASSED, JOINED) if f"nextval('{name}')" in sql]
    for name in names:
        engine.run(f"CREATE TEMP SEQUENCE IF NOT EXISTS {name}")
    return names


def run_reduce(step: Step, tables: Sequence[pa.Table]) -> pa.Table:
    """Return the results of `step` as one. They are merged only once they have grown, so a fold is cheap."""
    for table in tables:
        _check_signature(step, table)
    whole = pa.concat_tables(tables)
    merged = max(int(table.schema.metadata[_MERGED]) for table in tables)
    small = whole.num_rows <= SMALL_ROWS and whole.nbytes <= SMALL_BYTES
    if step.reduce and not small and whole.nbytes >= 1.5 * merged:
        return _merge(step, whole)
    return _signed(step, whole, merged)


def run_finish(plan: Plan, tables: Sequence[pa.Table | None], *, max_bytes: int | None = None) -> pa.Table:
    """Return the answer, from the folded result of each step. None stands for a result with no rows."""
    with session(plan.context) as engine:
        for scan in plan.described:
            engine.run(scan.view())
        for step, table in zip(plan.steps, tables, strict=True):
            if table is not None:
                _check_signature(step, table)
            create_table(engine, step, table)
        for statement in plan.setup:
            engine.run(statement)
        answer = _table(engine, plan.finish, max_bytes)
    for name, column in zip(answer.column_names, answer.columns, strict=True):
        try:
            column.validate(full=column.type == pa.decimal128(38, 0))  # how a HUGEINT comes
        except pa.ArrowInvalid:
            raise BadInput(f"{name} has a number of over 38 digits; cast it to VARCHAR or DOUBLE") from None
    return answer


def create_table(engine: Session, step: Step, rows: pa.Table | None = None) -> None:
    """Make the table of a step's results. Its types turn Arrow's plain values back into states."""
    for scan in step.scans:
        engine.run(scan.view())
    _create_counters(engine, step.template)
    engine.run(f"CREATE TEMP TABLE {step.name} AS FROM ({step.template}) LIMIT 0")
    if rows is not None and rows.num_rows:
        engine.register(f"{step.name}_sent", rows)
        engine.run(f"INSERT INTO {step.name} BY NAME FROM {step.name}_sent")


def _merge(step: Step, rows: pa.Table) -> pa.Table:
    assert step.reduce
    with session(step.context) as engine:
        create_table(engine, step, rows)
        return _signed(step, _table(engine, step.reduce, None, step).cast(rows.schema))


def _table(engine: Session, sql: str, max_bytes: int | None, step: Step | None = None) -> pa.Table:
    """Return the rows of a step, or else of the answer. Raises TooLarge once they pass `max_bytes`."""
    as_text = ["INTERVAL", *["AGGREGATE_STATE"] * step.has_intervals] if step else []
    schema, batches = engine.batches(sql, as_text)
    kept, size = [], 0
    for batch in batches:
        kept.append(batch)
        size += batch.nbytes
        if max_bytes is not None and size > max_bytes:
            raise TooLarge((_TOO_MUCH_TO_SEND if step else _TOO_LARGE_AN_ANSWER).format(max_bytes))
    return pa.Table.from_batches(kept, schema)


def _signature(step: Step) -> bytes:
    """Return a digest of all that decides what a step's states mean."""
    sent = [table.schema.types for table in step.context.tables.values()]
    parts = (step.map, [scan.columns for scan in step.scans], sorted(step.context.params.items()), sent)
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16].encode()


def _signed(step: Step, table: pa.Table, merged: int | None = None) -> pa.Table:
    size = table.nbytes if merged is None else merged
    return table.replace_schema_metadata(
        {_VERSION: duckdb.__version__, _SIGNATURE: _signature(step), _MERGED: str(size)}
    )


def _check_signature(step: Step, table: pa.Table) -> None:
    """Refuse a result of another plan or version, which DuckDB would cast in silence."""
    metadata = table.schema.metadata or {}
    version = metadata.get(_VERSION, b"").decode(errors="replace")
    if version and version != duckdb.__version__:
        raise BadInput(
            f"peers run DuckDB {version} and {duckdb.__version__}, whose results cannot be merged; "
            "install one version on all of them"
        )
    if metadata.get(_SIGNATURE) != _signature(step):
        raise BadInput("peers planned this query differently; install one version of p2pmr on all of them")


class _Feed:
    """Gives a scan's batches to DuckDB, and keeps their error, which DuckDB would hide."""

    def __init__(self, scan: Scan, batches: Iterable[pa.RecordBatch]) -> None:
        self.error: Exception | None = None
        batches = iter(batches)
        first = list(islice(batches, 1))
        self._batches = chain(first, batches)
        # DuckDB groups coded text faster, so it stays coded. It needs at least one column.
        coded = {f.name: f for batch in first for f in batch.schema if pa.types.is_dictionary(f.type)}
        self._schema = pa.schema([coded.get(field.name, field) for field in scan.schema]) or _NO_COLUMNS

    def reader(self) -> pa.RecordBatchReader:
        """Return the batches as a stream."""
        return pa.RecordBatchReader.from_batches(self._schema, self._read(self._schema))

    def _read(self, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        try:
            for batch in self._batches:
                if schema is _NO_COLUMNS:
                    yield pa.record_batch([pa.nulls(batch.num_rows)], schema=schema)
                else:
                    yield batch if batch.schema == schema else batch.select(schema.names).cast(schema)
        except Exception as error:
            self.error = error
            raise
