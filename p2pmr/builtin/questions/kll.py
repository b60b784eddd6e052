"""A sketch of the ranks of numbers, after Karnin, Lang and Liberty (arXiv:1603.05346)."""

import math
import os
from collections.abc import Iterable
from typing import Any, Self

import numpy as np
import numpy.typing as npt

Numbers = npt.NDArray[np.float64]

_DEVIATIONS = math.sqrt(2 * math.log(2 / 0.01))
"""By Azuma's inequality, the error passes so many standard deviations at most once in 100 times."""


class Kll:
    """Each number of level `h` stands for 2**h of those that were added.

    To make room, a level is sorted, and a coin decides whether its odd or its even numbers move up. That
    changes the count of any range by at most 2**h, up or down with equal chance. `variance` sums the squares.
    """

    def __init__(self) -> None:
        self.levels: list[Numbers] = []
        self.least, self.most, self.variance = math.inf, -math.inf, 0.0

    def add(self, numbers: Numbers, counts: npt.NDArray[np.integer]) -> None:
        bits = range(int(counts.max()).bit_length())
        self._extend((numbers[counts >> bit & 1 == 1] for bit in bits), numbers.min(), numbers.max())

    def merge(self, other: Self) -> None:
        self._extend(other.levels, other.least, other.most)
        self.variance += other.variance

    def shrink(self, size: int) -> None:
        """Keep at most `size` numbers. The error is least if a level has √2 times the room of that below."""
        while sum(lengths := list(map(len, self.levels))) > size:
            height = max(range(len(lengths)), key=lambda h: lengths[h] // 2 / math.sqrt(1 << h))
            left, paired = np.split(np.sort(self.levels[height]), [lengths[height] % 2])
            self.levels[height] = left.copy()
            self._append(height + 1, paired[os.urandom(1)[0] % 2 :: 2])
            self.variance += 4.0**height

    def weighted(self) -> tuple[Numbers, npt.NDArray[np.int64]]:
        """Return the numbers that are kept, rising, and how many each stands for."""
        numbers = np.concatenate(self.levels)
        weights = np.repeat(1 << np.arange(len(self.levels)), list(map(len, self.levels)))
        order = numbers.argsort()
        return numbers[order], weights[order]

    def error(self) -> float:
        """Return how far off the count of a range may be, at 99% confidence. It is never 0."""
        return max(1.0, _DEVIATIONS * math.sqrt(self.variance))

    def save(self) -> list[Any]:
        return [[level.tobytes() for level in self.levels], self.least, self.most, self.variance]

    def load(self, saved: list[Any]) -> Self:
        levels, self.least, self.most, self.variance = saved
        self.levels = list(map(np.frombuffer, levels))
        return self

    def _extend(self, levels: Iterable[Numbers], least: float, most: float) -> None:
        for height, numbers in enumerate(levels):
            self._append(height, numbers)
        self.least, self.most = min(self.least, float(least)), max(self.most, float(most))

    def _append(self, height: int, numbers: Numbers) -> None:
        if height == len(self.levels):
            self.levels.append(np.empty(0))
        self.levels[height] = np.concatenate([self.levels[height], numbers])
