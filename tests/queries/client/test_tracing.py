"""The tree of any query."""

import math
import os
import signal

import networkx as nx
import pytest
from support import TASKS, cli, cli_json

import p2pmr

NAMES = [f"p{number}" for number in range(8)]


def test_a_traced_query_gives_its_own_tree_and_the_same_value(client):
    plain, traced = client.run("count"), client.run("count", trace=True)
    assert (plain.tree, traced.value) == ([], plain.value)
    assert traced.tree[0] == ("", "p3", traced.elapsed)
    assert sorted(edge.child for edge in traced.tree) == NAMES
    graph = nx.DiGraph([edge[:2] for edge in traced.tree[1:]])
    assert nx.is_arborescence(graph)
    assert nx.dag_longest_path_length(graph) == traced.height


def test_trace_shows_the_tree_of_other_queries_also_where_that_is_wider():
    with p2pmr.LocalPool(21) as pool, p2pmr.Client(pool.addresses[0]) as client:
        taken = {edge[:2] for edge in client.run("count", trace=True).tree[1:]}
        shown = {(edge["source"], edge["target"]) for edge in client.run("trace").value["edges"]}
    assert shown == taken
    assert sum(parent == "p0" for parent, _ in taken) == 5


def test_a_task_that_records_its_tree_sends_none_unless_asked(client):
    assert client.run("trace").tree == []


def test_a_peers_time_holds_its_map(client):
    assert min(edge.seconds for edge in client.run("sleepy", 0.1, trace=True).tree) >= 0.1


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_a_lost_peer_hangs_under_the_one_that_called_it(fault):
    with p2pmr.LocalPool(8, tasks=[TASKS]) as pool, p2pmr.Client(pool.addresses[0]) as client:
        lost = next(edge.parent for edge in client.run("count", trace=True).tree if edge.parent > "p0")
        os.kill(pool.peers[int(lost[1:])].pid, fault)
        result = client.run("trace", trace=True, partial=True)
    assert result.missing == [lost]
    assert sorted(edge.child for edge in result.tree) == NAMES
    assert [edge for edge in result.tree if edge.seconds == math.inf] == [("p0", lost, math.inf)]
    assert len(result.value["edges"]) == 6  # `ctx.tree` has only the calls that were answered


def test_the_command_draws_the_tree_apart_from_the_value(pool):
    done = cli("run", "count", "--trace", "--peer", pool.addresses[0])
    *tree, _account = done.stderr.splitlines()
    assert done.stdout == "8\n"
    assert sorted(line.lstrip("│├└─ ").split()[0] for line in tree) == NAMES
    assert tree[0].startswith("p0  ") and all(line.endswith(" ms") for line in tree)
    edges = cli_json("run", "count", "--trace", "--peer", pool.addresses[0])["tree"]
    assert (len(edges), edges[0]["parent"], edges[0]["child"]) == (8, "", "p0")
