import os
import struct
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from p2pmr.errors import BadInput
from p2pmr.files.access import Access
from p2pmr.files.reader import Reader
from p2pmr.files.splits import share_out
from p2pmr.tables import hive, strays
from p2pmr.tables.account import Account
from p2pmr.tables.parquet import format
from p2pmr.tables.parquet.file import WORST_BATCH_BYTES
from p2pmr.tables.scan import describe, scan
from p2pmr.tables.source import Source, TooNarrow

SOURCE = Source(format="parquet", paths=("t",))


@pytest.fixture(autouse=True)
def served(tmp_path, monkeypatch):
    (tmp_path / "above=1").mkdir()
    monkeypatch.chdir(tmp_path / "above=1")


def reader_here(kind=Reader):
    return kind(Access(roots=(os.getcwdb(),)))


def write(path, columns, notes=None, **options):
    Path("t", path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns).replace_schema_metadata(notes), Path("t", path), **options)


def read(reader=None, schema=None, source=SOURCE):
    reader = reader or reader_here()
    schema = schema or describe(reader, source)
    table = pa.Table.from_batches(scan(reader, source, schema, account := Account()), schema)
    table.validate(full=True)
    assert account.report()["used"] == len(table)
    return table


def test_files_with_differing_schemas_make_one_table():
    first = {"n": pa.array([1], pa.int8()), "d": [Decimal("1.5")], "s": [[{"a": 1}]], "mixed": [[1]]}
    write("a", first | {"k": pa.array(["x"]).dictionary_encode()})
    write("b", {"N": [2**40], "d": [7], "s": [[{"b": "y", "A": 2.5}, None]], "mixed": [True], "new": [0]})
    assert read().to_pydict() == {
        "N": [1, 2**40],
        "d": [Decimal("1.5"), 7],
        "s": [[{"A": 1, "b": None}], [{"A": 2.5, "b": "y"}, None]],
        "mixed": ["[1]", "true"],
        "k": ["x", None],
        "new": [None, 0],
    }
    assert read(schema=pa.schema({"n": pa.string()}))["n"].to_pylist() == ["1", str(2**40)]


@pytest.mark.parametrize(("seen", "unseen"), [(1, 1.5), (1, True), (1, "1"), ({"a": 1}, {"a": 1, "b": 2})])
def test_a_file_that_the_sample_missed_is_never_cut_to_fit(seen, unseen, monkeypatch):
    monkeypatch.setattr(format, "SAMPLE_FILES", 1)
    write("a", {"x": [seen]})
    write("b", {"x": [unseen]})
    with pytest.raises(TooNarrow, match="t/b, column x"):
        read()
    assert len(read(schema=describe(reader_here(), SOURCE, whole=True))) == 2


@pytest.mark.parametrize("count", [2, 3, 50])
def test_readers_of_one_file_share_its_row_groups_out(count):
    write("a", {"n": range(1000), "pad": [os.urandom(40) for _ in range(1000)]}, row_group_size=100)
    shares = []
    for place in range(count):

        class Part(Reader):
            def splits(self, *arguments, cut, place=place):
                files = [split.file for split in super().splits(*arguments, cut=cut)]
                return share_out(files, count, cut=cut)[place]

        shares.append(read(reader_here(Part), pa.schema({"n": pa.int64()}))["n"].to_pylist())
    assert sorted(n for share in shares for n in share) == list(range(1000))
    assert max(map(len, shares)) < 1000


def test_damaged_files_are_named_and_the_others_are_read():
    write("good", {"n": [1], "other": [2]})
    write("flipped", {"n": [77], "other": [88]}, write_page_checksum=True, compression="none")
    Path("t/flipped").write_bytes(Path("t/flipped").read_bytes().replace(b"X\0\0\0", b"Y\0\0\0", 1))
    Path("t/cut").write_bytes(Path("t/good").read_bytes()[:-9])
    assert read(reader := reader_here())["n"].to_pylist() == [1]
    assert [each.split(":")[0].split("/")[-1] for each in reader.unreadable] == [
        "cut as Parquet",
        "flipped, row group 0",
    ]
    assert read(schema=pa.schema({"n": pa.int64()}))["n"].to_pylist() == [77, 1]  # `other` is not read


def test_a_table_of_only_damaged_files_names_one_and_no_missing_column():
    Path("t").write_bytes(b"PAR1")
    with pytest.raises(BadInput, match="t as Parquet"):
        describe(reader_here(), SOURCE)


def test_only_served_files_are_read():
    pq.write_table(pa.table({"n": [1]}), "../outside")
    os.symlink("../outside", "t")
    with pytest.raises(BadInput, match="outside this peer's --data-dir"):
        read()


@pytest.mark.parametrize("dictionaries", [False, True])
def test_text_is_valid_in_either_form(dictionaries):
    write("a", {"a.b": pa.array([b"\xff", b"\xfe", None] * 99).view(pa.string())})
    write("b", {"a.b": ["x"]}, use_dictionary=False)
    write("c", {"a": [{"b": "inner"}]})
    write("d", {"a.b": [7]})
    batches = scan(
        reader_here(), SOURCE, pa.schema({"a.b": pa.string()}), Account(), dictionaries=dictionaries
    )
    (column,) = pa.Table.from_batches(batches).columns
    assert pa.types.is_dictionary(column.type) == dictionaries
    texts = [text and strays.unescape(text) for text in column.to_pylist()]
    assert texts == ["\udcff", "\udcfe", None] * 99 + ["x", None, "7"]


