"""Pure functions that find the lines that match a translated pattern."""

from functools import lru_cache

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from p2pmr.builtin import ere
from p2pmr.errors import BadInput
from p2pmr.files.arrow import one_value, pieces, split_lines
from p2pmr.files.reader import Block

_NO_LINES = pa.nulls(0, pa.binary())


def check(pattern: ere.Pattern) -> None:
    """Raise BadInput if RE2 cannot hold the pattern."""
    try:
        _matches(pa.array([""]), pattern.exact)
    except pa.ArrowInvalid:
        raise BadInput("bad pattern: it is too large, or its repeats multiply to more than 1000") from None


def matching_rows(text: bytes, pattern: ere.Pattern) -> npt.NDArray[np.intp]:
    """Return the numbers, from 0, of the matching lines of `text`. Each line must end in a line feed."""
    if pattern.is_inverted:
        others = matching_rows(text, pattern._replace(is_inverted=False))
        return np.delete(np.arange(text.count(b"\n")), others)
    text = text if pattern.is_plain else with_strays_as_characters(text)
    whole = one_value(text).view(pa.string())
    if not any(_matches(whole, probe)[0] for probe in pattern.probes):
        return np.empty(0, np.intp)
    lines = split_lines(text).view(pa.string())
    rows = np.flatnonzero(_matches(lines, pattern.rough))
    return rows if pattern.exact == pattern.rough else rows[_matches_exactly(lines.take(rows), pattern)]


def matching_lines(block: Block, pattern: ere.Pattern) -> tuple[npt.NDArray[np.intp], pa.Array]:
    """Return the number of the part that holds each matching line of a block, and the lines, as binary."""
    if not len(rows := matching_rows(block.text, pattern)):
        return rows, _NO_LINES
    ends = np.flatnonzero(np.frombuffer(block.text, np.uint8) == ord("\n"))
    owners = np.cumsum([length for _, length in block.parts]).searchsorted(ends[rows], side="right")
    return owners, pieces(block.text, np.append(0, ends + 1)[rows], ends[rows])


def count_matching(text: bytes, pattern: ere.Pattern) -> int:
    if pattern.is_inverted:
        return text.count(b"\n") - count_matching(text, pattern._replace(is_inverted=False))
    if pattern.is_plain and len(pattern.probes) == 1 and not _matches_empty(pattern.exact):
        if not _matches(one_value(text), pattern.probes[0])[0]:
            return 0
        return int(pc.count_substring_regex(one_value(text), f"(?:{pattern.exact}).*")[0].as_py())
    return len(matching_rows(text, pattern))


@lru_cache(maxsize=8)
def _matches_empty(expression: str) -> bool:
    return bool(_matches(pa.array([""]), expression)[0])


def _matches_exactly(lines: pa.Array, pattern: ere.Pattern) -> npt.NDArray[np.bool_]:
    """Return which lines match the exact pattern, of those that match the rough one."""
    found = np.ones(len(lines), bool)
    unsettled = np.arange(len(lines))
    if pattern.on_ascii is not None:
        if pattern.on_ascii != pattern.rough:
            found = _matches(lines, pattern.on_ascii)
        unsettled = unsettled[~pc.string_is_ascii(lines).to_numpy(zero_copy_only=False)]
    if len(unsettled):
        lines = lines.take(unsettled)
        found[unsettled] = _matches(_marked(lines, pattern.marks) if pattern.marks else lines, pattern.exact)
    return found


def _marked(lines: pa.Array, times: int) -> pa.Array:
    """Return the lines with marks written at the edges of each line and word, `times` times over."""
    word = f"{ere.WORD_START * times}\\0{ere.WORD_END * times}"
    lines = _replace(lines.cast(pa.large_string()), ere.WORD_CHARACTER + "+", word)
    # Where two edges fall together, their marks alternate, so that they match in either order.
    start, end = f"\\1{ere.LINE_START}" * times, f"{ere.LINE_END}\\3" * times
    marked = _replace(lines, f"^({ere.WORD_START}?)(.*?)({ere.WORD_END}?)$", f"{start}\\0{end}")
    empty = pa.array([_encode((ere.LINE_START + ere.LINE_END) * times)], pa.large_binary()).view(marked.type)
    return pc.if_else(pc.equal(lines, ""), empty[0], marked)


def _replace(lines: pa.Array, expression: str, replacement: str) -> pa.Array:
    return pc.replace_substring_regex(lines, _encode(expression), _encode(replacement))


def _matches(lines: pa.Array, expression: str) -> npt.NDArray[np.bool_]:
    return np.asarray(pc.match_substring_regex(lines, expression).to_numpy(zero_copy_only=False))


def with_strays_as_characters(text: bytes) -> bytes:
    """Return the text with each byte that is not UTF-8 as the character that surrogateescape gives it."""
    try:
        one_value(text).cast(pa.string())
    except pa.ArrowInvalid:
        return _encode(text.decode(errors="surrogateescape"))
    return text


def _encode(text: str) -> bytes:
    return text.encode(errors="surrogatepass")
