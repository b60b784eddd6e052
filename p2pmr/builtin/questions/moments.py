"""For `stats`: sums of numbers and of their squares with no rounding, so their order cannot matter."""

import math
from collections.abc import Iterator
from fractions import Fraction
from typing import Any, NamedTuple, Self

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from p2pmr.builtin.questions.summary import Indexes, Summary, exactly

_SCALE = 1126
"""Any double's 53-bit mantissa, at its exponent, is a whole number once multiplied by 2 to this power."""
_LIMB_BITS = 18


class Moments(NamedTuple):
    size: int = 0
    scaled_sum: int = 0
    scaled_squares: int = 0
    least: float = math.inf
    most: float = -math.inf

    def merge(self, other: "Moments") -> "Moments":
        sums = (mine + theirs for mine, theirs in zip(self[:3], other[:3], strict=True))
        return Moments._make([*sums, min(self.least, other.least), max(self.most, other.most)])

    def total(self) -> Fraction:
        return Fraction(self.scaled_sum, 1 << _SCALE)

    def deviation(self) -> Fraction:
        """Return the standard deviation of a sample of two or more."""
        spread = self.size * self.scaled_squares - self.scaled_sum**2
        return Fraction(math.isqrt(spread // (self.size * (self.size - 1))), 1 << _SCALE)


class GroupMoments(Summary):
    """`by_group` has the `Moments` of each group."""

    batch_bytes = 1 << 20

    def add(self, picked: pa.Table) -> None:
        if picked["rest"].null_count < len(picked):
            is_long = picked["rest"].is_valid()
            self._add_all(_of_long_integers(picked.filter(is_long)))
            picked = picked.filter(picked["rest"].is_null())
        if len(picked):
            self._add_all(_of_doubles(picked["group"].to_numpy(), picked["number"].to_numpy()))

    def merge(self, other: Self) -> None:
        self._add_all(iter(other.by_group.items()))

    def of(self, group: int) -> Moments:
        moments: Moments = self.by_group.get(group, Moments())
        return moments

    def _add_all(self, parts: Iterator[tuple[int, Moments]]) -> None:
        for group, moments in parts:
            self.by_group[group] = self.of(group).merge(moments)

    def _saved(self, kept: Moments) -> list[Any]:
        return list(kept)

    def _loaded(self, saved: list[Any]) -> Moments:
        return Moments(*saved)


def _of_long_integers(picked: pa.Table) -> Iterator[tuple[int, Moments]]:
    lists: dict[int, list[int]] = {}
    columns = (picked[name].to_numpy().tolist() for name in ("group", "number", "rest"))
    for group, number, rest in zip(*columns, strict=True):
        lists.setdefault(group, []).append(int(exactly(number, rest)))
    for group, some in lists.items():
        squares = sum(each * each for each in some)
        yield group, Moments(len(some), sum(some) << _SCALE, squares << 2 * _SCALE, min(some), max(some))


def _of_doubles(groups: Indexes, numbers: npt.NDArray[np.float64]) -> Iterator[tuple[int, Moments]]:
    """Yield the moments of each group. With at most 2**25 numbers, products of limbs add up in 64 bits."""
    fractions, exponents = np.frexp(numbers)
    mantissas = np.ldexp(fractions, 53).astype(np.int64)
    low_bits = (1 << _LIMB_BITS) - 1
    limbs = [mantissas & low_bits, mantissas >> _LIMB_BITS & low_bits, mantissas >> 2 * _LIMB_BITS]
    # Numbers of one group and one exponent share a bin, in which their mantissas can be added.
    coded = pa.array(groups << 12 | exponents + (_SCALE - 53)).dictionary_encode()
    bins, names = coded.indices.to_numpy().astype(np.intp), coded.dictionary.to_numpy()
    shifts = (names & 4095).astype(object)

    def folded(fold: np.ufunc, terms: Any, start: float = 0) -> Any:
        found = np.full(len(names), start, terms.dtype)
        fold.at(found, bins, terms)
        return found.astype(object)

    sums = sum(folded(np.add, limb) << _LIMB_BITS * i for i, limb in enumerate(limbs))
    squares = sum(
        folded(np.add, limbs[i] * limbs[j]) << _LIMB_BITS * (i + j) + (i != j)
        for i in range(3)
        for j in range(i, 3)
    )
    extremes = folded(np.minimum, numbers, math.inf), folded(np.maximum, numbers, -math.inf)
    columns = np.bincount(bins).tolist(), sums << shifts, squares << 2 * shifts, *extremes
    return zip((names >> 12).tolist(), map(Moments, *columns), strict=True)
