import collections
import contextlib
import copy
import enum
import json
import math
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from p2pmr import BadInput, values

TEXT = st.text(max_size=8) | st.binary(max_size=8).map(lambda data: data.decode(errors="surrogateescape"))
SCALARS = (
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | TEXT | st.binary(max_size=8)
)
ZONES = st.sampled_from([None, UTC, ZoneInfo("Europe/Oslo")])
SCALARS |= (
    st.decimals(allow_nan=False) | st.dates() | st.datetimes(timezones=ZONES) | st.times() | st.timedeltas()
)
KEYS = (
    SCALARS
    | st.tuples(SCALARS, SCALARS)
    | st.sampled_from(["$bytes", "$map", "$float", "$int", "$array", "$date", "$set", "$time"])
)
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner), max_leaves=12)


def wire(value):
    return values.decode(values.encode(value))


def nested(levels):
    value = "core"
    for level in range(levels):
        value = [value] if level % 2 else {"in": value}
    return value


@given(VALUES)
def test_a_value_survives_the_wire_and_json_with_its_types(value):
    assert repr(wire(value)) == repr(value)
    text = values.to_json(value)
    assert repr(values.from_json(text)) == repr(value)
    assert text.isascii()
    json.loads(text, parse_constant=pytest.fail)


@given(st.lists(SCALARS | st.sampled_from([1 << 63, 1 << 64, -(1 << 63) - 1, "x" * 40, b"x" * 300])))
def test_a_flat_value_has_the_same_bytes_inside_another_and_a_copy_is_what_the_wire_gives(items):
    pairs = dict(zip(items, reversed(items), strict=True))
    for value in (*items, items, set(items), pairs, collections.Counter(pairs)):
        assert values.encode([[value]], sort_sets=True)[2:] == values.encode(value, sort_sets=True)
        assert (type(copied := values.copied(value)), copied) == (type(value), wire(value))


def test_near_values_become_plain():
    plain = wire([(1, 2), np.int32(3), np.float32(0.5), np.float64(2), np.bool_(True), bytearray(b"x")])
    assert repr(plain) == "[[1, 2], 3, 0.5, 2.0, True, b'x']"


def test_other_subclasses_arrive_plain():
    def child(base, *arguments):
        return type("Child", (base,), {})(*arguments)

    ordered = collections.OrderedDict(a=1, b=2)
    ordered.move_to_end("a")
    given = [
        child(collections.Counter, "a"),
        ordered,
        collections.defaultdict(list, a=[]),
        collections.namedtuple("Pair", "a b")(1, 2),
        enum.IntEnum("Level", "low").low,
        enum.Enum("Colour", {"red": "r"}, type=str).red,
        child(int, 1 << 70),
        child(set, [1]),
        child(Decimal, "1.50"),
        child(date, 2020, 1, 2),
    ]
    plain = [{"a": 1}, {"b": 2, "a": 1}, {"a": []}, [1, 2], 1, "r", 1 << 70, {1}, Decimal("1.50")]
    assert repr(wire(given)) == repr([*plain, date(2020, 1, 2)])


@pytest.mark.parametrize("text", ["a", "\udcff"])
def test_counters_and_sets_keep_their_type_at_any_depth(text):
    counts = collections.Counter({text: 2, (1, ("b",)): -1, frozenset([3]): 0})
    value = {"in": [counts, {(text, 1)}, frozenset([frozenset([2])]), collections.Counter(a=counts)]}
    assert repr(wire(value)) == repr(value)
    assert repr(values.decode(values.encoder()(value))) == repr(value)
    assert values.from_json(values.to_json(value)) == value


def test_sets_are_written_in_one_order():
    mixed = {"b", None, 10, 9, ("a", 1), frozenset("yx")}
    assert values.to_json(mixed) == '{"$set": ["b", 10, 9, ["a", 1], null, {"$set": ["x", "y"]}]}'
    first, second = set(range(0, 17, 8)), set(range(16, -1, -8))
    assert list(first) != list(second)
    assert values.encode([first], sort_sets=True) == values.encode([second], sort_sets=True)


@pytest.mark.parametrize(
    ("value", "form", "shown"),
    [
        (Decimal("9.50"), {"$decimal": "9.50"}, "9.50"),
        (date(2026, 3, 1), {"$date": "2026-03-01"}, "2026-03-01"),
        (datetime(2026, 3, 1, 9), {"$datetime": "2026-03-01T09:00:00"}, "2026-03-01 09:00:00"),
        (
            datetime(2026, 10, 25, 2, 30, tzinfo=ZoneInfo("Europe/Oslo"), fold=1),
            {"$datetime": "2026-10-25T02:30:00+01:00[Europe/Oslo][fold=1]"},
            "2026-10-25 02:30:00+01:00",
        ),
        (
            np.datetime64(-1, "ns"),
            {"$datetime": "1969-12-31T23:59:59.999999999"},
            "1969-12-31 23:59:59.999999999",
        ),
        (np.datetime64("2026-03-01"), {"$date": "2026-03-01"}, "2026-03-01"),
        (np.datetime64("NaT"), None, "null"),
        (time(9, 30), {"$time": "09:30:00"}, "09:30:00"),
        (timedelta(seconds=-90.5), {"$timedelta": "-PT90.5S"}, "-PT90.5S"),
        (np.timedelta64(-1001, "ns"), {"$timedelta": "-PT0.000001001S"}, "-PT0.000001001S"),
        ({2, 1}, {"$set": [1, 2]}, "[1, 2]"),
        (collections.Counter(a=Decimal(2)), {"a": {"$decimal": "2"}}, '{"a": "2"}'),
        ({"$date": "2026-03-01T00:00:00Z"},) * 2 + ('{"$date": "2026-03-01T00:00:00Z"}',),
        ({"$set": {"a": 1}},) * 2 + ('{"$set": {"a": 1}}',),
    ],
)
def test_how_each_type_is_written(value, form, shown):
    assert json.loads(values.to_json(value)) == form
    assert values.from_json(json.dumps(form)) == wire(value)
    assert values.cell(wire(value)) == shown


