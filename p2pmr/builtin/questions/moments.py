"""Sums of doubles and of their squares with no rounding, so that the order of adding cannot matter."""

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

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
        """The standard deviation of a sample of two or more."""
        spread = self.size * self.scaled_squares - self.scaled_sum**2
        return Fraction(math.isqrt(spread // (self.size * (self.size - 1))), 1 << _SCALE)


def of(numbers: npt.NDArray[np.float64]) -> Moments:
    """Of at most 2**25 finite numbers: the products of limbs then add up within 64 bits."""
    if not len(numbers):
        return Moments()
    fractions, exponents = np.frexp(numbers)
    mantissas = np.ldexp(fractions, 53).astype(np.int64)
    low_bits = (1 << _LIMB_BITS) - 1
    limbs = [mantissas & low_bits, mantissas >> _LIMB_BITS & low_bits, mantissas >> 2 * _LIMB_BITS]
    lowest = int(exponents.min())
    places = (exponents - lowest).astype(np.intp)

    def scaled(terms: npt.NDArray[np.int64], power: int) -> int:
        sums = np.zeros(places.max() + 1, np.int64)
        np.add.at(sums, places, terms)
        return sum(int(sums[p]) << power * (int(p) + lowest - 53 + _SCALE) for p in np.flatnonzero(sums))

    total = sum(scaled(limb, 1) << _LIMB_BITS * i for i, limb in enumerate(limbs))
    squares = sum(
        scaled(limbs[i] * limbs[j], 2) << _LIMB_BITS * (i + j) + (i != j)
        for i in range(3)
        for j in range(i, 3)
    )
    return Moments(len(numbers), total, squares, float(numbers.min()), float(numbers.max()))