@pytest.mark.parametrize("shape", ["dictionary", "nested", "delta"])
def test_repeated_cells_come_in_small_batches(shape):
    cells = pa.DictionaryArray.from_arrays([0] * 3000 + [1] * 3000, ["", "x" * 20_000])
    if shape == "delta":
        write(
            "a",
            {"c": cells[3000:].cast(pa.string())},
            use_dictionary=False,
            column_encoding="DELTA_BYTE_ARRAY",
        )
    else:
        offsets = [0] * 300 + list(range(6001))
        column = pa.ListArray.from_arrays(offsets, cells) if shape == "nested" else cells
        write("a", {"c": column}, store_schema=False)
    sizes = [each.nbytes for each in scan(reader_here(), SOURCE, describe(reader_here(), SOURCE), Account())]
    assert max(sizes) < 1.1 * WORST_BATCH_BYTES < 60_000_000 < sum(sizes)


def test_sparks_old_calendar():
    """The numbers are those that Spark 4.3 wrote in its LEGACY mode, and read back."""
    notes = {"org.apache.spark.legacyDateTime": "", "org.apache.spark.timeZone": "America/Los_Angeles"}
    days = pa.array([-719164, -171595, None, 0], pa.int32()).view(pa.date32())
    stamps = pa.array([-62135740800000000, -3786753599999999, None, 0], pa.timestamp("us", "UTC"))
    write("a", {"d": days, "in": pa.StructArray.from_arrays([stamps], ["t"])}, notes)
    assert read()["d"].to_pylist() == [date(1, 1, 1), date(1500, 3, 1), None, date(1970, 1, 1)]
    assert [row["t"] for row in read()["in"].to_pylist()] == [
        datetime(1, 1, 1, 7, 52, 58, tzinfo=UTC),
        datetime(1850, 1, 1, 19, 52, 58, 1, tzinfo=UTC),
        None,
        datetime(1970, 1, 1, tzinfo=UTC),
    ]


def test_an_int96_time_that_overflowed_in_spark():
    options = {"use_deprecated_int96_timestamps": True, "store_schema": False, "compression": "none"}
    write("a", {"t": pa.array([0, 1], pa.timestamp("us"))}, use_dictionary=False, **options)
    meant, day = 9_089_380_393_200_000_000, 86_400_000_000
    days, rest = divmod(2**64 - meant - 2_440_588 * day, day)
    data = Path("t/a").read_bytes()
    Path("t/a").write_bytes(
        data.replace(struct.pack("<qi", 0, 2_440_588), struct.pack("<qi", -rest * 1000, -days))
    )
    assert read()["t"].cast(pa.int64()).to_pylist() == [meant, 1]


def test_sparks_times_with_no_zone_and_its_intervals():
    fields = '{"fields": [{"name": "took", "type": "interval day to second"}]}'
    notes = {"org.apache.spark.legacyINT96": "", "org.apache.spark.legacyDateTime": ""}
    write(
        "a",
        {"took": [10**6], "at": [datetime.min]},
        notes | {"org.apache.spark.sql.parquet.row.metadata": fields},
    )
    assert read().to_pylist() == [{"took": timedelta(seconds=1), "at": datetime.min}]


@pytest.mark.parametrize(("kind", "text"), [("csv", "n,own\n1,x\n"), ("json", '{"n": 1, "own": "x"}\n')])
def test_folder_columns_of_small_text_files(kind, text):
    for folder in ("t/Country=no/own=1/year=2026", "t/Country=007/own=2"):
        os.makedirs(folder)
        Path(folder, "a").write_text(text)
    assert read(source=Source(format=kind, paths=("t",))).to_pylist() == [
        {"n": 1, "own": "x", "Country": "007", "year": None},
        {"n": 1, "own": "x", "Country": "no", "year": 2026},
    ]


def test_folder_columns_are_present_and_typed():
    write("country=no/code=007/year=2026/day=2026-01-02/n=9/a", {"n": [1]})
    write("country=a%2Fb%3D%C3%A9+/code=7/year=__HIVE_DEFAULT_PARTITION__/b=c", {"n": [2]})
    for junk in ("_SUCCESS", ".a.crc", "country=no/_metadata"):
        Path("t", junk).write_text("x")
    assert read(reader := reader_here()).to_pylist() == [
        {"n": 2, "country": "a/b=é+", "code": "7", "year": None, "day": None},
        {"n": 1, "country": "no", "code": "007", "year": 2026, "day": date(2026, 1, 2)},
    ]
    assert not reader.unreadable + reader.notes


@pytest.mark.parametrize(
    ("texts", "kind"),
    [
        ("1|-20|0", "int64"),
        ("1.5|2.0|3", "double"),
        ("1.1|1.10", "string"),
        ("01|12", "string"),
        ("1e5", "string"),
        ("12345678901234567890", "string"),
        ("true|false", "bool"),
        ("2026-02-30", "string"),
        ("2026-01-02 03:04:05|2026-01-02 03:04:05.0", "timestamp[us]"),
    ],
)
def test_a_folder_column_has_a_type_only_if_that_loses_nothing(texts, kind):
    assert hive.kinds({"k": text} for text in texts.split("|")) == {"k": kind}
