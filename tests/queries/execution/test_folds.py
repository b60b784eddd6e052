"""A reduce of several values in one call gives what a call for each would."""

import math
from collections import Counter, defaultdict
from time import monotonic, sleep

import numpy
import pytest

import p2pmr
from p2pmr import testing, values
from p2pmr.files import Access
from p2pmr.queries.execution.calls import Call, Host
from p2pmr.queries.execution.runner import Runner
from p2pmr.queries.node.query import Query


def task_with(reduce, map=lambda ctx: [ctx.peer.name]):
    members = {"name": "t", "map": lambda _, ctx: map(ctx), "reduce": lambda _, *given: reduce(*given)}
    return type("T", (p2pmr.Task,), members)


def fold(reduce, acc, *incoming, deadline=math.inf):
    query = Query("q", "t", 60, reduce_arg=values.encode([]))
    call = Call("reduce", deadline, query, values.encode(acc), tuple(map(values.encode, incoming)))
    return Runner(task_with(reduce), Host("p", "p:1", {}, Access(), 4)).run_blocking(call)


@pytest.mark.parametrize(
    "returned",
    [
        (1, 2),
        [(1, 2)],
        {"a": (1,)},
        {("a", 1): 2},
        {"a": 1.5, 2: None, b"c": True},
        {"a": numpy.int64(1)},
        [bytearray(b"a")],
        numpy.float32(0.5),
        defaultdict(int, a=1),
        Counter(a=1),
        {1, 2},
        2**70,
    ],
    ids=repr,
)
def test_the_next_reduce_sees_the_types_that_the_wire_gives(returned):
    seen = []
    assert fold(lambda _, acc, __: seen.append(acc) or returned, 0, 1, 2).folded == 2
    assert repr(seen[1]) == repr(values.decode(values.encode(returned)))


@pytest.mark.parametrize("constant", [[], [[]]])
def test_a_reduce_cannot_change_what_the_one_before_returned_or_was_given(constant):
    def reduce(ctx, acc, value):
        ctx.reduce_arg.append(value)
        (acc[0] if acc else acc).append(list(ctx.reduce_arg))
        return constant if value == 1 else acc

    before = repr(constant)
    folded = values.decode(fold(reduce, [], 1, 2).value)
    assert (repr(constant), folded) == (before, [[[2]]] if constant else [[2]])


def test_it_counts_the_values_up_to_an_early_finish():
    outcome = fold(lambda _, acc, value: p2pmr.Done(acc + value) if value == 4 else acc + value, 1, 2, 4, 8)
    assert (values.decode(outcome.value), outcome.folded, outcome.final) == (7, 2, True)


def test_a_slow_reduce_hands_in_what_it_has_long_before_the_deadline():
    outcome = fold(lambda _, acc, value: sleep(0.6) or acc + value, 1, 2, 4, deadline=monotonic() + 5)
    assert (values.decode(outcome.value), outcome.folded) == (3, 1)


@pytest.mark.parametrize("fault", [lambda acc: 1 / 0, lambda acc: None, lambda acc: object()])
@pytest.mark.parametrize("seed", range(3))
def test_a_reduce_that_fails_after_changing_acc_costs_only_its_incoming_value(fault, seed):
    def reduce(ctx, acc, value):
        acc += value
        return fault(acc) if value == ["p3"] else acc

    result = testing.run(task_with(reduce), peers=5, seed=seed, partial=True)
    assert (sorted(result.value), list(result.failed)) == (["p0", "p1", "p2", "p4"], ["p3"])
