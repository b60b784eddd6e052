import contextlib
from random import Random

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from p2pmr.queries.net import framing
from p2pmr.queries.net.framing import Framer, LinkError
from p2pmr.queries.net.mapreduce_pb2 import Batch
from p2pmr.queries.node import events
from p2pmr.queries.node.coverage import Coverage, Part
from p2pmr.queries.node.messages import CallId, Chunk, Items, Participant, Ping, Reply, Request, Terms
from p2pmr.queries.node.outcome import Outcome
from p2pmr.queries.node.query import Query
from p2pmr.queries.simulation.work import PLAIN, RandomWork
from p2pmr.queries.simulation.world import Network, World

SKEW = 5000.0


def greeted():
    """Two ends whose clocks differ, after hellos that took 10 ms each way."""
    near, far = Framer(), Framer()
    far.feed(Batch(my_clock=0, your_clock=float("-inf")), SKEW + 0.01)
    near.feed(Batch(my_clock=SKEW + 0.01, your_clock=float("-inf")), 0.02)
    return near, far


def test_small_frames_share_a_batch_and_overtake_a_large_one():
    near, far = greeted()
    large = Reply(CallId(1, 2), (Part(bytes(3 * framing.CHUNK_BYTES), Coverage(("a",))),))
    for message in (large, Ping(1), Ping(2)):
        near.push(message, 1)
    arrivals = []
    while near.has_output:
        messages, transferring = far.feed(near.pull(1), SKEW + 1)
        assert transferring
        arrivals.append([message for message, _ in messages])
    assert arrivals == [[Ping(1), Ping(2)], [], [], [large]]
    assert not far.has_output
    far.confirm_chunks()
    assert far.has_output
    assert near.feed(far.pull(SKEW + 1), 1) == ([], True), "the sender learns that its chunks arrive"
    far.confirm_chunks()
    assert not far.has_output


@pytest.mark.parametrize(("queued", "frozen"), [(0, 0), (7, 0), (0, 30)])
def test_the_delay_is_never_underestimated_though_clocks_differ(queued, frozen):
    near, far = greeted()
    near.push(Ping(1), 1)
    ((_, delay),), _ = far.feed(near.pull(1 + queued), SKEW + 1 + queued + 0.01 + frozen)
    assert 0 <= delay - (queued + 0.01 + frozen) < 0.02


def test_a_clock_that_jumped_ends_the_link():
    near, far = greeted()
    with pytest.raises(LinkError, match="clock"):
        far.feed(near.pull(100), SKEW + 1)


def test_a_slow_link_holds_a_bounded_queue():
    near, _ = greeted()
    for _ in range(framing.MAX_WAITING_FRAMES):
        near.push(Ping(1), 1)
    with pytest.raises(LinkError, match="waiting"):
        near.push(Ping(1), 1)


def busy_world():
    """Five peers in mid-query, and every message that they have sent so far."""
    world, sent = World(Random(0), Network(0.01), RandomWork(Random(0), map_seconds=2)), []
    world.observers.append(lambda _, effect: isinstance(effect, events.Send) and sent.append(effect.message))
    for name in "abcde":
        world.start(world.member(name), () if name == "a" else ("a:1",))
    world.run(2)
    world.ask(world.processes["a"], 0, Query("q", PLAIN, 60), world.now)
    world.run(1)
    return world, sent


@settings(max_examples=40)
@given(st.randoms(use_true_random=True))
def test_any_frame_gives_a_message_or_a_clean_error_and_the_node_lives(random):
    world, sent = busy_world()
    kinds = list({type(message): message for message in sent}.values())
    assert len(kinds) >= 8
    for _ in range(200):
        frame = bytearray(msgspec.msgpack.encode((1.0, random.choice(kinds))))
        for _ in range(random.randint(1, 3)):
            frame[random.randrange(len(frame))] = random.choice(
                [0, 1, 0x90, 0xC0, 0xFF, random.randrange(256)]
            )
        frame = random.choice([frame, frame, frame[: random.randrange(len(frame))], random.randbytes(20)])
        with contextlib.suppress(LinkError):
            for message, _ in Framer().feed(Batch(frames=[bytes(frame)]), 1)[0]:
                sender, receiver = random.sample(list(world.processes.values()), 2)
                world.tell(receiver, events.Received(sender.contact, message, world.now + receiver.clock))
    world.work._reduce = lambda effect: (Outcome(effect.acc), 0)
    beats = world.processes["a"].node.queries.beats
    world.run(3)
    assert world.processes["a"].node.queries.beats > beats


def test_a_request_for_fewer_than_no_peers_is_a_damaged_frame():
    request = Request(CallId(1, 0), b"", Terms("", -1), (Participant("a", "a:1", 1, 0),), 0, 1)
    with pytest.raises(LinkError, match="damaged frame"):
        Framer().feed(Batch(frames=[msgspec.msgpack.encode((1.0, request))]), 1)


def test_a_ping_does_not_wait_behind_a_window_of_items():
    near, far = greeted()
    items = [Items(CallId(1, 0), Chunk("a", "q", 0, offset, 0, bytes(100_000))) for offset in range(40)]
    for message in (*items, Ping(7)):
        near.push(message, 1)
    batches = []
    while near.has_output:
        batches.append([message for message, _ in far.feed(near.pull(1), SKEW + 1.01)[0]])
    assert [message for batch in batches for message in batch] == [Ping(7), *items]
    assert max(map(len, batches)) <= 3
