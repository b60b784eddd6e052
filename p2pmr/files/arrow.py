"""Clean text as Arrow data."""

import struct
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def one_value(text: bytes | memoryview) -> pa.Array:
    """A binary array whose only value is `text`, which is not copied."""
    offsets = pa.py_buffer(struct.pack("=ii", 0, len(text)))
    return pa.Array.from_buffers(pa.binary(), 1, [None, offsets, pa.py_buffer(text)])


def split_lines(text: bytes) -> pa.Array:
    """The lines of `text` as a binary array, without their ends."""
    return pc.split_pattern(one_value(text), "\n").values[:-1]


def batch(text: bytes, paths: Sequence[bytes], line_counts: Sequence[int]) -> pa.RecordBatch:
    numbers = np.repeat(np.arange(len(paths), dtype=np.int32), line_counts)
    path = pa.DictionaryArray.from_arrays(numbers, pa.array(paths, pa.binary()))
    return pa.record_batch({"path": path, "line": split_lines(text)})
