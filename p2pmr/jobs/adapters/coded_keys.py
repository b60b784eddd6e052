"""Sums columns by keys that come as dictionaries, without spelling out or hashing each row's key."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from p2pmr.jobs.shuffle import sorting


def summed(
    keys: Sequence[pa.Array], operands: Mapping[str, pa.Array]
) -> tuple[list[pa.Array], dict[str, pa.Array]] | None:
    """Return the keys that occur, decoded, and the sums of each. None leaves the work to Arrow."""
    if not (all(pa.types.is_dictionary(key.type) for key in keys) and all(map(_can_sum, operands.values()))):
        return None
    shape = [len(key.dictionary) + 1 for key in keys]  # the last code stands for null
    if (size := math.prod(shape)) > len(keys[0]):
        return None
    codes = _codes(keys[0])
    for key, length in zip(keys[1:], shape[1:], strict=True):
        codes = codes * length + _codes(key)
    present = np.flatnonzero(np.bincount(codes))
    names = [
        sorting.take(pa.concat_arrays([key.dictionary, pa.nulls(1, key.dictionary.type)]), numbers)
        for key, numbers in zip(keys, np.unravel_index(present, shape), strict=True)
    ]
    sums = {}
    for name, column in operands.items():
        totals = np.zeros(size, (numbers := np.from_dlpack(column)).dtype)
        with np.errstate(all="ignore"):  # floats become infinite or NaN, as in Arrow
            np.add.at(totals, codes, numbers)
        sums[name] = pa.Array.from_buffers(column.type, len(present), [None, pa.py_buffer(totals[present])])
    return names, sums


def _codes(key: pa.Array) -> sorting.Integers:
    indices = key.indices.cast(pa.int64())
    codes = np.from_dlpack(indices.fill_null(len(key.dictionary)) if key.null_count else indices)
    return codes.view(np.int64)


def _can_sum(column: pa.Array) -> bool:
    """Say whether a column has only floats, or only integers whose sum cannot wrap around."""
    if column.null_count or column.type != pa.int64():
        return not column.null_count and column.type == pa.float64()
    numbers = np.from_dlpack(column)
    return max(-int(numbers.min()), int(numbers.max())) * len(numbers) < 1 << 63
