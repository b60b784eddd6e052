"""Tables with a row for each key, which is their first column: how they are folded, and how they travel."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import pyarrow as pa

from p2pmr.common import aggregation
from p2pmr.errors import BadInput


def folded(
    batches: Iterable[pa.RecordBatch], schema: pa.Schema, folds: Sequence[str], limit: int, too_many: str
) -> pa.Table:
    """Each column by its fold, such as sum. Memory grows with the keys, which may take `limit` bytes."""
    rest = iter(batches)
    table = schema.empty_table()
    key, *names = schema.names
    functions = dict(zip(names, folds, strict=True))
    # The size of a running fold cannot be seen, so it is closed and measured now and then.
    for first in rest:
        some = chain(table.to_batches(), [first], _up_to(rest, 2 * limit))
        table = aggregation.by_key(pa.RecordBatchReader.from_batches(schema, some), [key], functions)
        if table.nbytes > limit:
            raise BadInput(f"{too_many}: their counts are past the limit of {limit >> 20} MiB")
    return table


def _up_to(batches: Iterator[pa.RecordBatch], size: int) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        yield batch
        size -= batch.nbytes
        if size <= 0:
            return


def to_bytes(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue())


def from_bytes(data: bytes) -> pa.Table:
    table = pa.ipc.open_stream(data).read_all()
    table.validate(full=True)  # the bytes came from another peer, and kernels trust offsets
    return table
