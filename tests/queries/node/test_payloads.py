"""How much of a payload a peer asks for, and when it gives up."""

from random import Random

import pytest
from msgspec.structs import replace

from p2pmr.queries.node import block_cache, events, payloads, trees
from p2pmr.queries.node.block_cache import CACHE_BLOCKS, MIN_WINDOW, BlockCache
from p2pmr.queries.node.blocks import BLOCK_BYTES, PayloadInfo
from p2pmr.queries.node.query import Query
from p2pmr.queries.node.table import Contact
from p2pmr.queries.simulation import work
from p2pmr.queries.simulation.payloads import Payloads
from p2pmr.queries.simulation.world import Network, World

CHILD = Contact("child", "child:1")


def after_beats(cache, count):
    for _ in range(count):
        cache = cache.beat([None, CHILD], CACHE_BLOCKS, True)
    return cache


@pytest.mark.parametrize(("per_beat", "window"), [(0, MIN_WINDOW), (5, 10), (12, 24), (500, 32)])
def test_no_more_is_on_a_link_than_it_carries_in_two_beats(per_beat, window):
    cache = BlockCache("q", CACHE_BLOCKS, 0, arrivals=(0, per_beat, per_beat)).want(None, range(100), 0)
    assert cache.to_ask() == tuple(range(window))
    assert replace(cache, asked=frozenset(range(window))).to_ask() == ()


def test_a_reader_waits_for_one_that_lags_but_not_for_one_that_has_stalled():
    cache = replace(BlockCache("q", CACHE_BLOCKS, 0).want(CHILD, [0], 1), asked=frozenset([0]))
    cache = cache.want(None, [CACHE_BLOCKS], 0)
    assert after_beats(cache, block_cache.PACE_BEATS - 1).to_ask() == ()
    assert after_beats(cache, block_cache.PACE_BEATS).to_ask() == (CACHE_BLOCKS,)


@pytest.mark.parametrize(
    ("blocks", "peers", "fanout"), [(1, 64, 4), (200, 16, 1), (200, 1000, 2), (16000, 1000, 1)]
)
def test_the_larger_the_payload_the_narrower_the_tree(blocks, peers, fanout):
    assert trees.fanout_for(blocks, peers, 4) == fanout


def asked_pool(has_caller):
    world = World(Random(0), Network(), work.RandomWork(Random(0)))
    simulated, answers = Payloads(world), []
    observe = world.observers.pop()
    world.observers += [
        lambda process, e: observe(process, e) if has_caller or not isinstance(e, events.AskCaller) else None,
        lambda _, effect: answers.append(effect) if isinstance(effect, events.Answer) else None,
    ]
    world.start_pool([world.member(f"n{index}") for index in range(4)])
    query = Query("q", work.PLAIN, 1000, payload=PayloadInfo(40 * BLOCK_BYTES, b""))
    world.ask(world.processes["n0"], 0, query, 0)
    world.run(1000, until=lambda: answers)
    return world, simulated, answers[0].part.coverage


def test_nothing_is_kept_after_the_answer():
    world, simulated, coverage = asked_pool(has_caller=True)
    world.run(1)
    assert (len(coverage.answered), simulated.broken) == (4, [])
    assert not any(process.node.queries.caches for process in world.processes.values())


def test_maps_end_when_their_caller_is_gone():
    world, _, coverage = asked_pool(has_caller=False)
    assert dict(coverage.failed) == dict.fromkeys(world.processes, payloads.NO_CALLER)
    assert payloads.WAIT_SECONDS < world.now < payloads.WAIT_SECONDS + 10
