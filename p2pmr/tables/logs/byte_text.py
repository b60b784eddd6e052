"""Looks at the bytes of a text at one place in each line, all at once. That is far quicker than a pattern."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from p2pmr.files.arrow import pieces
from p2pmr.tables.formats import Mask, Numbers

PADDING = b"\n" * 64
"""Follows the text, so that one may look a little past the end of any line."""

Span = tuple[Numbers, Numbers]
"""Where a field starts and ends in each row."""


class ByteText:
    def __init__(self, text: bytes) -> None:
        self._padded = text + PADDING
        self.codes = np.frombuffer(self._padded, np.uint8)
        self._eights = np.ndarray(len(self._padded) - 7, "<u8", self._padded, strides=1)
        self._found: dict[bytes, Numbers] = {}

    def all_of(self, wanted: bytes) -> Numbers:
        """Return each place that has one of these bytes, also in the padding."""
        if wanted not in self._found:
            is_wanted = self.codes == wanted[0]
            for code in wanted[1:]:
                is_wanted |= self.codes == code
            self._found[wanted] = np.flatnonzero(is_wanted)
        return self._found[wanted]

    def next_of(self, wanted: bytes, places: Numbers) -> Numbers:
        """Return the first place at or after each of `places` that has one of these bytes, or the end."""
        found = np.append(self.all_of(wanted), len(self._padded) - len(PADDING))
        return found.take(found[:-1].searchsorted(places))

    def has(self, places: Numbers, text: bytes) -> Mask:
        """Return at which of `places` this text stands."""
        if len(text) == 1:
            return np.asarray(self.codes.take(places) == text[0])
        head = self._eights[places] & np.uint64((1 << 8 * len(text[:8])) - 1)
        has = np.asarray(head == int.from_bytes(text[:8], "little"))
        return has & self.has(np.where(has, places + 8, 0), text[8:]) if text[8:] else has

    def run(self, places: Numbers, bounds: bytes, width: int) -> Numbers:
        """Return how many bytes in a row at each place lie within `bounds`, or 0 if `width` or more do."""
        windows = np.ndarray(len(self._padded) - width + 1, f"V{width}", self._padded, strides=1)
        codes = windows[places].view(np.uint8).reshape(-1, width)
        return np.asarray((codes - np.uint8(bounds[0]) > bounds[1] - bounds[0]).argmax(axis=1))

    def cut(self, starts: Numbers, ends: Numbers) -> pa.Array:
        """Return pieces of the text, which are in order and do not overlap."""
        return pieces(self._padded, starts, ends).view(pa.string())

    def field(
        self, is_plain: Mask, span: Span, whole: Span, exact: Callable[[pa.Array], pa.Array]
    ) -> pa.Array:
        """Return a field: at `span` where that is plain, and elsewhere as `exact` finds it in `whole`."""
        if is_plain.all():
            return self.cut(*span)
        cells = self.cut(*(np.where(is_plain, each, whole[0]) for each in span))
        return pc.replace_with_mask(cells, ~is_plain, exact(self.cut(*(each[~is_plain] for each in whole))))
