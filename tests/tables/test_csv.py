import csv
import io
import random
from datetime import UTC, date, datetime
from functools import partial
from itertools import pairwise

import pytest
from table_files import table_of

from p2pmr.errors import BadInput
from p2pmr.files.access import Access
from p2pmr.files.reader import Reader
from p2pmr.files.splits import Split
from p2pmr.tables.account import Account
from p2pmr.tables.csv import format as csv_format
from p2pmr.tables.reading import Batch, batches, runs
from p2pmr.tables.registry import format_of
from p2pmr.tables.source import Source


@pytest.fixture
def rows(tmp_path):
    def read(*contents, bad=0, **options):
        table, malformed = table_of(tmp_path, "csv", *contents, **options)
        assert malformed == bad
        return table.to_pylist()

    return read


@pytest.mark.parametrize(
    "text",
    [
        "a;b\n1;x, y\n",
        'a, b\n1, "x, y"\n',
        'a,b,,\n1,"x, y",,\n,,,\n',
        'a,b\n1,"x, y",,""\n',
        '"a\n",b\n1,"x, y"\n',
        "\n\t\na\tb\n1\tx, y\n\ufeffa\tb\n",
        "sep=|\na|b\n1|x, y\n",
        'Sales\na,b\n1,"x, y"\n',
        'Sales,\n,\na,b\n1,"x, y"\n',
        "Sales, March\nBy Ann\n\na;b\n1;x, y\n",
        '# made on March 1, at noon\na,b\n1,"x, y"\n',
    ],
)
def test_csv_as_people_save_it(rows, text):
    assert rows(text) == [{"a": 1, "b": "x, y"}]


@pytest.mark.parametrize(
    ("text", "options", "row"),
    [
        ("item;price, EUR;count\ntea;1,5;3\n", {}, {"item": "tea", "price, EUR": 1.5, "count": 3}),
        ("item,red;green;blue\ntea,7\n", {}, {"item": "tea", "red;green;blue": 7}),
        ("item,tags;\ntea,a;b\n", {}, {"item": "tea", "tags;": "a;b"}),
        ("word\nword\n", {}, {"word": "word"}),
        ("tags\na;b\n", {"named": ("TAGS",)}, {"tags": "a;b"}),
        ('a§b\n"1§\x1f"§2\n', {"delimiter": "§"}, {"a": "1§\x1f", "b": 2}),
        ("1,x\n", {"header": False}, {"column0": 1, "column1": "x"}),
        (",a,A\n1,2,\n", {}, {"column0": 1, "a": 2, "A_1": None}),
        ("Report\nname,city,team\nann,Oslo,red\n", {}, {"name": "ann", "city": "Oslo", "team": "red"}),
    ],
)
def test_the_header_and_the_delimiter_are_found(rows, text, options, row):
    assert rows(text, **options) == [row]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("1,5;2\n", {"header": False}, "give --delimiter"),
        ("Gr\udcf6\udcdfe,b\n", {"named": ("Größe",)}, "give --encoding"),
        ('"a,b\n1,2\n', {}, "leaves a quote open"),
        ("tags\na;b\nc;d\n", {}, "for a single column"),
        ("a,b\nr1,x,y\nr2,x,y\n", {}, "more fields than the first"),
        ("ann,1\nbob,2\n", {}, "header := true or false"),
        ("a;n\nx;1.250\n", {}, r"'1\.250' has two readings.*--decimal"),
        ("a,day\nx,01/03/2026\n", {}, "'01/03/2026'.*--date-order"),
    ],
)
def test_what_cannot_be_read_names_its_cause(rows, text, options, message):
    with pytest.raises(ValueError, match=message):
        rows(text, **options)


def test_each_file_has_its_own_way_with_numbers_and_dates(rows):
    files = ['N,day\n"2,500.75",03/01/2026\n1,03/25/2026\n', 'n,day\n"1204,50",01/03/2026\n1,25/03/2026\n']
    assert rows(*files, "day;n\n1 Mar 2026;0,5\n")[::2] == [
        {"N": n, "day": date(2026, 3, 1)} for n in (2500.75, 1204.5, 0.5)
    ]
    assert [row["day"] for row in rows("n,day\n1,25/03/2026\n", "n,day\n1,03/25/2026\n")] == [
        date(2026, 3, 25)
    ] * 2
    stamp = datetime(2026, 3, 1, 11, tzinfo=UTC)
    assert rows("at,a\n2026-03-01 12:00,x\n", zone="Europe/Oslo") == [{"at": stamp, "a": "x"}]


def test_a_file_with_no_rows_has_its_columns(tmp_path):
    table, malformed = table_of(tmp_path, "csv", "a,b\n")
    assert (table.column_names, len(table), malformed) == (["a", "b"], 0, 0)


