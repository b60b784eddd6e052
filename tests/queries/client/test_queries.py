"""Queries on a healthy pool of real peers, from Python."""

import asyncio
import math
import threading
from concurrent.futures import ThreadPoolExecutor

import networkx as nx
import numpy as np
import pytest
from support import is_running, started, statuses, wait_until

import p2pmr
from p2pmr.queries.node import ring

EVERYONE = [f"p{index}" for index in range(8)]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "starts").mkdir()
    return tmp_path / "starts"


def all_ended(folder):
    return not any(is_running(int(pid)) for pids in started(folder).values() for pid in pids)


def test_any_peer_answers_for_the_pool(pool):
    for address in pool.addresses:
        with p2pmr.Client(address) as client:
            result = client.run("count")
        assert (result.value, result.answered, result.complete, result.height) == (8, 8, True, 2)
        assert (result.missing, result.failed, result.skipped, result.stopped_early) == ([], {}, [], False)


def test_list(pool, client):
    assert client.run("list").value == [
        {"name": p.name, "address": p.address, "tags": {}} for p in pool.peers
    ]


def test_trace_is_the_real_tree(client):
    graph = nx.node_link_graph(client.run("trace").value, edges="edges")
    assert nx.is_arborescence(graph)
    assert (sorted(graph), graph.in_degree("p3"), nx.dag_longest_path_length(graph)) == (EVERYONE, 0, 2)
    for parent, child in graph.edges:
        assert all(graph[parent][child]["seconds"] > edge["seconds"] > 0 for edge in graph[child].values())


@pytest.mark.parametrize("name", EVERYONE)
def test_trace_with_an_address_is_the_greedy_route(client, name):
    result = client.run("trace", {"address": ring.spell(ring.position(name) + 1)})
    graph = nx.node_link_graph(result.value, edges="edges")
    path = nx.shortest_path(graph, "p3", name)
    assert (len(graph), result.answered, len(result.skipped), result.complete) == (
        len(path),
        len(path),
        8 - len(path),
        True,
    )


@pytest.mark.parametrize("on", ["p3", "p5", None])
def test_a_value_looks_the_same_whether_or_not_it_crossed_the_wire(client, on):
    given = {
        "t": (1, 2),
        3: b"\0",
        (4, "k"): "\udcff",
        "big": 2**70,
        "a": np.eye(2, dtype="f4"),
        "nan": math.nan,
    }
    value = client.run("echo", given, on=on).value
    assert math.isnan(value.pop("nan"))
    assert repr(value.pop("a")) == repr(given["a"])
    assert value == {"t": [1, 2], 3: b"\0", (4, "k"): "\udcff", "big": 2**70}
    assert client.run("echo", None, on=on).value is None


def test_only_the_merged_value_is_large(client):
    value = client.run("bulk", 1 << 20).value
    assert sorted(value) == [name.encode().ljust(1 << 20, b".") for name in EVERYONE]
    assert set(statuses(client).values()) == {"alive"}


def test_large_arguments_arrive_and_larger_ones_are_refused(client):
    assert client.run("echo", bytes(6 << 20), on="p1").value == bytes(6 << 20)
    with pytest.raises(p2pmr.BadInput, match=r"map_arg: .* limit of 16 MiB"):
        client.run("echo", bytes(17 << 20))


@pytest.mark.slow
def test_a_merged_value_past_the_limit_fails_the_incoming_peer(client):
    result = client.run("bulk", 130 << 20, on="p3,p4", partial=True)
    assert "limit of 256 MiB" in result.failed["p4"]
    assert [part[:2] for part in result.value] == [b"p3"]


def test_targets_and_shares(client):
    assert sorted(client.run("shares", on="p[1-2],p7", reduce_arg="r").value) == [
        [i, 3, "r"] for i in range(3)
    ]
    result = client.run("names", on=["p1", "p99"], partial=True)
    assert (result.value, result.why_missing) == (["p1"], {"p99": "not a member of the pool"})
    for misspelt in ("q1", "role=web", ""):
        with pytest.raises(p2pmr.NoPeerMatched, match="no peer matched"):
            client.run("count", on=misspelt)


def test_a_task_s_own_tree(client):
    result = client.run("chain", gen_arg=4)
    assert (result.answered, result.height, result.complete) == (5, 4, True)
    assert sorted(result.value + result.skipped) == EVERYONE
    broken = client.run("chain", gen_arg="x", partial=True)
    assert broken.value == ["p3"]
    assert all("generate_tree failed on p3" in broken.failed[name] for name in EVERYONE if name != "p3")


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ("raises", "KeyError"),
        ("exits", "SystemExit: 3"),
        ("vanishes", "exited with status 7"),
        ("segfaults", "killed by signal 11"),
        ("returns_a_range", "range is not a value"),
    ],
)
@pytest.mark.parametrize("culprit", ["p3", "p6"])
def test_task_code_cannot_hurt_its_peer(client, how, message, culprit):
    result = client.run("misbehave", {"peer": culprit, "how": how}, partial=True)
    assert list(result.failed) == [culprit]
    assert message in result.failed[culprit]
    assert sorted([*result.value, culprit]) == EVERYONE


