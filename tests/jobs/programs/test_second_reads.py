"""A reducer that reads its values twice is refused, and one that only seems to is not."""

import pytest
from job_helpers import job_with, output_of

import p2pmr


def in_one_statement(key, values):
    yield key, (sum(values), len(list(values)))


def through_generators(key, values):
    total = sum(value for value in values)
    yield key, (total, sum(1 for _ in values))


def after_a_loop(key, values):
    total = 0
    for value in values:
        total += value
    if total:
        yield key, [value / total for value in values]


def after_a_test(key, values):
    if max(values) > 1:
        pass
    yield from ((key, value) for value in values)


def as_a_list(key, values):
    values = list(values)
    yield key, sum(values) + len(values) - 3


def in_two_parts(key, values):
    for first in values:
        if first:
            break
    yield key, first + sum(values)


def after_the_first(key, values):
    yield key, next(values) + sum(values)


def in_either_branch(key, values):
    if key != "k":
        yield key, max(values)
        return
    yield key, sum(values) if key else min(values)


def mapper(_, item):
    yield "k", item


@pytest.mark.parametrize("part", ["reducer", "combiner"])
@pytest.mark.parametrize("method", [in_one_statement, through_generators, after_a_loop, after_a_test])
def test_a_second_read_is_refused(part, method):
    with pytest.raises(p2pmr.BadInput, match=f"the {part} reads `values` twice"):
        output_of(job_with(mapper=mapper, **{part: method}), [1, 2, 3])


def test_a_method_is_refused_by_its_own_name_for_the_values():
    class Mean(p2pmr.Job):
        def reducer(self, key, prices):
            yield key, sum(prices) / max(1, len(list(prices)))

    with pytest.raises(p2pmr.BadInput, match=r"`prices = list\(prices\)`"):
        output_of(Mean, [1])


@pytest.mark.parametrize("method", [as_a_list, in_two_parts, after_the_first, in_either_branch])
def test_one_read_in_several_places_is_taken(method):
    assert output_of(job_with(mapper=mapper, reducer=method), [1, 2, 3]) == [("k", 6)]
