"""HyperLogLog, which estimates the number of different texts, with Ertl's estimator (arXiv:1702.01284)."""

import math

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from p2pmr.jobs.shuffle.sorting import partitions

Registers = npt.NDArray[np.uint8]
"""Their number is a power of two. A hash's low bits choose a register, and its high bits give a rank."""

INDEX_BITS = 17
_RANK_BITS = 63 - INDEX_BITS
_DEVIATIONS = 3


def add(registers: Registers, texts: pa.ChunkedArray) -> None:
    # This hash is fixed by a stored format, so peers of any version agree on it. DuckDB's may change.
    hashes = partitions(texts.cast(pa.large_binary()).combine_chunks(), 1 << 63)
    bit_lengths = np.frexp(hashes >> INDEX_BITS)[1]
    np.maximum.at(registers, hashes & (len(registers) - 1), (_RANK_BITS + 1 - bit_lengths).astype(np.uint8))


def union(size: int, *sketches: Registers) -> Registers:
    """Return one sketch of all these, with `size` registers or as few as the smallest has."""
    size = min([size, *map(len, sketches)])
    rows = np.concatenate([np.zeros(size, np.uint8), *sketches]).reshape(-1, size)
    return np.asarray(rows.max(axis=0))


def estimate(registers: Registers) -> tuple[int, int, int]:
    """Return the number of different texts, and its lower and upper bound at 99% confidence."""
    size, counts = len(registers), np.bincount(registers).tolist()
    empty = counts[0] / size
    for_empty = size * (empty + sum(empty ** (2 << n) * (1 << n) for n in range(2 * INDEX_BITS)))
    for_others = sum(count / (1 << rank) for rank, count in enumerate(counts) if rank)
    found = size * size / math.log(4) / (for_empty + for_others)
    error = _DEVIATIONS * 1.04 / math.sqrt(size)
    return round(found), math.floor(found / (1 + error)), math.ceil(found / (1 - error))