def test_an_incomplete_value_must_be_asked_for(client):
    result = client.run("misbehave", {"peer": "p1", "how": "raises"})
    assert not result.complete
    assert 'sample_tasks.py", line' in result.failed["p1"]
    assert "runner.py" not in result.failed["p1"]
    with pytest.raises(p2pmr.Incomplete, match="p1: KeyError"):
        _ = result.value


def test_a_spinning_map_holds_up_no_other_query_and_ends_with_its_children(client, tmp_path):
    pids, stopper = tmp_path / "pids", p2pmr.Stopper()
    with ThreadPoolExecutor() as threads:
        arg = {"peer": "p3", "how": "spins", "pids": str(pids)}
        spinning = threads.submit(client.run, "misbehave", arg, stopper=stopper, partial=True)
        wait_until(lambda: pids.exists() and pids.read_text())
        assert client.run("misbehave", {"peer": None}).answered == 8
        assert not spinning.done()
        stopper.stop()
    assert spinning.result().why_missing["p3"] == "the query was stopped"
    wait_until(lambda: not any(is_running(int(pid)) for pid in pids.read_text().split()))


@pytest.mark.parametrize("how", ["leaks", "leaves_a_child"])
def test_a_process_that_leaks_is_replaced(client, how):
    (pid,) = client.run("misbehave", {"peer": "p1", "how": how}, on="p1").value
    wait_until(lambda: not is_running(pid), seconds=20)  # sooner than an idle one would end


def test_after_a_stop_the_entry_folds_all_that_it_holds(client, folder):
    stopper, arg = p2pmr.Stopper(), {"folder": str(folder), "slow": ["p3"]}
    options = {
        "on": "p[0-3]",
        "stopper": stopper,
        "progress": lambda answered, _: answered == 3 and stopper.stop(),
    }
    result = client.run("slow-fold", arg, partial=True, **options)
    assert (sorted(result.value), result.why_missing) == (["p0", "p1", "p2"], {"p3": "the query was stopped"})


@pytest.mark.parametrize("slow", ["p3", "p0", "p5"])
def test_one_peer_outlasts_the_deadline(client, folder, slow):
    client.run("hold", {"folder": str(folder), "slow": []})  # so that the deadline is not spent on start-up
    result = client.run("hold", {"folder": str(folder), "slow": [slow]}, timeout=3, partial=True)
    assert result.why_missing == {slow: "out of time"}
    assert sorted([*result.value, slow]) == EVERYONE
    wait_until(lambda: not is_running(int(started(folder)[slow][-1])))


@pytest.mark.parametrize(
    ("task", "why"), [("bad-reduce", "cannot take that one"), ("crashing-reduce", "exited with status 7")]
)
def test_a_failed_reduce_fails_only_the_incoming_peers(client, task, why):
    result = client.run(task, reduce_arg="p6", partial=True)
    assert why in result.failed["p6"]
    assert len(result.failed) <= 2, "p6, and any peer behind it"
    assert sorted([*result.value, *result.failed]) == EVERYONE


def test_on_error(client):
    arg = {"peer": "p6", "how": "raises"}
    value = client.run("tolerant", arg, partial=True).value
    assert sorted(value) == ["lost p6", *(name for name in EVERYONE if name != "p6")]
    assert client.run("tolerant", arg, on="p6", partial=True).value == ["lost p6"]
    with pytest.raises(p2pmr.QueryFailed, match=r"(?s)cannot do without p6.*\np6: Traceback.*KeyError"):
        client.run("tolerant", arg, reduce_arg="strict")


@pytest.mark.parametrize("finder", ["p3", "p0", "p5"])
def test_an_early_stop_travels_to_the_entry_and_ends_the_other_maps(client, folder, finder):
    result = client.run("search", {"folder": str(folder), "finder": finder})
    assert (result.value, result.stopped_early, result.complete) == ([finder], True, True)
    assert sorted([*result.skipped, finder]) == EVERYONE
    wait_until(lambda: all_ended(folder))


def test_reduce_can_stop_early(client):
    result = client.run("enough")
    assert result.stopped_early
    assert 2 <= len(result.value) == result.answered < 8
    assert sorted(result.value + result.skipped) == EVERYONE


