"""Pure functions over arrays of byte strings: building, hashing and stable sorting them."""

import io
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

Integers = npt.NDArray[np.int64]
Words = npt.NDArray[np.uint64]

_WORD = 8
_FIRST_BYTES = np.array([(1 << 8 * length) - 1 for length in range(_WORD + 1)], "<u8")
_HASHED_AT_ONCE = 1 << 19
_PAST_THE_END = 1 << 40
_LARGE_GROUP = 1000
_DEEPEST = 96
"""Keys that agree in this many bytes are compared."""


def binary(items: Sequence[bytes]) -> pa.Array:
    offsets = np.zeros(len(items) + 1, np.int64)
    np.cumsum(np.fromiter(map(len, items), np.int64, len(items)), out=offsets[1:])
    data = io.BytesIO()
    data.writelines(items)  # `join` would take 80 bytes more for each item
    return from_parts(offsets, data.getvalue())


def from_parts(offsets: Integers, data: object) -> pa.Array:
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)


def parts(array: pa.Array) -> tuple[Integers, npt.NDArray[np.uint8]]:
    """Return the offsets, from 0, and the bytes of a large binary array."""
    _, offsets, data = array.buffers()
    edges = np.frombuffer(offsets, np.int64, len(array) + 1, array.offset * 8)
    return edges - edges[0], np.frombuffer(data or b"", np.uint8)[edges[0] : edges[-1]]


