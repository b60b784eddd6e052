"""The word count kernel: pure functions from text to tables of `word` and `count`."""

from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import acero

from p2pmr.errors import BadInput
from p2pmr.values import MAX_VALUE_BYTES

SCHEMA = pa.schema({"word": pa.binary(), "count": pa.int64()})

_KEY_BYTES = 8
_FIRST_BYTES = np.array([(1 << 8 * length) - 1 for length in range(_KEY_BYTES)], "<u8")
_LENGTH_SHIFT = 8 * (_KEY_BYTES - 1)


def count_words(text: bytes) -> Iterator[pa.RecordBatch]:
    """Counts of the words between ASCII whitespace. A word may have several rows: see `total`.

    Most words fit in an integer beside their length, and sorting integers beats hashing strings.
    """
    padded = b"".join([b" ", text, b" " * _KEY_BYTES])
    codes = np.frombuffer(padded, np.uint8)
    is_space = (codes == 32) | (codes - np.uint8(9) < 5)
    edges = np.flatnonzero(is_space[1:] != is_space[:-1]) + 1
    if not len(edges):
        return
    starts = edges[::2]
    lengths = edges[1::2] - starts
    is_short = lengths < _KEY_BYTES

    short = np.flatnonzero(is_short)
    key_at = np.ndarray(len(padded) - _KEY_BYTES + 1, "<u8", padded, strides=1)
    short_lengths = lengths[short]
    keys = key_at[starts[short]] & _FIRST_BYTES[short_lengths] | short_lengths.astype("<u8") << _LENGTH_SHIFT
    keys, counts = np.unique(keys, return_counts=True)
    yield pa.record_batch([_words_of(keys), counts], SCHEMA)

    long = np.flatnonzero(~is_short)
    yield pa.record_batch([_pieces(padded, edges).take(long * 2), np.ones(len(long), np.int64)], SCHEMA)


def _words_of(keys: npt.NDArray[np.uint64]) -> pa.Array:
    edges = np.repeat(np.arange(len(keys) + 1) * _KEY_BYTES, 2)[:-1]
    edges[1::2] += (keys >> _LENGTH_SHIFT).astype(np.int64)
    return _pieces(keys.tobytes(), edges).take(np.arange(len(keys)) * 2)


def _pieces(data: bytes, edges: npt.NDArray[np.intp]) -> pa.Array:
    """The parts of `data` between neighbouring edges."""
    buffers = [None, pa.py_buffer(edges.astype(np.int32)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.binary(), len(edges) - 1, buffers)


def total(counts: Iterable[pa.RecordBatch], limit: int = MAX_VALUE_BYTES) -> pa.Table:
    """One row per word. Memory grows with the different words only, which may take `limit` bytes."""
    rest = iter(counts)
    table = SCHEMA.empty_table()
    # The size of a running sum cannot be seen, so it is closed and measured now and then.
    for first in rest:
        table = _sum_by_word(chain(table.to_batches(), [first], _up_to(rest, 2 * limit)))
        if table.nbytes > limit:
            raise BadInput(f"too many different words: their counts are past the limit of {limit >> 20} MiB")
    return table


def _up_to(batches: Iterator[pa.RecordBatch], size: int) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        yield batch
        size -= batch.nbytes
        if size <= 0:
            return


def _sum_by_word(batches: Iterator[pa.RecordBatch]) -> pa.Table:
    source = acero.RecordBatchReaderSourceNodeOptions(pa.RecordBatchReader.from_batches(SCHEMA, batches))
    sums = acero.AggregateNodeOptions([("count", "hash_sum", None, "count")], keys=["word"])
    steps = [acero.Declaration("record_batch_reader_source", source), acero.Declaration("aggregate", sums)]
    return acero.Declaration.from_sequence(steps).to_table(use_threads=False)


def to_dict(table: pa.Table) -> dict[str, int]:
    """Word to count, the most frequent first."""
    if not len(table):
        return {}
    table = table.sort_by([("count", "descending")]).combine_chunks()
    # One decode and one split take far less time than a decode per word.
    as_list = pa.ListArray.from_arrays([0, len(table)], table["word"].chunk(0))
    words = pc.binary_join(as_list, b" ")[0].as_py().decode(errors="surrogateescape").split(" ")
    return dict(zip(words, table["count"].to_numpy().tolist(), strict=True))


def to_bytes(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, SCHEMA) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue())


def from_bytes(data: bytes) -> pa.Table:
    table = pa.ipc.open_stream(data).read_all()
    table.validate(full=True)  # the bytes came from another peer, and kernels trust offsets
    return table