def test_an_async_map_runs_in_the_peer_and_is_cancelled_at_the_deadline(pool, client):
    assert sorted(client.run("sleepy", 0).value) == sorted(peer.pid for peer in pool.peers)
    result = client.run("sleepy", 600, timeout=0.5, partial=True)
    assert (result.value, result.missing) == (None, EVERYONE)


def test_the_cache_lasts_between_queries_and_a_repeated_id_runs_nothing(client):
    assert client.run("remembers", query_id="once").value == [1] * 8
    assert client.run("remembers", query_id="once").value == [1] * 8
    assert client.run("remembers").value == [2] * 8


def test_arguments_are_checked_before_anything_runs(client):
    assert client.run("typed", ["w", 3]).value == {
        "word": "w",
        "times": 3,
        "ratio": 0.5,
        "loud": False,
        "mode": "a",
    }
    for bad, message in [
        (None, "missing argument 'word'"),
        ({"word": 1}, "`word`"),
        ({"wrod": ""}, "'wrod'"),
    ]:
        with pytest.raises(p2pmr.BadInput, match=message):
            client.run("typed", bad)
    with pytest.raises(p2pmr.UnknownTask, match="did you mean wordcount"):
        client.run("wordcont")
    for timeout in (0, -1, math.nan, math.inf, "1"):
        with pytest.raises(p2pmr.BadInput, match="timeout"):
            client.run("count", timeout=timeout)


def test_the_peers_of_a_local_pool_read_each_line_once(client, tmp_path):
    lines = [f"line {number} {'x' * (number % 90)}" for number in range(150_000)]
    (tmp_path / "large.txt").write_text("\n".join(lines[:-1]))
    (tmp_path / "small.txt").write_text(lines[-1])
    for on in (None, "p1,p2,p6"):
        assert sorted(client.run("reads", str(tmp_path), on=on).value) == sorted(lines)


def test_progress_is_reported(client, folder):
    seen = []

    def progress(answered, expected):
        seen.append((answered, expected))
        if answered == 7:
            folder.with_suffix(".go").touch()

    assert client.run("hold", {"folder": str(folder), "slow": ["p5"]}, progress=progress).answered == 8
    assert (7, 8) in seen


@pytest.mark.parametrize("entries", [1, 2])
def test_an_exception_in_the_caller_stops_the_query(pool, folder, entries):
    def progress(*_):
        if len(started(folder)) == 8:
            raise KeyboardInterrupt

    with p2pmr.Client(pool.addresses[:entries]) as client:
        with pytest.raises(KeyboardInterrupt):
            client.run("hold", {"folder": str(folder)}, progress=progress)
        wait_until(lambda: all_ended(folder))


@pytest.mark.parametrize("entries", [1, 2])
def test_cancelling_the_async_client_stops_the_query(pool, folder, entries):
    async def main():
        async with p2pmr.AsyncClient(pool.addresses[:entries]) as client:
            query = asyncio.create_task(client.run("hold", {"folder": str(folder)}))
            await asyncio.to_thread(wait_until, lambda: len(started(folder)) == 8)
            query.cancel()
            with pytest.raises(asyncio.CancelledError):
                await query

    asyncio.run(main())
    wait_until(lambda: all_ended(folder))


def test_many_queries_at_once_do_not_mix(pool):
    async def main():
        async with p2pmr.AsyncClient(pool.addresses[0]) as client:
            assert len(await client.members()) == 8
            return await asyncio.gather(*(client.run("echo", number) for number in range(200)))

    assert [(result.value, result.answered) for result in asyncio.run(main())] == [(n, 8) for n in range(200)]


def test_blocked_maps_of_one_task_run_side_by_side(client, folder):
    with ThreadPoolExecutor(6) as threads:
        queries = [threads.submit(client.run, "hold", {"folder": str(folder)}, on="p1") for _ in range(6)]
        wait_until(lambda: len(started(folder).get("p1", ())) == 6)
        folder.with_suffix(".go").touch()
    assert [query.result().value for query in queries] == [["p1"]] * 6


@pytest.mark.slow
def test_overload_refuses_callers_and_harms_no_answer(pool):
    async def main():
        stopper, refused = p2pmr.Stopper(), threading.Event()

        async def ask():
            try:
                return await client.run("sleepy", 600, on="p0", stopper=stopper, partial=True)
            except p2pmr.Overloaded as error:
                refused.set()
                stopper.stop()
                return error

        async with p2pmr.AsyncClient(pool.addresses[0]) as client:
            outcomes = await asyncio.gather(*(ask() for _ in range(1100)), return_exceptions=True)
            assert refused.is_set()
            assert all(isinstance(each, p2pmr.Error) or each.missing == ["p0"] for each in outcomes)
            assert (await client.run("count")).value == 8

    asyncio.run(main())
