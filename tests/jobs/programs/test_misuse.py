"""A habit from another tool gets an error with our spelling, and a job gets its own helper modules."""

import os
import sys
from collections import namedtuple
from pathlib import Path

import pyarrow as pa
import pytest
from job_helpers import echo, job_with, output_of, write

import p2pmr


def summed(key, values):
    yield key, sum(values)


@pytest.mark.parametrize(
    ("name", "member", "right"),
    [
        ("map", echo, "mapper"),
        ("reduce", summed, "reducer"),
        ("combine", summed, "combiner"),
        ("reduer", summed, "reducer"),
        ("Reducer", summed, "reducer"),
        ("mapper_finish", list, "mapper_final"),
        ("aggregates", "sum", "aggregate"),
        ("SORT_VALUES", True, "sort_values"),
    ],
)
def test_a_misspelt_member_is_refused(name, member, right):
    member = (lambda: None) if member is list else member
    with pytest.raises(p2pmr.BadInput, match=f"`{name}`.* `{right}`"):
        output_of(job_with(mapper=lambda _, item: [(item, 1)], **{name: member}), [1])


def test_a_member_that_the_job_uses_may_have_any_name():
    def outside(job, item):
        return job.partition(item)

    class Mine(p2pmr.Job):
        def map(self, item):
            return item + 1

        def partition(self, item):
            return item * 2

        def mapper(self, _, item):
            yield from ((self.map(each), outside(self, each)) for each in [item])

        def reduce(self, key, values):
            yield key, sum(values)

        reducer = reduce

    assert output_of(Mine, [3, 3]) == [(4, 12)]


@pytest.mark.parametrize("bad", ["US", b"US", {"a": 1, "b": 1}, {2, 3}], ids=repr)
@pytest.mark.parametrize("before", [[1], [1, 2], ["text"]], ids=repr)
def test_what_is_no_pair_is_refused_after_good_pairs_too(bad, before):
    def some(*_):
        yield from (("key", value) for value in before)
        yield bad

    twice = {"mapper": lambda *_: [(1, 1)] * 2, "reducer": lambda *_: []}
    for members in ({"mapper": some}, twice | {"mapper": some}, twice | {"combiner": some}):
        with pytest.raises(p2pmr.BadInput, match="yield key, value"):
            output_of(job_with(**members), [1])


@pytest.mark.parametrize("bad", [("a", 1, 2), "word", 7, None], ids=repr)
def test_an_item_that_has_not_two_parts_is_explained(bad):
    for members in ({"mapper": lambda *_: [bad]}, {"mapper": echo, "reducer": lambda *_: [bad]}):
        with pytest.raises(p2pmr.BadInput, match="yield key, value"):
            output_of(job_with(**members), [1])


def test_lists_and_named_tuples_are_pairs():
    pair = namedtuple("Pair", "key value")
    job = job_with(mapper=lambda *_: [["a", 1], pair("a", 2), iter(("a", 3))], reducer=summed)
    assert output_of(job, [0]) == [("a", 6)]


@pytest.mark.parametrize("result", [("a", 1), (("a", 1), (2, 3)), 5, "", {"ab": 1}], ids=repr)
def test_return_in_place_of_yield_is_refused(result):
    with pytest.raises(p2pmr.BadInput, match=r"returned .* `yield key, value`"):
        output_of(job_with(mapper=echo, reducer=lambda *_: result), [1])


def test_a_fold_that_forgets_to_return_is_refused():
    def fold(_, state, value):
        state.update(value)

    with pytest.raises(p2pmr.BadInput, match="`return` the new state"):
        output_of(job_with(mapper=echo, fold=fold), [{1}, {2}])
    agreed = job_with(mapper=echo, fold=lambda _, state, value: state if state == value else None)
    assert output_of(agreed, [{1}, {2}]) == [(None, None)]


class DataFrame(list):
    """A loop over pandas' gives the names of its columns."""

    itertuples = None


@pytest.mark.parametrize(
    ("items", "right"),
    [
        ("books/*.txt", "inputs="),
        (Path("books"), "inputs="),
        ({"a": 1}, "list(d.items())"),
        (DataFrame(["a", "b"]), 'to_dict("records")'),
        (pa.table({"a": [1]}), "to_pylist()"),
        (pa.array([1]), "to_pylist()"),
        (5, "[record]"),
    ],
)
def test_items_that_are_no_list_of_records_are_refused(items, right):
    job = job_with(mapper=echo)
    for start in (
        lambda: p2pmr.run_inline(job, items),
        lambda: p2pmr.submit_job(job, items=items, output="o"),
    ):
        with pytest.raises(p2pmr.BadInput) as caught:
            start()
        assert right in str(caught.value)


JOB = """
import os, sys
sys.path.insert(0, os.path.join(os.path.dirname(__file__), "lib"))
import p2pmr, helper, borrowed
from tools import part
class Mine(p2pmr.Job):
    args = {"word": helper.WORD}
    def mapper(self, _, item):
        import late
        yield self.args["word"] + helper.WORD + part.WORD + late.WORD + borrowed.WORD, None
"""


def program(folder, word):
    for name in ("helper", "tools/part", "late", "lib/borrowed"):
        write(f"{folder}/{name}.py", f"WORD = {word!r}")
        os.utime(f"{folder}/{name}.py", (1, 1))
    return write(f"{folder}/job.py", JOB)


def test_each_job_gets_its_own_helper_modules_as_they_are_now(monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    path = list(sys.path)
    for folder, word in [("one", "a"), ("two", "b"), ("one", "c")]:
        assert output_of(program(folder, word), [0]) == [(word * 5, None)]
    done = p2pmr.run_job(program("two", "d"), items=[0], output="out", workers=1)
    assert list(done.output()) == ["ddddd"]
    assert sys.path == path
    assert "helper" not in sys.modules


def test_the_caller_keeps_its_module_of_the_same_name(monkeypatch):
    monkeypatch.syspath_prepend(Path(write("own/helper.py", "WORD = 'own'")).parent.resolve())
    own = __import__("helper")
    try:
        assert output_of(program("one", "a"), [0]) == [("aaaaa", None)]
    finally:
        assert sys.modules.pop("helper") is own


def test_pandas_columns_in_different_orders_are_refused():
    def sums(values):
        def mapper(batch):
            numbers = batch.to_pandas()["value"]
            yield numbers % 2, values(numbers)

        return output_of(job_with(batch_mapper=mapper, aggregate="sum"), [2, 1], lines_per_task=2)

    with pytest.raises(p2pmr.BadInput, match="rows are in different orders"):
        sums(lambda numbers: numbers.sort_values())
    assert sums(lambda numbers: numbers * 10) == [(0, 20), (1, 10)]
    assert sums(lambda numbers: numbers.sort_values().to_numpy()) == [(0, 1), (1, 2)]
