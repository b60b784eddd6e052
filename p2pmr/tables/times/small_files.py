"""Reads the times of many small files at once, since settling each would cost far more than reading it."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from p2pmr.tables.formats import Mask, mask_of
from p2pmr.tables.times import detection, rollovers
from p2pmr.tables.times.clock import FileStamps, inherited
from p2pmr.tables.times.stamps import Integers, Stamps, in_cells, in_lines


def read_together(
    files: Sequence[FileStamps], texts: pa.Array, edges: Integers
) -> tuple[Integers, Mask, Mask]:
    """Return the times of the texts, which of those are valid, and which files must be read alone instead.

    The texts from one of `edges` up to the next are all those of one file, and none is without.
    """
    model, counts = files[0], np.diff(edges)
    owners = np.repeat(np.arange(len(files)), counts)
    is_alone = np.zeros(len(files), bool)
    if model.cells:
        stamps = in_cells(texts, None)
    else:
        stamps = (
            in_lines(texts, model.place._replace(others=()), None)
            if model.place
            else Stamps.empty(len(texts))
        )
        is_alone = ~_are_like_the_first(texts, edges, stamps.is_found)
        is_alone |= stamps.has_epochs  # whether a number is a time depends on the file's other lines
    if len(rows := np.flatnonzero(stamps.lacks_year & stamps.is_valid)):
        stamps.set_years_by_age(np.array([each.latest for each in files])[owners])
        goes_back = (np.diff(stamps.wall[rows]) < -rollovers.LATE_DAYS) & (np.diff(owners[rows]) == 0)
        is_alone[owners[rows[1:]][goes_back]] = True
    times, repeats = stamps.times(model.zone)
    is_alone[owners[repeats > 0]] = True
    is_alone |= stamps.unordered is not None or stamps.unknown_zone is not None
    if model.cells:
        return times, stamps.is_valid, is_alone
    return *inherited(times, stamps, None), is_alone


def _are_like_the_first(lines: pa.Array, edges: Integers, is_found: Mask) -> Mask:
    """Return which files have a stamp on their first line and on most others, as the first file writes it."""
    starts = edges[:-1]
    is_like = is_found[starts] & (np.add.reduceat(is_found, starts, dtype=np.int64) * 2 > np.diff(edges))
    if len(rest := np.flatnonzero(~is_found)):  # such a line may have a second kind of stamp
        has_clock = pc.match_substring_regex(lines.take(rest), rf"^(?:\S.*)?(?:{detection.ANY_CLOCK})")
        is_like[edges.searchsorted(rest[mask_of(has_clock)], side="right") - 1] = False
    lasts = np.maximum.accumulate(np.where(is_found, np.arange(len(lines)), 0))[edges[1:] - 1]
    firsts, others = (lines.take(rows).view(pa.binary()).to_pylist() for rows in (starts, lasts))
    model = detection.first_stamp(firsts[0])
    for number in np.flatnonzero(is_like).tolist():
        is_like[number] = all(detection.first_stamp(each[number]) == model for each in (firsts, others))
    return np.asarray(is_like & is_like[0])