def whole(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return a column as one array."""
    if not isinstance(column, pa.ChunkedArray):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def integers(numbers: npt.NDArray[np.integer]) -> pa.Array:
    """Return the numbers as an Arrow array. `pa.array` would import pandas, where that is installed."""
    data = np.ascontiguousarray(numbers, np.int64)
    return pa.Array.from_buffers(pa.int64(), len(data), [None, pa.py_buffer(data)])


def take(data: pa.Array | pa.Table, rows: npt.NDArray[np.integer]) -> pa.Array | pa.Table:
    return data.take(integers(rows))


def cuts(sizes: Integers, size: int) -> list[int]:
    """Return the edges of runs of rows of about `size` bytes. `sizes` is a running sum that starts with 0."""
    inner = np.flatnonzero(np.diff(sizes[:-1] // size)) + 1
    return [0, *inner.tolist(), len(sizes) - 1] if len(sizes) > 1 else [0]


def begins(keys: pa.Array, previous: bytes | None = None) -> npt.NDArray[np.bool_]:
    """Return for each row whether it differs from the row before."""
    differ = np.from_dlpack(pc.not_equal(keys[1:], keys[:-1]).cast(pa.int8())).view(np.bool_)
    return np.append(keys[0].as_py() != previous, differ)


def order(keys: pa.Array) -> Integers:
    """Return the numbers of the rows in order of key, and of equal keys in the order in which they came.

    Sorting integers is many times faster than comparing strings. So the first bytes in which keys differ
    share an integer with the row's number. A large group that ties in those is sorted by its next bytes in
    the same way, and only the rows of small groups are compared.
    """
    offsets, data = parts(keys)
    rows, all_lengths = np.arange(len(keys)), np.diff(offsets)
    ties = np.zeros(len(keys) + 1, np.bool_)  # whether each row is yet to be compared with the one before
    groups = [(0, len(keys), 0)] if len(keys) > 1 else []
    while groups:
        start, end, depth = groups.pop()
        some = rows[start:end]
        lengths = all_lengths[some]
        heads, depth = _first_differences(data, offsets[some], lengths, depth)
        if heads is None:
            ties[start + 1 : end] = not lengths.min() == lengths.max() <= depth
            continue
        bits = np.uint64((end - start - 1).bit_length())
        packed = heads >> bits << bits | np.arange(end - start, dtype=np.uint64)
        packed.sort()
        heads = packed >> bits
        rows[start:end] = some[(packed - (heads << bits)).view(np.int64)]
        ties[start + 1 : end] = heads[1:] == heads[:-1]
        edges = np.flatnonzero(~ties[start : end + 1]) + start
        large, depth = np.flatnonzero(np.diff(edges) >= _LARGE_GROUP), depth + (64 - int(bits)) // 8
        groups += [(int(edges[at]), int(edges[at + 1]), depth) for at in large]
    if len(tied := np.flatnonzero(ties[:-1] | ties[1:])):
        again = rows[tied]
        # With the group as the first key, Arrow compares a string only with those that it ties with.
        rest = pa.record_batch({"group": integers(np.cumsum(~ties[tied])), "key": take(keys, again)})
        by = [(name, "ascending") for name in rest.column_names]
        rows[tied] = again[np.from_dlpack(pc.sort_indices(rest, by)).view(np.int64)]
    return rows


def _first_differences(
    data: npt.NDArray[np.uint8], starts: Integers, lengths: Integers, depth: int
) -> tuple[Words | None, int]:
    """Return 8 bytes of each string as an integer, and the place from `depth` on where they first differ.

    If none is found, the integers are None, and the place is where the search ended.
    """
    while depth < min(lengths.max(), _DEEPEST):
        heads = _words(data, starts + depth, lengths - depth).byteswap(inplace=True)
        common = (64 - int(heads.min() ^ heads.max()).bit_length()) // 8
        if not common:
            return heads, depth
        depth += common
    return None, depth


def partitions(keys: pa.Array, count: int) -> Integers:
    """Return each key's partition, by a hash of all its bytes.

    Stored segments depend on it, so it belongs to their format.
    """
    result = np.zeros(len(keys), np.int64)
    if count == 1 or not len(keys):
        return result
    offsets, data = parts(keys)
    edges = cuts(offsets, _HASHED_AT_ONCE)
    for first, last in pairwise(edges):
        result[first:last] = _hashes(offsets[first : last + 1], data) % np.uint64(count)
    return result


def _hashes(offsets: Integers, data: npt.NDArray[np.uint8]) -> Words:
    lengths = np.diff(offsets)
    words = lengths // _WORD + 1
    firsts = np.cumsum(words) - words
    within = (np.arange(words.sum()) - np.repeat(firsts, words)) * _WORD
    left = np.repeat(lengths, words) - within
    values = _words(data, np.repeat(offsets[:-1], words) + within, left)
    return _mixed(np.add.reduceat(_mixed(values + _mixed(left.astype(np.uint64))), firsts))


def _mixed(values: Words) -> Words:
    values = (values ^ values >> np.uint64(32)) * np.uint64(0x9E3779B97F4A7C15)
    mixed: Words = values ^ values >> np.uint64(29)
    return mixed


def _words(data: npt.NDArray[np.uint8], starts: Integers, lengths: Integers) -> Words:
    """Return up to 8 bytes at each start, little-endian, with zeros past each length."""
    if len(data) < _WORD:
        data = np.append(data, np.zeros(_WORD, np.uint8))
    last = len(data) - _WORD
    word_at = np.ndarray(last + 1, "V8", data, strides=1)  # unaligned integers are slow to gather
    words: Words = word_at[np.minimum(starts, last)].view("<u8")
    late = np.flatnonzero(starts > last)
    words[late] >>= (np.minimum(starts[late] - last, _WORD - 1) * 8).astype(np.uint64)
    words &= _FIRST_BYTES.take(lengths, mode="clip")
    return words


def joined(*pieces: pa.Array | bytes) -> pa.Array:
    """Concatenate the pieces row by row. Arrays are large binary, and plain bytes go into every row."""
    match pieces:  # these take a third of the time
        case bytes(prefix), pa.Array() as column:
            return pc.binary_replace_slice(column, 0, 0, prefix)
        case pa.Array() as column, bytes(suffix):
            return pc.binary_replace_slice(column, _PAST_THE_END, _PAST_THE_END, suffix)
    columns = [binary([piece])[0] if isinstance(piece, bytes) else piece for piece in (*pieces, b"")]
    return pc.binary_join_element_wise(*columns)
