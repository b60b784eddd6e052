"""Dates and times in the cells of a column, whose rows may be in any order."""

import time
from collections.abc import Iterable
from datetime import tzinfo

import numpy as np
import pyarrow as pa

from p2pmr.errors import BadInput
from p2pmr.tables.formats import TIMESTAMP
from p2pmr.tables.times import forms
from p2pmr.tables.times.forms import DAY, ORDERS, SECOND, DateOrder
from p2pmr.tables.times.stamps import Stamps, as_arrow, in_cells, without_repeats


def type_of(texts: pa.Array) -> pa.DataType | None:
    """Return date32 or a timestamp if all cells but the null ones are such, in some order of day and month.

    Numbers, times with no year and dates such as 1.2.26, which may be versions, are neither.
    """
    texts = texts.drop_null()
    if not len(texts) or not in_cells(texts[:1], None).is_found.all():
        return None
    for order in ORDERS:
        stamps = in_cells(texts, order)
        is_version = stamps.is_date.all() and forms.compiled(r"\d+\.\d+\.\d\d$").match(stamps.unordered or "")
        if stamps.has_epochs or stamps.lacks_year.any() or is_version:
            return None
        if stamps.is_valid.all():
            return pa.date32() if stamps.is_date.all() else TIMESTAMP
        if not stamps.unordered:
            break
    return None


def date_order(batches: Iterable[pa.Array], where: str) -> DateOrder | None:
    """Return the one order in which a column's dates such as 01/03/2026 can be read, or None if it has none.

    It takes batches only until that is settled. Raises BadInput, which names `where`, if it never is.
    """
    return only_order(({order: in_cells(texts, order) for order in ORDERS} for texts in batches), where)


def only_order(readings: Iterable[dict[DateOrder, Stamps]], where: str) -> DateOrder | None:
    """Return the order that reads every date which any order reads, given each batch in each order."""
    orders, example, is_ambiguous = list(ORDERS), None, False
    for stamps in readings:
        if not stamps["dmy"].unordered:
            continue
        example = example or stamps["dmy"].unordered
        is_date = np.any([each.is_valid for each in stamps.values()], axis=0)
        orders = [order for order in orders if stamps[order].is_valid[is_date].all()]
        if len(orders) < 2:
            is_ambiguous = not orders
            break
        is_ambiguous |= any((stamps[order].wall != stamps[orders[0]].wall)[is_date].any() for order in orders)
    if is_ambiguous:
        cause = "can be read in several ways" if orders else "and the other dates fit no one order"
        options = " or ".join(orders or ORDERS)
        raise BadInput(f"{where}: the date {example!r} {cause}: give --date-order {options}")
    return orders[0] if example else None


def read_times(
    texts: pa.Array, zone: tzinfo | None, order: DateOrder | None = None, written: float | None = None
) -> pa.Array:
    """Return the time in each cell, or null. A date is its midnight, and a number counts from 1970.

    A time with no year is the last such time up to a day after its file was `written`, in seconds.
    """
    texts, runs = without_repeats(texts)
    stamps = in_cells(texts, order)
    stamps.set_years_by_age(int(written or time.time()) * SECOND + DAY)
    return as_arrow(stamps.times(zone)[0], stamps.is_valid, runs)


def read_dates(texts: pa.Array, order: DateOrder | None = None) -> pa.Array:
    """Return the date in each cell, or null if it holds anything else, such as a time of day too."""
    stamps = in_cells(texts, order)
    is_date = stamps.is_valid & stamps.is_date
    return pa.array((stamps.wall // DAY).astype(np.int32), pa.date32(), mask=~is_date)
