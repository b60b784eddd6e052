"""Reads the numbers in a column of text. The decimal mark is decided for the column, never for a cell."""

from collections.abc import Callable, Iterable
from itertools import chain

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from p2pmr.errors import BadInput

_SPACES = r" '\x{2019}\x{a0}\x{202f}"
_EXPONENT = r"(?:[eE][+-]?\d+)?"
_OTHER_MARK = {"point": ",", "comma": "."}
_AMOUNT = rf"(\d[\d.,{_SPACES}]*[.,]\d\d+)"
_OTHER_NEGATIVES = rf"^(?:\x{{2212}}(.+)|\({_AMOUNT}\)|{_AMOUNT}-)$"
_IPV4 = r"^\d+\.\d+\.\d+\.\d+$"


def _number(mark: str, other: str) -> str:
    lakhs = r"|[1-9]\d?(?:,\d\d)+,\d\d\d" if mark == "." else ""
    grouped = rf"[1-9]\d?\d?(?:[{other}{_SPACES}]\d\d\d)+{lakhs}"
    whole = rf"(?:\d+|{grouped})"
    return rf"^[+-]?(?:(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+){_EXPONENT}|(?i:nan|inf|infinity))$"


_NUMBER = {"point": _number(".", ","), "comma": _number(",", ".")}


class UnclearNumber(BadInput):
    """A column's cells do not show one decimal mark."""


class DecimalMark:
    """The decimal mark of one column of one file. The first cell that has only one reading settles it."""

    def __init__(
        self,
        place: str = "",
        given: str | None = None,
        *,
        comma_is_usual: bool = False,
        all_cells: Callable[[], Iterable[pa.Array]] = tuple,
    ) -> None:
        """Where a `comma_is_usual`, as in a file with semicolons, 1.250 has two readings.

        `all_cells` reads the column from the file's start. It is not called for plain numbers.
        """
        self._place, self._mark, self._is_given = place, given, given is not None
        self._comma_is_usual, self._all_cells = comma_is_usual, all_cells

    def plain(self, texts: pa.Array) -> pa.Array:
        """Return each number as in -1234.5, and null for any other cell. Raises UnclearNumber."""
        if self.doubles(texts) is not None:
            return texts
        texts = _with_plain_signs(texts)
        if not self._is_given:
            self._settle(texts)
        mark = self._mark or "point"
        bare = pc.if_else(pc.match_substring_regex(texts, _NUMBER[mark]), texts, None)
        bare = pc.replace_substring_regex(bare, f"[{_OTHER_MARK[mark]}{_SPACES}]", "")
        return pc.replace_substring(bare, ",", ".") if mark == "comma" else bare

    def doubles(self, texts: pa.Array) -> pa.Array | None:
        """Return the cells as doubles if each is a plain number with one reading, which is the usual case."""
        has_point = self._mark != "point" and b"." in bytes_of(texts)
        if has_point and (self._mark or self._comma_is_usual):
            return None
        try:
            doubles = texts.cast(pa.float64())
        except pa.ArrowInvalid:
            return None
        self._mark = "point" if has_point else self._mark
        return doubles

    def _settle(self, texts: pa.Array) -> None:
        """Settle the mark, from the start of the file, so that all who read a part of it agree."""
        shown, both = _evidence(texts)
        if not self._mark and ("comma" in shown or (len(both) and not shown)):
            all_cells, self._all_cells = self._all_cells, tuple
            for others, also in chain(map(_evidence, all_cells()), [(shown, both)]):
                self._mark = next(iter(others), None)
                if not (others or self._comma_is_usual) and b"." in bytes_of(also):
                    self._mark = "point"
                if self._mark:
                    break
            else:
                raise self._unclear(both[0].as_py(), "has two readings")
        for mark, cell in shown.items():
            self._mark = self._mark or mark
            if mark != self._mark:
                raise self._unclear(cell, "is written unlike other numbers")

    def _unclear(self, cell: str, problem: str) -> UnclearNumber:
        return UnclearNumber(
            f"{self._place}: the number {cell!r} {problem}. Give --decimal point or --decimal comma"
        )


def _with_plain_signs(texts: pa.Array) -> pa.Array:
    """Return cells without spaces around them, and with the minus of print and of accounts as in -17.00."""
    texts, data = pc.ascii_trim_whitespace(texts), bytes_of(texts)
    if any(sign in data for sign in (b")", b"-", "\u2212".encode())):
        return pc.replace_substring_regex(texts, _OTHER_NEGATIVES, r"-\1\2\3")
    return texts


def _evidence(texts: pa.Array) -> tuple[dict[str, str], pa.Array]:
    """Return a cell for each mark that alone reads it, and the cells that the two marks read differently."""
    texts = _with_plain_signs(texts.filter(pc.match_substring_regex(texts, "[.,]")))
    texts = texts.filter(pc.invert(pc.match_substring_regex(texts, _IPV4)))
    point, comma = (pc.match_substring_regex(texts, _NUMBER[mark]) for mark in ("point", "comma"))
    only = {"point": pc.and_not(point, comma), "comma": pc.and_not(comma, point)}
    shown = {mark: texts.filter(cells)[0].as_py() for mark, cells in only.items() if cells.true_count}
    return shown, texts.filter(pc.and_(point, comma))


def offsets_of(texts: pa.Array) -> npt.NDArray[np.int32]:
    """Return where each string starts in its array's data, and where the last one ends."""
    return np.frombuffer(texts.buffers()[1], np.int32, len(texts) + 1, 4 * texts.offset)


def bytes_of(texts: pa.Array) -> bytes:
    """Return all strings of an array, joined."""
    if not len(texts) or (data := texts.buffers()[2]) is None:
        return b""
    offsets = offsets_of(texts)
    return bytes(memoryview(data)[offsets[0] : offsets[-1]])