def test_a_zone_that_this_host_lacks_or_has_otherwise_keeps_the_instant():
    for zone in ("Mars/Olympus", "Europe/Oslo", "Europe"):
        found = values.from_json(f'{{"$datetime": "2026-01-01T12:00:00+05:00[{zone}]"}}')
        assert found.isoformat() == "2026-01-01T12:00:00+05:00"


def test_nanoseconds_count_in_comparisons_and_sums():
    def at(count):
        return wire(np.datetime64(count, "ns"))

    assert type(at(1000)) is datetime
    assert sorted({at(n) for n in (1001, 999, 1000, 1, 0, 1)}) == [at(n) for n in (0, 1, 999, 1000, 1001)]
    assert at(0) != at(1) > at(0)
    assert (at(2001) - at(999)).total_seconds() == 1002e-9
    assert at(1000) - at(1) == -(at(1) - at(1000)) == wire(np.timedelta64(999, "ns"))
    assert at(999) + (at(2) - at(0)) * 3 / 2 == at(1002)
    assert at(1).replace(microsecond=0) == at(0)
    assert at(1).replace(tzinfo=UTC).astimezone(ZoneInfo("Asia/Tokyo")).nanosecond == 1
    assert copy.deepcopy(at(1)) == at(1)


@pytest.mark.parametrize("dtype", ["u1", ">i4", "f4", "c16", "?"])
def test_arrays_keep_dtype_and_shape_and_can_be_written_to(dtype):
    array = np.arange(12).astype(dtype).reshape(3, 4).T
    for found in (wire(array), values.from_json(values.to_json(array))):
        assert found.dtype == array.dtype
        assert np.array_equal(found, array)
        found[0, 0] = 1


def test_the_documented_json_forms():
    assert values.to_json([b"hi", math.nan, -math.inf, {1: 2}, {"$bytes": 0}]) == (
        '[{"$bytes": "aGk="}, {"$float": "nan"}, {"$float": "-inf"}, '
        '{"$map": [[1, 2]]}, {"$map": [["$bytes", 0]]}]'
    )
    assert values.from_json(values.to_json([10**5000, 3])) == [10**5000, 3]


@pytest.mark.parametrize(
    "thing",
    [{1j}, range(2), object(), 1j, np.array(["a"]), np.ma.array([1]), {range(1): 1}],
)
def test_anything_else_is_a_clear_error(thing):
    with pytest.raises(BadInput, match="is not a value"):
        values.encode([thing])


def test_limits():
    assert values.from_json(values.to_json(wire(nested(100)))) == nested(100)
    loop = []
    loop += [loop, loop]
    counts = collections.Counter()
    counts["self"] = counts
    for deep in (nested(101), nested(5000), loop, counts):
        with pytest.raises(BadInput, match="at most 100 levels"):
            values.encode(deep)
    with pytest.raises(BadInput, match="at most 100 levels"):
        values.encode(values.from_json("[" * 100_000 + "]" * 100_000))
    with pytest.raises(BadInput, match="limit of 1 MiB"):
        values.encode(bytes(2 << 20), limit=1 << 20)


@pytest.mark.slow
@settings(max_examples=400)
@given(st.binary(max_size=30), VALUES | st.just(np.eye(2)), st.integers(0, 60))
def test_any_bytes_give_a_value_or_a_clean_error(noise, value, place):
    good = values.encode(value)
    for data in (noise, good[:place], good[:place] + noise[:1] + good[place + 1 :]):
        with contextlib.suppress(BadInput):
            assert values.to_json(values.decode(data))


@pytest.mark.parametrize(
    "text",
    [
        '{"$bytes": 3}',
        '{"$map": [[{}, 1]]}',
        '{"$array": ["|O", [1], ""]}',
        "{",
        "",
        f'{{"$float": {"9" * 400}}}',
    ],
)
def test_bad_json_is_a_clean_error(text):
    with pytest.raises(BadInput, match="not valid JSON"):
        values.from_json(text)


def test_text_cannot_drive_a_terminal():
    assert values.cell("a\x1b[2J\r\n\x9b\u202e\udcffé") == r"a\x1b[2J\r\n\x9b\u202e\xffé"