def test_a_file_that_is_not_utf8_gets_a_note(tmp_path):
    (tmp_path / "t.csv").write_bytes("city,n\nZürich,1\n".encode("cp1252"))
    for encoding, notes in [("utf-8", 1), ("cp1252", 0)]:
        reader = Reader(Access(anywhere=True))
        format = format_of(Source(format="csv", paths=(str(tmp_path),), encoding=encoding))
        assert sum(map(len, batches(reader, format, ["city"], Account()))) == 1
        assert sum("--encoding" in note for note in reader.notes) == notes


def test_a_late_cell_settles_or_widens_its_column(rows):
    found = rows("n;day;id\n" + "1.250;01/03/2026;1\n" * 70_000 + "0,5;13/03/2026;007\n")
    assert found[0] == {"n": 1250.0, "day": date(2026, 3, 1), "id": "1"}
    assert found[-1] == {"n": 0.5, "day": date(2026, 3, 13), "id": "007"}


@pytest.mark.parametrize("before", [0, 150_000])
def test_a_tsv_file_that_quotes_nothing_keeps_its_quotes(rows, before):
    titles = ['"Heroes', "plain", 'single 12"', '"Low"', "last"]
    found = rows("id\ttitle\tn\n" + "0\tfill\t0\n" * before + "".join(f"1\t{t}\t2\n" for t in titles))
    assert [row["title"] for row in found[before:]] == titles


def test_a_tsv_file_that_quotes_cells_loses_no_row_to_a_stray_quote(rows):
    quoted = 'id\ttitle\tn\n1\t"a\tb\n""c"""\t2\n'
    assert rows(quoted) == [{"id": 1, "title": 'a\tb\n"c"', "n": 2}]
    with pytest.raises(BadInput, match="Heroes"):
        rows(quoted + '2\t"Heroes\t3\n3\t12"\t4\n')


def read_in_parts(path, cuts):
    reader = Reader(Access(anywhere=True))
    format = format_of(Source(format="csv", header=True, delimiter=",", named=("a", "b")))
    [(file, _, _)] = reader.splits(str(path), cut=False)
    good, bad = [], 0
    for start, end in pairwise([0, *cuts, file.size]):
        for run in runs(format, reader.read, Split(file, start, end)):
            batch = Batch(format, [run], ["b"])
            good += zip(batch.column("a").to_pylist(), batch.column("b").to_pylist(), strict=True)
            bad += len(batch.rows.bad)
    return good, bad


def as_python_reads(text):
    reader, good, bad = csv.reader(io.StringIO(text), strict=True), [], 0
    while True:
        line = reader.line_num
        try:
            cells = next(reader)
        except StopIteration:
            return good, bad
        except csv.Error:
            bad += reader.line_num - line
            continue
        if "".join(cells).strip() and [cell.strip(' "\ufeff') for cell in cells[:2]] != ["a", "b"]:
            is_good = len(cells) > 1 and not "".join(cells[2:]).strip()
            good += [(cells[0] or None, cells[1] or None)] if is_good else []
            bad += not is_good


CELLS = [
    "x",
    "y",
    "",
    " ",
    '"x,y"',
    '"',
    '""',
    '"q""q"',
    'x"y',
    '"x"y',
    '"1\n2"',
    "\ufeffx",
    '"\n,\n"',
    '",x"',
]


@pytest.mark.slow
def test_rows_are_those_of_pythons_parser_however_the_file_is_cut(tmp_path, monkeypatch):
    monkeypatch.setattr(csv_format, "_LOOKS_BACK", (8, 16, 1 << 20))
    rng, path = random.Random(1), tmp_path / "t.csv"
    for _ in range(300):
        cells = partial(rng.choices, rng.sample(CELLS, 5))
        body = "".join(",".join(cells(k=rng.choice([1, 2, 2, 2, 3]))) + "\n" for _ in range(12))
        path.write_bytes(("\na,b\n" + body).replace("\n", rng.choice(["\n", "\r\n"])).encode())
        cuts = sorted(rng.sample(range(1, path.stat().st_size), rng.randrange(4)))
        assert read_in_parts(path, cuts) == as_python_reads(body), (body, cuts)


def test_a_cut_deep_in_a_cell_is_read_right_or_refused(tmp_path):
    path = tmp_path / "t.csv"
    path.write_text('a,b\n1,"' + "some words\n" * 200_000 + '"\n2,y\n')
    assert [(a, len(b)) for a, b in read_in_parts(path, [2_000_000])[0]] == [("1", 2_200_000), ("2", 1)]
    path.write_text('a,b\n1,"' + "some,words\n" * 200_000 + '"\n2,y\n')
    with pytest.raises(BadInput, match="so that it is read whole"):
        read_in_parts(path, [2_000_000])
