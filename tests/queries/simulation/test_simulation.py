import os
from types import SimpleNamespace

import pytest
from support import cli, cli_json, one_line_error

from p2pmr.queries.node import block_cache, computation, events, pools, receiver, source, state, trees
from p2pmr.queries.simulation import sizing, trial


@pytest.mark.parametrize(
    "first", [0, 50, *(pytest.param(first, marks=pytest.mark.slow) for first in range(100, 300, 50))]
)
def test_the_promises_hold_under_random_faults(first):
    reports = [trial.run(seed) for seed in range(first, first + 50)]
    assert {report.seed: report.broken for report in reports if report.broken} == {}
    assert sum(report.queries for report in reports) > 100


def test_a_slow_map_behind_nat_does_not_hold_up_the_routes_that_it_hands_back():
    assert trial.run(9151).broken == []


def first_complaint(containing, *likely_seeds):
    seeds = *likely_seeds, *range(60)
    found = (what for seed in seeds for what in trial.run(seed).broken if containing in what)
    return next(found, None)


def test_it_catches_a_planted_double_count(monkeypatch):
    def counts_twice(before, outcome):
        after = state.update_reduce(before, outcome)
        return (
            state.replace(after, pending=(*after.pending, *before.reducing))
            if len(after.tree) > 4 and len(after.coverage.answered) == 2
            else after
        )

    monkeypatch.setattr(computation, "update_reduce", counts_twice)
    assert first_complaint("not everyone is accounted for once: extra ['n")


def test_it_catches_a_planted_value_without_its_coverage(monkeypatch):
    def keeps_the_old_value(before, outcome):
        return state.replace(state.update_reduce(before, outcome), reduce_result=before.reduce_result)

    monkeypatch.setattr(computation, "update_reduce", keeps_the_old_value)
    assert first_complaint("the value is not the fold")


def test_it_catches_a_planted_dropped_arc(monkeypatch):
    tile = trees.tile_around
    monkeypatch.setattr(trees, "tile_around", lambda *given: tile(*given)[: max(1, given[-1] - 1)])
    assert first_complaint("not everyone is accounted for once: extra [], absent ['n")


def test_it_catches_a_planted_second_run(monkeypatch):
    monkeypatch.setattr("p2pmr.queries.node.runs.Runs.expire", lambda runs, now: runs._holding({}))
    monkeypatch.setattr("p2pmr.queries.node.active_queries.EXPIRE_EVERY_BEATS", 1)
    assert first_complaint("ran 2 times")


@pytest.mark.slow
def test_it_catches_a_planted_duplicate_item(monkeypatch):
    add = receiver.Parser.add
    monkeypatch.setattr(
        receiver.Parser, "add", lambda parser, data: (items := add(parser, data)) + items[3:4]
    )
    assert first_complaint("did not come once and in order")


def test_it_catches_a_planted_loss_of_items(monkeypatch):
    monkeypatch.setattr(source.Source, "is_drained", True)  # the reply no longer waits for the items
    assert first_complaint("were lost, and the answer does not name it")


@pytest.mark.parametrize(
    "spoil",
    [lambda blocks: blocks[:1] + blocks, lambda blocks: blocks[1:] or blocks],
    ids=["duplicate", "loss"],
)
def test_it_catches_a_planted_fault_in_a_payload(monkeypatch, spoil):
    ready = block_cache.BlockCache.ready
    monkeypatch.setattr(block_cache.BlockCache, "ready", lambda *given: spoil(ready(*given)))
    assert first_complaint("did not get the blocks of")


def test_it_catches_a_payload_that_does_not_get_round_a_lost_relay(monkeypatch):
    monkeypatch.setattr("p2pmr.queries.node.payloads.streams", SimpleNamespace(PROBE_BEATS=10**9))
    assert first_complaint("a lost relay cost more than its own value", 43)


def test_it_catches_pools_that_merge_through_a_seed(monkeypatch):
    monkeypatch.setattr(pools, "is_same_pool", lambda *_: True)
    assert first_complaint("two pools merged")


def test_it_catches_pools_that_merge_through_a_member_s_name_and_address(monkeypatch):
    monkeypatch.setattr(pools, "origin_for", lambda *_: 1)
    assert first_complaint("two pools merged")


def test_it_catches_a_stopped_peer_that_is_no_longer_expected(monkeypatch):
    leave = events.LeaveAsked
    monkeypatch.setattr(
        "p2pmr.queries.simulation.faults.events", SimpleNamespace(LeaveAsked=lambda _: leave(True))
    )
    assert first_complaint("no longer expects")


def test_a_seed_replays_in_any_process():
    stories = {
        cli("simulate", "--trials", 1, "--seed", 7, env={**os.environ, "PYTHONHASHSEED": hash_seed}).stderr
        for hash_seed in "12"
    }
    assert stories == {"\n".join(trial.run(7).story) + "\n"}


@pytest.mark.parametrize(("silent", "allowed"), [(False, 1), (True, 3)])
def test_what_one_lost_relay_adds(silent, allowed):
    for seed in range(20):
        found = sizing.size(21, 4, 0.001, 0.05, silent, seed)
        assert (found.answered, found.missing) == (20, 1)
        assert found.latency_seconds < allowed


def test_height_and_links_grow_as_log_n_and_gossip_stays_flat():
    small, large = (cli_json("simulate", "--peers", peers) for peers in (64, 1024))
    assert (small["tree_height"], large["tree_height"]) == (2, 4)
    assert (small["most_standing_links"], large["most_standing_links"]) == (11, 19)
    assert small["idle_messages_per_peer_second"] == large["idle_messages_per_peer_second"] == 2
    assert "simulate takes 1 to" in one_line_error("simulate", "--peers", 0)


def test_a_short_timeout_leaves_time_to_go_round_a_frozen_relay(monkeypatch):
    monkeypatch.setattr(sizing, "TIMEOUT", 1.0)
    assert {sizing.size(21, 4, 0.001, 0.05, True, seed).answered for seed in range(20)} == {20}
