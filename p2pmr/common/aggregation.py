"""Groups Arrow rows by key and aggregates them, for the built-in tasks and for the aggregates of jobs."""

from collections.abc import Mapping, Sequence

import pyarrow as pa


def by_key(rows: pa.RecordBatchReader, keys: Sequence[str], functions: Mapping[str, str]) -> pa.Table:
    """Return a row for each distinct key. `functions` gives the aggregate of each other column, such as sum.

    The rows are streamed, so memory grows only with the keys. Sums of integers wrap around in silence.
    """
    from pyarrow import _acero as acero  # the public module adds only datasets, which take 60 ms to import

    aggregates = [(name, f"hash_{function}", None, name) for name, function in functions.items()]
    steps = [
        acero.Declaration("record_batch_reader_source", acero.RecordBatchReaderSourceNodeOptions(rows)),
        acero.Declaration("aggregate", acero.AggregateNodeOptions(aggregates, keys=list(keys))),
    ]
    return acero.Declaration.from_sequence(steps).to_table(use_threads=False)
