import random
from datetime import date
from decimal import Decimal
from functools import reduce

import pyarrow as pa
import pytest

from p2pmr.tables.columns import Column, TooNarrow
from p2pmr.tables.numbers import UnclearNumber
from p2pmr.tables.schemas import merge_schemas


def texts(*cells):
    return pa.array(cells, pa.string())


def read(*cells, **options):
    column = Column("n", "a.csv", **options)
    return column.cast(texts(*cells), column.field(texts(*cells)).type).to_pylist()


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1", "", None, " -20 ", "+3", "0"], [1, None, None, -20, 3, 0]),
        (["1", "1.6", "1e3", "-0.5"], [1.0, 1.6, 1000.0, -0.5]),
        (["0.30000000000000004", "0.10000000000000001"], [0.1 + 0.2, 0.1]),
        (["9007199254740993"], [2**53 + 1]),
        (["9007199254740993", "0.5"], [Decimal(2**53 + 1), Decimal("0.5")]),
        (["9223372036854775808", "-1"], [Decimal(2**63), Decimal(-1)]),
        (["0.123456789012345678901"], [Decimal("0.123456789012345678901")]),
        (["true", "FALSE"], [True, False]),
        (["2026-03-01", ""], [date(2026, 3, 1), None]),
        (["2,500.75", "1,250", "12,34,567"], [2500.75, 1250.0, 1234567.0]),
        (["1204,50", "1.250", "1\xa0000,5"], [1204.5, 1250.0, 1000.5]),
        (["\u22123", "(1,017.00)", "0.50-"], [-3.0, -1017.0, -0.5]),
        (["(1)", "2-"], ["(1)", "2-"]),
        (["1.250", "2.500"], [1.25, 2.5]),
        (["", None], [None, None]),
    ],
)
def test_a_column_with_one_reading_is_read(cells, values):
    found = read(*cells)
    assert found == values
    assert list(map(type, found)) == list(map(type, values))


@pytest.mark.parametrize(
    "cell", ["007", "-01", "no", "true", "0x1F", "+4930123456", "1e999", "9" * 39, "192.168.100.200", "NA"]
)
def test_what_a_number_would_change_stays_text(cell):
    assert read("1", cell) == ["1", cell]
    for kind in (pa.int64(), pa.float64()):
        with pytest.raises(TooNarrow, match=r"a\.csv, column n") as raised:
            Column("n", "a.csv").cast(texts(*["1"] * 100, cell, "2"), kind)
        assert repr(cell) in str(raised.value)


def test_a_cast_never_rounds():
    for cell, kind in [("1.6", pa.int64()), (str(2**53 + 1), pa.float64()), ("1.25", pa.decimal128(38, 1))]:
        with pytest.raises(TooNarrow):
            Column().cast(texts(*["1"] * 30_000, cell), kind)


def test_a_number_with_two_readings_is_settled_by_its_column_or_refused():
    with pytest.raises(UnclearNumber, match=r"column n: the number '1,250'.*--decimal"):
        read("1,250", "7")
    with pytest.raises(UnclearNumber, match=r"'1\.250'"):
        read("1.250", comma_is_usual=True)
    with pytest.raises(UnclearNumber, match="'2,5'"):
        read("1.5", "2,5")
    assert read("1,250", decimal="point") == [1250]
    assert read("1,250", decimal="comma") == [1.25]
    assert read("1.250", comma_is_usual=True, all_cells=lambda: [texts("7"), texts("0,5")]) == [1250]


def test_schemas_merge_alike_in_any_order_and_hold_every_cell():
    cells = ["", "1", "1.5", "1e3", str(2**53 + 1), str(2**64), "true", "x", "2026-03-01", "0." + "1" * 30]
    rng = random.Random(1)
    for _ in range(60):
        files = [
            {rng.choice([name, name.upper()]): texts(rng.choice(cells)) for name in rng.sample("abc", 2)}
            for _ in range(4)
        ]
        schemas = [pa.schema([Column(name).field(each) for name, each in file.items()]) for file in files]
        merged = reduce(merge_schemas, schemas)
        a, b, c, d = rng.sample(schemas, 4)
        assert merge_schemas(merge_schemas(a, b), merge_schemas(c, d)).equals(merged, check_metadata=True)
        kinds = {field.name.lower(): field.type for field in merged}
        for file in files:
            for name, each in file.items():
                Column().cast(each, kinds[name.lower()])
