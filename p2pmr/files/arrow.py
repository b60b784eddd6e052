"""Clean text as Arrow data. A string of Arrow's may hold bytes that are not UTF-8."""

import struct
from collections.abc import Sequence

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc


def one_value(text: bytes | memoryview) -> pa.Array:
    """Return a binary array whose only value is `text`, without copying it."""
    offsets = pa.py_buffer(struct.pack("=ii", 0, len(text)))
    return pa.Array.from_buffers(pa.binary(), 1, [None, offsets, pa.py_buffer(text)])


def split_lines(text: bytes) -> pa.Array:
    """Return the lines of `text` as a binary array, without their ends."""
    return pc.split_pattern(one_value(text), "\n").values[:-1]


def pieces(text: bytes, starts: npt.NDArray[np.integer], ends: npt.NDArray[np.integer]) -> pa.Array:
    """Return slices of `text` as a binary array. They must be in order and not overlap."""
    offsets = np.full(2 * len(starts) + 1, len(text), np.int32)
    offsets[:-1:2], offsets[1::2] = starts, ends
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(text)]
    return pa.Array.from_buffers(pa.binary(), 2 * len(starts), buffers).take(np.arange(len(starts)) * 2)


def batch(text: bytes, paths: Sequence[bytes], line_counts: Sequence[int]) -> pa.RecordBatch:
    numbers = np.repeat(np.arange(len(paths), dtype=np.int32), line_counts)
    path = pa.DictionaryArray.from_arrays(numbers, pa.array(paths, pa.binary()))
    return pa.record_batch({"path": path, "line": split_lines(text)})
