import collections
import contextlib
import datetime
import json
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from p2pmr import BadInput, values

TEXT = st.text(max_size=8) | st.binary(max_size=8).map(lambda data: data.decode(errors="surrogateescape"))
SCALARS = (
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | TEXT | st.binary(max_size=8)
)
KEYS = SCALARS | st.tuples(SCALARS, SCALARS) | st.sampled_from(["$bytes", "$map", "$float", "$int", "$array"])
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


def test_near_values_become_plain():
    plain = wire(
        [(1, 2), np.int32(3), np.float32(0.5), np.bool_(True), collections.Counter("a"), bytearray(b"x")]
    )
    assert repr(plain) == "[[1, 2], 3, 0.5, True, {'a': 1}, b'x']"


@pytest.mark.parametrize("dtype", ["u1", ">i4", "f4", "c16", "?"])
def test_arrays_keep_dtype_and_shape_and_can_be_written_to(dtype):
    array = np.arange(12).astype(dtype).reshape(3, 4).T
    for copy in (wire(array), values.from_json(values.to_json(array))):
        assert copy.dtype == array.dtype
        assert np.array_equal(copy, array)
        copy[0, 0] = 1


def test_the_documented_json_forms():
    assert values.to_json([b"hi", math.nan, -math.inf, {1: 2}, {"$bytes": 0}]) == (
        '[{"$bytes": "aGk="}, {"$float": "nan"}, {"$float": "-inf"}, '
        '{"$map": [[1, 2]]}, {"$map": [["$bytes", 0]]}]'
    )
    assert values.from_json(values.to_json([10**5000, 3])) == [10**5000, 3]


@pytest.mark.parametrize(
    "thing",
    [{1}, datetime.date(2020, 1, 1), object(), 1j, np.array(["a"]), np.ma.array([1]), {frozenset(): 1}],
)
def test_anything_else_is_a_clear_error(thing):
    with pytest.raises(BadInput, match="is not a value"):
        values.encode([thing])


def test_limits():
    assert values.from_json(values.to_json(wire(nested(100)))) == nested(100)
    loop = []
    loop.append(loop)
    for deep in (nested(101), nested(5000), loop):
        with pytest.raises(BadInput, match="at most 100 levels"):
            values.encode(deep)
    with pytest.raises(BadInput, match="at most 100 levels"):
        values.encode(values.from_json("[" * 100_000 + "]" * 100_000))
    with pytest.raises(BadInput, match="limit of 1 MiB"):
        values.encode(bytes(2 << 20), limit=1 << 20)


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
