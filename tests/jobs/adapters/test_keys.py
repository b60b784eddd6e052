import math
import random
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal, localcontext
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import p2pmr
from p2pmr.jobs import keys
from p2pmr.jobs.adapters import column_keys
from p2pmr.jobs.shuffle import arrow_types, sorting

numbers = st.one_of(
    st.booleans(),
    st.integers(),
    st.floats(allow_nan=False),
    st.sampled_from([2**53, 2**63, -(2**63), 10**308, 10**400, -(10**400)]).flatmap(
        lambda near: st.integers(near - 300, near + 300)
    ),
)


def beside(number, step):
    with localcontext(prec=1000):
        return Decimal(number) + step * Decimal("1e-30")


numbers |= st.decimals(allow_nan=False) | st.sampled_from(["1e-400", "-1e-400", "1e400", "-0"]).map(Decimal)
neighbours = st.sampled_from([0, 0.1, -0.1, 1, 2**53, -(2**53), 2**60 + 1, -(2**60) - 1, 10**400]).flatmap(
    lambda near: st.lists(st.just(near) | st.builds(beside, st.just(near), st.integers(-12, 12)), min_size=2)
)
zones = st.sampled_from([UTC, timezone(timedelta(hours=-5))])
moments = st.dates() | st.datetimes(timezones=st.none() | zones) | st.times() | st.timedeltas()
texts = st.text("\0\1a\xff\ud800\udc80\uffff\U00010000", max_size=4)
any_key = st.recursive(
    st.none() | numbers | moments | texts | st.binary(max_size=3),
    lambda inner: st.lists(inner, max_size=3).map(tuple),
    max_leaves=5,
)


def natural(key):
    if isinstance(key, tuple):
        return 4, tuple(map(natural, key))
    kind = {str: 2, bytes: 3, date: 5, datetime: 6, time: 8, timedelta: 9}.get(type(key), 1)
    return (0, 0) if key is None else (kind + bool(getattr(key, "tzinfo", None)), key)


@given(st.lists(any_key, min_size=2, max_size=8) | st.lists(numbers, min_size=2, max_size=8) | neighbours)
def test_bytes_compare_as_keys_do(some):
    for low, high in pairwise(sorted(some, key=natural)):
        assert keys.encode(low) == keys.encode(high) if low == high else keys.encode(low) < keys.encode(high)


@settings(max_examples=60)
@given(
    st.lists(any_key, min_size=1, max_size=6) | st.lists(st.tuples(texts, numbers), min_size=1, max_size=4)
)
def test_many_keys_at_once_have_the_bytes_that_each_has_alone(some):
    assert column_keys.encode_list(some * 64).to_pylist() == list(map(keys.encode, some)) * 64


def test_equal_keys_have_equal_bytes():
    for equal in (
        [1, 1.0, True, np.int8(1), np.float32(1), Decimal("1.00")],
        [0, -0.0, False, Decimal("-0E+99999")],
        [2**70, float(2**70), Decimal(2**70)],
        [Decimal("0.1"), Decimal("0.100")],
        [datetime(2026, 1, 1), np.datetime64("2026-01-01T00:00", "ns")],
        [datetime(2026, 1, 1, tzinfo=UTC), datetime.fromisoformat("2025-12-31T19:00-05:00")],
    ):
        assert len(set(map(keys.encode, equal))) == 1


@pytest.mark.parametrize(
    "key", [math.nan, (1, math.nan), Decimal("NaN"), Decimal("1e999999999"), [1], {1}, object()]
)
def test_other_keys_are_refused(key):
    with pytest.raises(p2pmr.BadInput, match="key"):
        keys.encode(key)


@settings(max_examples=50)
@given(st.lists(st.tuples(st.text("aAbBß\0", max_size=3), texts, numbers), max_size=8))
def test_key_builder_sorts_field_by_field(rows):
    def built(row):
        builder = p2pmr.KeyBuilder().add(row[0], ignore_case=True).add(row[1], descending=True)
        return builder.add(row[2]).build()

    expected = sorted(rows, key=lambda row: row[2])
    expected.sort(key=lambda row: row[1], reverse=True)
    expected.sort(key=lambda row: row[0].casefold())
    assert sorted(rows, key=built) == expected


