"""Reads columns of text as numbers, and tests them against conditions."""

from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from p2pmr.builtin import conditions
from p2pmr.builtin.conditions import Condition
from p2pmr.tables.formats import Mask, mask_of
from p2pmr.tables.networks import in_networks
from p2pmr.tables.strays import escape_text

_EXACT_BELOW = 2.0**53


class Numerals(NamedTuple):
    """Each number is the sum of a double and a rest, which holds integers of up to 31 digits exactly."""

    doubles: npt.NDArray[np.float64]
    """NaN where a cell is not a finite number."""
    rests: npt.NDArray[np.float64] | None
    """NaN below 2**53, or None if all numbers are."""

    def compared(self, sign: str, number: float) -> Mask:
        """Return where the numbers compare so with `number`. The sign is = or that of an ordering."""
        test, double = conditions.ORDERINGS.get(sign, np.equal), float(number)
        holds: Mask = test(self.doubles, double)
        if self.rests is not None and abs(double) >= _EXACT_BELOW:
            ties = self.doubles == double
            holds[ties] = test(self.rests[ties], float(number - int(double)) if type(number) is int else 0)
        return holds


def numerals(texts: pa.Array) -> Numerals:
    """Return the cells that are plain decimal numbers, such as -12, 0.5 or 1e3."""
    try:
        doubles = texts.cast(pa.float64())
    except pa.ArrowInvalid:
        texts = pc.ascii_trim_whitespace(texts)
        doubles = pc.if_else(pc.match_substring_regex(texts, f"^{conditions.NUMBER}$"), texts, None)
        doubles = doubles.cast(pa.float64())
    numbers = doubles.to_numpy(zero_copy_only=False) + 0.0  # no negative zero
    if not len(long := np.flatnonzero(abs(numbers) >= _EXACT_BELOW)):
        return Numerals(numbers, None)
    numbers[np.isinf(numbers)] = np.nan
    long, rests = long[~np.isnan(numbers[long])], np.full(len(numbers), np.nan)
    pairs = zip(texts.take(long).to_pylist(), numbers[long].tolist(), strict=True)
    rests[long] = [
        int(text) - int(near) if text[1:].isdigit() and len(text) < 400 else 0 for text, near in pairs
    ]
    return Numerals(numbers, rests)


def matching(condition: Condition, texts: pa.Array) -> Mask:
    """Return where a pattern is found, or where an equality holds. Negation is left to the caller."""
    text = escape_text(condition.text)
    if condition.test == "~":
        return mask_of(pc.match_substring_regex(texts, text))
    holds = mask_of(pc.equal(texts, pa.scalar(text, pa.string())))
    pattern, networks = conditions.status_pattern(condition), conditions.networks(condition)
    if pattern:
        coded = texts.dictionary_encode()
        return holds | mask_of(pc.match_substring_regex(coded.dictionary, pattern).take(coded.indices))
    return holds | mask_of(in_networks(texts, networks)) if networks else holds
