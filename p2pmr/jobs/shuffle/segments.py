"""The segment format: small Arrow blocks, then an index with each block's partition, count and checksum."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from p2pmr.jobs.shuffle import sorting
from p2pmr.jobs.state.records import Segment, dump, load
from p2pmr.jobs.stores import Files
from p2pmr.jobs.transfers import Damaged, Upload, checksum

BLOCK_BYTES = 128 << 10
KEY_PREFIX_BYTES = 256
"""How much of a key an index or a sample keeps."""
SORT = "sort"
_CODEC = pa.Codec("zstd", 1)


class Block(msgspec.Struct, array_like=True, gc=False):
    partition: int
    start: int
    size: int
    rows: int
    checksum: int
    first: bytes
    unpacked: int = 0
    """Its size in memory, if it is compressed."""

    @property
    def memory(self) -> int:
        return self.unpacked or self.size


class Index(msgspec.Struct, array_like=True):
    schema: bytes
    blocks: list[Block]


class Run(NamedTuple):
    """Neighbouring blocks of one segment."""

    name: str
    schema: pa.Schema
    blocks: Sequence[Block]

    def rows(self) -> int:
        return sum(block.rows for block in self.blocks)


class SegmentWriter:
    def __init__(self, upload: Upload, schema: pa.Schema, *, compress: bool = False) -> None:
        self._upload, self._schema, self._compress = upload, schema, compress
        self._blocks: list[Block] = []

    def write(self, table: pa.Table, partitions: sorting.Integers | None = None) -> None:
        """Append rows as blocks. `partitions` has one number for each row, in rising order."""
        if not len(table):
            return
        (batch,) = table.combine_chunks().to_batches()
        edges = sorting.cuts(running_sizes(batch), BLOCK_BYTES)
        if partitions is not None:
            edges = sorted({*edges, *(np.flatnonzero(np.diff(partitions)) + 1).tolist()})
        keys = batch[SORT] if SORT in batch.schema.names else None
        for start, end in pairwise(edges):
            data = batch.slice(start, end - start).serialize()
            unpacked = len(data) if self._compress else 0
            data = _CODEC.compress(data) if unpacked else data
            partition = 0 if partitions is None else int(partitions[start])
            first = b"" if keys is None else keys[start].as_py()[:KEY_PREFIX_BYTES]
            self._blocks.append(
                Block(partition, self._upload.tell(), len(data), end - start, checksum(data), first, unpacked)
            )
            self._upload.write(data)

    def finish(self, samples: Sequence[bytes] = ()) -> Segment:
        index, start = dump(Index(self._schema.serialize().to_pybytes(), self._blocks)), self._upload.tell()
        self._upload.write(index)
        rows = sum(block.rows for block in self._blocks)
        return Segment(self._upload.finish().name, start, len(index), checksum(index), rows, list(samples))


def running_sizes(batch: pa.RecordBatch) -> sorting.Integers:
    """Return the running sum of the rows' sizes in bytes, from 0."""
    sizes = np.zeros(len(batch) + 1, np.int64)
    evenly = 0
    for column in batch.columns:
        if column.type in (pa.large_binary(), pa.large_string()):
            sizes += sorting.parts(column)[0]
            evenly += 8
        else:
            evenly += column.nbytes // len(batch) + 1
    return sizes + np.arange(len(sizes)) * evenly


def open_run(files: Files, segment: Segment) -> Run:
    data = files.read(segment.name, segment.index_start, segment.index_size)
    if len(data) != segment.index_size or checksum(data) != segment.index_checksum:
        raise Damaged(segment.name)
    index = load(data, Index)
    return Run(segment.name, pa.ipc.read_schema(pa.py_buffer(index.schema)), index.blocks)


def read_run(files: Files, run: Run, size: int) -> Iterator[pa.Table]:
    """Yield the run's rows, reading about `size` bytes at a time. Raises Damaged if a checksum is wrong."""
    groups: list[list[Block]] = []
    held = 0
    for block in run.blocks:
        if not groups or held + block.memory > size:
            groups.append([])
            held = 0
        groups[-1].append(block)
        held += block.memory
    if not groups:
        return
    reads = files.read_on(
        run.name, groups[0][0].start, [sum(block.size for block in some) for some in groups]
    )
    for blocks in groups:
        start, data, batches = blocks[0].start, memoryview(next(reads, b"")), []
        for block in blocks:
            piece = data[block.start - start : block.start - start + block.size]
            if len(piece) != block.size or checksum(piece) != block.checksum:
                raise Damaged(run.name)
            stored = _CODEC.decompress(piece, block.unpacked) if block.unpacked else pa.py_buffer(piece)
            batches.append(pa.ipc.read_record_batch(stored, run.schema))
            if len(batches[-1]) != block.rows:
                raise Damaged(run.name)
        yield pa.Table.from_batches(batches)