@given(
    st.binary(max_size=80), st.lists(st.lists(st.sampled_from([b"\0", b"\1", b"a" * 7, b"\xff"]), max_size=4))
)
def test_the_sort_is_stable_and_by_bytes(prefix, pieces):
    items = [prefix + b"".join(piece) for piece in pieces]
    order = sorting.order(sorting.binary([b"outside the slice", *items])[1:])
    assert order.tolist() == sorted(range(len(items)), key=items.__getitem__)


@pytest.mark.parametrize("prefix", [b"", b"\0" * 20, b"long " * 18, b"long " * 30])
def test_large_groups_of_ties_are_sorted_stably(prefix):
    draw = random.Random(0)
    starts = [b"", b"same start", b"same start, and the same way on"]
    ends = [b"", b"\0", b"\0" * 9, b"a", b"\xff"]
    items = [prefix + draw.choice(starts) + b"".join(draw.choices(ends, k=2)) for _ in range(12_000)]
    items += [prefix + b"equal keys", prefix + b"zero padded", prefix + b"zero padded\0"] * 1200
    draw.shuffle(items)
    assert sorting.order(sorting.binary(items)).tolist() == sorted(range(len(items)), key=items.__getitem__)


def test_partitions_depend_on_the_key_alone_and_are_even():
    items = [b"same start " * 3 + str(number).encode() + b" same end" for number in range(16_000)]
    together = sorting.partitions(sorting.binary(items), 16)
    assert np.bincount(together).min() > 850
    for place in (0, 77, 15_999):
        assert sorting.partitions(sorting.binary([items[place]]), 16)[0] == together[place]


@given(neighbours, st.booleans(), st.booleans())
def test_key_builder_sorts_decimals_among_other_numbers(some, descending, is_last):
    def built(number):
        builder = p2pmr.KeyBuilder().add(number, descending=descending)
        return (builder if is_last else builder.add(None, descending=True)).build()

    assert sorted(some, key=built) == sorted(some, reverse=descending)
    assert len(set(map(built, some))) == len(set(some))


def near(*edges):
    return st.one_of(st.integers(edge - 1100, edge) for edge in edges)


COLUMNS = [
    (pa.int64(), st.integers(-(2**63), 2**63 - 1) | near(2**63 - 1, 2**53 + 9, -(2**62), 1100 - 2**63)),
    (pa.uint64(), st.integers(0, 2**64 - 1) | near(2**64 - 1, 2**63 + 500)),
    (pa.int8(), st.integers(-128, 127)),
    (pa.bool_(), st.booleans()),
    (pa.float64(), st.floats(allow_nan=False)),
    (pa.string(), st.text("a\0é", max_size=3)),
    (pa.binary(), st.binary(max_size=3)),
    (pa.decimal32(9, 2), st.decimals(-999, 999, places=2)),
    (pa.date32(), st.dates()),
    (pa.date64(), st.dates()),
    (pa.timestamp("us"), st.datetimes()),
    (
        pa.timestamp("ns", "Europe/Oslo"),
        st.datetimes(datetime(1700, 1, 1), datetime(2200, 1, 1), timezones=zones),
    ),
    (pa.time64("us"), st.times()),
    (pa.duration("s"), st.integers(-(10**13), 10**13).map(lambda count: timedelta(seconds=count))),
]


@pytest.mark.parametrize(("kind", "items"), COLUMNS, ids=[str(kind) for kind, _ in COLUMNS])
@settings(max_examples=25)
@given(data=st.data())
def test_a_column_has_the_bytes_of_its_keys(kind, items, data):
    some = data.draw(st.lists(st.none() | items, min_size=1))
    column = pa.array([None, *some], kind)[1:]
    assert column_keys.encode(column).to_pylist() == list(map(keys.encode, some))
    assert list(map(keys.encode, arrow_types.to_python(column))) == list(map(keys.encode, some))
    twice = arrow_types.tuples([column, column])
    assert column_keys.encode(twice).to_pylist() == [keys.encode((item, item)) for item in some]
