"""Seeded queries on real peers, beside DuckDB on the rows of the peers that answered."""

import random
import threading

import psutil
import pyarrow.parquet as pq
import pytest
from msgspec import convert
from sql_cases import OWNERS, ZONE, assert_same, fill, make_query, oracle, spread, whole
from support import THOROUGH, Fleet, wait_until

import p2pmr
from p2pmr import testing
from p2pmr.builtin.sql import Sql
from p2pmr.builtin.sql.map_reduce import Part
from p2pmr.tables import ipc

pytestmark = pytest.mark.slow

PEERS, SEEDS = 5, 3


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    """A client, the peers in a tree of two levels, and for each seed the rows that lie on them."""
    folder, rows = (
        tmp_path_factory.mktemp("peers"),
        [spread(random.Random(seed), PEERS) for seed in range(SEEDS)],
    )
    for seed, peers in enumerate(rows):
        for peer, tables in peers.items():
            (folder / peer).mkdir(exist_ok=True)
            for name, table in tables.items():
                pq.write_table(table, folder / peer / f"{name}{seed}.parquet")
    with Fleet() as fleet:
        started = {}
        for name in rows[0]:
            join = ["--join", started["p0"].address] if started else []
            started[name] = fleet.start(name, "--insecure", "--fanout", 2, "--data-dir", folder / name, *join)
        with p2pmr.Client(started["p0"].address, insecure=True) as client:
            wait_until(lambda: client.run("count").value == PEERS)
            yield client, started, rows


def compare(pool, rng, **options):
    """Ask a random query, check it against DuckDB, and return the result."""
    client, _, rows = pool
    (query, ordered), seed = make_query(rng), rng.randrange(SEEDS)
    asked = fill(query, f"'a{seed}.parquet'", f"'b{seed}.parquet'")
    result = client.sql(asked, tables={"owners": OWNERS}, query_zone=ZONE, partial=True, **options)
    assert not result.failed, asked
    answered = {peer: tables for peer, tables in rows[seed].items() if peer not in result.missing}
    assert len(answered) == result.answered
    tables = {name: whole(answered, name) for name in "ab"} | {"owners": OWNERS}
    expected = oracle(fill(query, "a", "b"), tables)
    if "t.*" in query:  # it leaves out a Parquet table's peer, and the files' columns have no one order
        assert {*expected.column_names, "peer"} == {*result.value.column_names, "peer"}
        expected = expected.select(result.value.column_names)
    assert_same(result.value, expected, ordered, asked)
    return result


def test_the_answer_is_duckdbs(pool):
    rng = random.Random(1)
    assert all(compare(pool, rng).complete for _ in range(20 if THOROUGH else 6))


def test_it_is_also_when_peers_are_killed_in_mid_query(pool):
    rng, (_, peers, _) = random.Random(2), pool
    tree = compare(pool, rng, trace=True).tree
    relay = next(edge.parent for edge in tree if edge.parent not in ("", "p0"))
    for child in psutil.Process(peers[relay].process.pid).children():
        if "p2pmr.queries.execution.task_process" in child.cmdline():
            child.suspend()  # so the query cannot end before the kill
    assert compare(pool, rng, progress=lambda *_: peers[relay].process.kill()).missing == [relay]
    for victim in sorted(peers.keys() - {"p0", relay})[:2]:
        threading.Timer(
            rng.uniform(0.5, 1.5) * compare(pool, rng).elapsed, peers[victim].process.kill
        ).start()
        wait_until(lambda victim=victim: victim in compare(pool, rng).missing)


def test_the_entry_peer_receives_groups_and_not_rows(tmp_path):
    received = []

    class Watched(Sql):
        def reduce(self, ctx, acc, value):
            if ctx.peer.name == "p0":
                received.append(len(ipc.table_from(convert(value, Part).tables[0])))
            return super().reduce(ctx, acc, value)

    (file := tmp_path / "n.csv").write_text("k,n\n" + "".join(f"{n % 1000},{n}\n" for n in range(400_000)))
    query = f"SELECT k, count(*), avg(n) FROM '{file}' GROUP BY k ORDER BY k"
    value = testing.run(Watched, {"query": query}, peers=32).value
    assert value["rows"] == [[k, 400, k + 199_500] for k in range(1000)]
    assert received and max(received) <= 5 * 1000  # a relay merges groups once it holds a few thousand
