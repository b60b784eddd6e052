"""System tables and Parquet through SQL, on two real peers of one host."""

import os

import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import p2pmr


@pytest.fixture(scope="module")
def client():
    with p2pmr.LocalPool(2) as pool, p2pmr.Client(pool.peers[0].address) as client:
        yield client


def rows(result):
    return [tuple(row.values()) for row in result.value.to_pylist()]


def test_each_peer_gives_its_rows_and_a_sum_is_not_doubled_in_silence(client):
    result = client.sql("SELECT peer, duplicate FROM processes WHERE pid = ? ORDER BY 1", [os.getpid()])
    assert (rows(result), result.notes) == ([("p0", False), ("p1", True)], {})
    ((once,),) = rows(client.sql("SELECT sum(memory) FROM peers WHERE NOT duplicate"))
    assert 0 < once <= psutil.virtual_memory().total
    assert rows(client.sql("SELECT sum(memory) FROM peers")) == [(once,)]
    assert rows(client.sql("SELECT name FROM peers WHERE memory > 0 ORDER BY 1")) == [("p0",), ("p1",)]
    ((note, names),) = client.sql("SELECT version, sum(memory) FROM peers GROUP BY 1").notes.items()
    assert "also those of p0" in note
    assert list(names) == ["p1"]


def test_what_several_peers_see_counts_once_unless_the_query_tells_them_apart(client):
    for query in (
        "SELECT count(*), sum(size) FROM disks",
        "SELECT mount, count(*) FROM disks GROUP BY 1 ORDER BY 1",
    ):
        result = client.sql(query)
        assert (rows(result), result.notes) == (rows(client.sql(query, on="p1")), {})
    own = f"FROM processes WHERE pid = {os.getpid()}"
    assert rows(client.sql(f"WITH own AS ({own}) SELECT count(*) FROM own")) == [(1,)]
    assert rows(client.sql(f"SELECT count(*) {own} AND peer = 'p1'")) == [(1,)]
    assert rows(client.sql(f"SELECT peer {own} ORDER BY 1")) == [("p0",), ("p1",)]
    result = client.sql("SELECT count(*) FROM peers")
    assert (rows(result), result.notes) == ([(2,)], {})


def test_versions_compare_on_the_peers_and_at_the_entry_peer(client):
    result = client.sql("""
        WITH own AS (SELECT name FROM peers WHERE version_key(version, 'rpm') > version_key('0~1', 'rpm'))
        SELECT v FROM own, (VALUES ('1.10'), ('1.9'), ('1.9~rc1')) t(v)
        WHERE name = 'p0' ORDER BY version_key(v)
        """)
    assert rows(result) == [("1.9~rc1",), ("1.9",), ("1.10",)]


def test_two_peers_group_one_parquet_file_with_its_folder_column(client, tmp_path):
    (folder := tmp_path / "year=2026").mkdir()
    table = pa.table({"k": ["a", "b", None, "a"] * 25_000, "n": range(100_000)})
    pq.write_table(table, folder / "part", row_group_size=10_000)
    query = f"""SELECT year, k, count(*), count(DISTINCT peer) FROM read_parquet('{tmp_path}')
        GROUP BY ALL ORDER BY k"""
    assert rows(client.sql(query)) == [
        (2026, "a", 50_000, 2),
        (2026, "b", 25_000, 2),
        (2026, None, 25_000, 2),
    ]
