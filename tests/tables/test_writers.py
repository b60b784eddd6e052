import csv
import io
import json
from decimal import Decimal

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from p2pmr.cli.table_output import write_table
from p2pmr.errors import BadInput
from p2pmr.tables import strays
from p2pmr.tables.writers import cells, chart, formats


def query(sql):
    with duckdb.connect(config={"arrow_lossless_conversion": True}) as connection:
        connection.execute("SET TimeZone = 'Europe/Oslo'")
        return connection.sql(sql).to_arrow_table()


def written(kind, table):
    formats.WRITERS[kind](table, file := io.BytesIO())
    return file.getvalue()


def test_json_keeps_every_digit_and_zone():
    table = query(r"""SELECT 170141183460469231731687303715884105727::HUGEINT AS huge, 0.1::FLOAT AS f,
        0.00000012345678901234567890123::DECIMAL(38, 30) AS d, 'nan'::DOUBLE AS nan, '\xFF'::BLOB AS b,
        INTERVAL '1 month 2 days 3 seconds' AS i, MAP {1: [true]} AS m, MAP {'a': NULL} AS o,
        '2026-07-01 10:00:00Z'::TIMESTAMPTZ AS t, '10:00:00+02'::TIMETZ AS z, ['infinity'::DATE] AS l,
        '2026-01-01 00:00:00.000000001'::TIMESTAMP_NS AS ns, union_value(n := 2) AS u, 1 AS a, 2 AS a""")
    assert json.loads(written("jsonl", table), parse_float=Decimal) == {
        "huge": 2**127 - 1,
        "f": Decimal("0.1"),
        "d": Decimal("0.00000012345678901234567890123"),
        "nan": {"$float": "nan"},
        "b": {"$bytes": "/w=="},
        "i": "1 month 2 days 00:00:03",
        "m": [[1, [True]]],
        "o": {"a": None},
        "t": "2026-07-01T12:00:00+02:00",
        "z": "10:00:00+02",
        "l": ["infinity"],
        "ns": "2026-01-01T00:00:00.000000001",
        "u": {"n": 2},
        "a": 1,
        "a_1": 2,
    }


def test_every_type_of_duckdb_is_written_in_every_format():
    table = query("FROM test_all_types()")
    texts = [cells.texts(*pair) for pair in zip(table.columns, table.schema, strict=True)]
    assert all(column[0] != column[1] or column[0] == "{}" for column in texts)
    assert all(column[2] is None for column in texts)
    *filled, nulls = map(json.loads, written("jsonl", table).splitlines())
    assert all(None not in row.values() for row in filled) and set(nulls.values()) == {None}
    assert written("csv", table).endswith(b"\n" + b"," * (len(texts) - 1) + b"\n")
    back = pq.read_table(io.BytesIO(written("parquet", table)))
    for field, expected in zip(back.schema, texts, strict=True):
        assert cells.texts(back[field.name], field) == expected, field.name


def test_a_spreadsheet_runs_no_cell_or_header():
    risky = ["=1+1", "+cmd|x", "-2+3", "@SUM(A1)", "\t=1", "\r=1", "  =1", "\uff1d1"]
    plain = ["-5", "+1.5e3", "-", "a;=1", 'a,"b"\n', ""]
    table = pa.table({"=h": risky + plain, "n": [-1.5] * 14})
    rows = list(csv.reader(io.StringIO(written("csv", table).decode(), newline="")))
    assert rows == [["'=h", "n"], *([cell, "-1.5"] for cell in [*(f"'{cell}" for cell in risky), *plain])]
    assert written("csv", pa.table({"a": ["", None, "a;=1"], "b": [1, 2, 3]})) == b'a,b\n"",1\n,2\n"a;=1",3\n'


def test_the_terminal_table_aligns_numbers_and_tells_null_from_empty(capsys):
    write_table(pa.table({"text": ["\x1b[2J\n", "", None, "NULL"], "n": [1.5, 10.25, None, 100]}))
    assert capsys.readouterr().out.splitlines() == [
        "text             n",
        "\\x1b[2J\\n     1.5",
        "             10.25",
        "NULL       NULL",
        '"NULL"      100.0',
    ]


def test_a_failed_write_leaves_the_old_file(tmp_path):
    write_table(pa.table({"a": ["x"]}), "csv", path := tmp_path / "out")
    with pytest.raises(BadInput, match="needs a label or a time, and a number"):
        write_table(pa.table({"a": ["y"]}), "chart", path)
    assert path.read_text() == "a\nx\n"
    with pytest.raises(BadInput, match="cannot write"):
        write_table(pa.table({"a": ["y"]}), "csv", tmp_path / "no" / "out")


def test_bars_are_in_proportion():
    table = pa.table({"status": [200, 404, 500, 503], "n": [30, 15, 0, None]})
    assert chart.draw(table, 41).splitlines() == [
        "n",
        "200    30  " + "█" * 30,
        "404    15  " + "█" * 15,
        "500     0",
        "503  NULL",
    ]


def test_each_group_is_a_series_with_its_gaps():
    table = query("""SELECT make_date(2026, m, 1) AS month, g AS status, m - 1 AS n
        FROM range(1, 10) a(m), range(500, 516) b(g) WHERE m NOT IN (4, 5) AND m < 9 ORDER BY ALL""")
    lines = chart.draw(table, 40).splitlines()
    assert lines[1] == "500  ▁▁▁▂▂▂▃▃▃······▆▆▆▇▇▇███  0 to 7"
    assert len(lines) == 18
    assert lines[-1].startswith("2026-01-01 to 2026-08-01")


def test_repeated_times_cannot_be_drawn():
    with pytest.raises(BadInput, match="GROUP BY day"):
        chart.draw(query("SELECT DATE '2026-01-01' AS day, range AS n FROM range(2)"))


def test_stray_bytes_come_back(capsys):
    table = pa.table({"a": [strays.escape(b"caf\xe9").decode()]})
    assert written("csv", table) == b"a\ncaf\xe9\n"
    assert json.loads(written("jsonl", table))["a"].encode(errors="surrogateescape") == b"caf\xe9"
    write_table(table)
    assert capsys.readouterr().out == "a\ncaf\\xe9\n"
