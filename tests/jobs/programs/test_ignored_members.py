"""What a job's author wrote is used or refused, and never passed over."""

import decimal
import functools
import math
from collections import Counter
from decimal import Decimal

import pytest
from job_helpers import echo, job_with, output_of

import p2pmr


def listed(key, values):
    yield key, list(values)


def test_a_library_s_map_or_reduce_does_not_hide_the_job_s():
    class Maps(p2pmr.Job):
        def map(self, _, item):
            yield item, item

        def reducer(self, key, values):
            yield key, key.map(int)

    class Reduces(p2pmr.Job):
        def mapper(self, _, item):
            yield getattr(self, item), functools.reduce(max, item)

        def reduce(self, key, values):
            yield key, sum(values)

    for job, right in [(Maps, "mapper"), (Reduces, "reducer")]:
        with pytest.raises(p2pmr.BadInput, match=f"spells it `{right}`"):
            output_of(job, ["1"])


def test_ordinary_names_are_left_alone():
    names = ["reduce_x", "mapper2", "render_row", "finished", "steps_done", "reducers_seen", "reduce_all"]
    for member in (listed, 0):
        job = job_with(mapper=echo, output_format="csv", **dict.fromkeys(names, member))
        assert output_of(job, [1]) == [(None, 1)]


def test_a_helper_may_be_reached_by_a_name_from_the_data():
    class Mine(p2pmr.Job):
        def combine(self):
            return "combined"

        def mapper(self, _, name):
            yield name, getattr(self, name)()

    assert output_of(Mine, ["combine"]) == [("combine", "combined")]


def test_pairs_that_a_generator_returns_are_not_dropped():
    def one(_, item):
        if item:
            return "odd", item
        yield "even", item

    def several(_, item):
        yield "all", item
        return echo("more", item)

    def nothing(_, item):
        if item:
            return print(end="") or []
        yield "even", item

    with pytest.raises(p2pmr.BadInput, match="both yields and has `return key, value`"):
        output_of(job_with(mapper=one), [0])
    with pytest.raises(p2pmr.BadInput, match="several both yields and returned"):
        output_of(job_with(mapper=several), [0])
    assert output_of(job_with(mapper=nothing), [0, 1]) == [("even", 0)]


@pytest.mark.parametrize(
    ("name", "member"),
    [("sort_values", True), ("aggregate", "sum"), ("partitions", 2), ("order_by", max), ("fold", max)],
)
def test_a_member_that_no_step_has_is_refused(name, member):
    job = job_with(steps=lambda: [p2pmr.Step(mapper=echo, reducer=listed)], **{name: member})
    with pytest.raises(p2pmr.BadInput, match=rf"Step\({name}=self.{name}\)"):
        output_of(job, [1])


def test_steps_may_take_the_members_that_they_like():
    class Base(p2pmr.Job):
        sort_values = True
        mapper, reducer = staticmethod(echo), staticmethod(listed)

    class Longer(Base):
        def steps(self):
            return [*super().steps(), p2pmr.Step(mapper=echo)]

    class Other(Base):
        def steps(self):
            return [p2pmr.Step(reducer=self.reducer, sort_values=self.sort_values)]

    assert output_of(Longer, [2, 1]) == output_of(Other, [2, 1]) == [(None, [1, 2])]


@pytest.mark.parametrize("name", ["source", "seed", "task_id", "random"])
def test_an_attribute_that_the_engine_sets_is_refused(name):
    with pytest.raises(p2pmr.BadInput, match=f"sets `{name}`"):
        output_of(job_with(mapper=echo, **{name: 42}), [1])


def test_so_is_one_from_init():
    class Mine(job_with(mapper=echo)):
        def __init__(self):
            self.source = "shop"

    with pytest.raises(p2pmr.BadInput, match="sets `source`"):
        output_of(Mine, [1])


def test_workers_round_as_the_caller_of_a_class_does():
    class Cents(p2pmr.Job):
        def mapper(self, _, text):
            yield None, Decimal(text).quantize(Decimal("0.01"))

    with decimal.localcontext(rounding=decimal.ROUND_HALF_UP):
        assert list(p2pmr.run_job(Cents, items=["0.125"], output="out", workers=1).output()) == ["0.13"]


def test_a_decimal_argument_is_one_however_it_is_given():
    class Mine(p2pmr.Job):
        args = {"rate": Decimal}

        def mapper(self, _, item):
            yield None, repr(self.args["rate"])

    assert output_of(Mine, [0], args={"rate": 0.1}) == [(None, "Decimal('0.1')")]


@pytest.mark.parametrize(
    ("bug", "error"),
    [
        (lambda: flaot(1), NameError),  # noqa: F821
        (lambda: __import__("no_such_module"), ImportError),
        (lambda: math.sqr(1), AttributeError),
    ],
)
def test_a_bug_is_no_bad_record(bug, error):
    with pytest.raises(error):
        output_of(job_with(mapper=lambda _, n: [(n, n or bug())]), [1, 0], skip_bad_records=True)


def test_a_record_that_leaves_a_variable_unset_is_a_bad_one():
    def mapper(_, item):
        if item:
            kind = "some"
        yield kind, item.real

    assert output_of(job_with(mapper=mapper), [1, 0, "x"], skip_bad_records=True) == [("some", 1)]


def test_counters_are_summed_and_other_dicts_explained():
    items = [Counter(a=1, b=-2), Counter(a=2), Counter(b=1)] * 2
    assert output_of(job_with(mapper=echo, aggregate="sum"), items) == [(None, {"a": 6, "b": -2})]
    fields = job_with(mapper=lambda _, item: [(0, {"x": item})], aggregate={"x": "sum"})
    assert output_of(fields, items) == [(0, {"x": {"a": 6, "b": -2}})]
    with pytest.raises(p2pmr.BadInput, match="a sum takes numbers"):
        output_of(job_with(mapper=echo, aggregate="sum"), [{"a": 1}])


def test_a_set_that_ends_in_the_count_is_no_pair():
    with pytest.raises(p2pmr.BadInput, match="yield key, value"):
        output_of(job_with(mapper=lambda *_: [(5, 1), {0, 1}], aggregate="sum"), [0])


def test_a_data_frame_is_a_batch_mapper_s_values():
    class DataFrame:
        itertuples, columns = None, ("x", "y")

        def items(self):
            return [("x", [1, 2]), ("y", [3, 4])]

    job = job_with(batch_mapper=lambda _: [(["a", "a"], DataFrame())], aggregate={"x": "sum", "y": "max"})
    assert output_of(job, [0]) == [("a", {"x": 3, "y": 4})]
