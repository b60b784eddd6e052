"""What a job's methods see, through the in-process runner."""

import random
from collections import Counter

import pytest
from job_helpers import echo, job_with, output_of, write

import p2pmr


def as_pair(_, item):
    yield item[0], item[1]


def as_key(_, item):
    yield (tuple(item) if isinstance(item, list) else item), 1


def listed(key, values):
    yield key, list(values)


def summed(key, values):
    yield key, sum(values)


def test_every_hook_runs_and_may_yield():
    class Hooks(p2pmr.Job):
        def mapper_init(self):
            self.seen = 0

        def mapper(self, key, item):
            self.seen += 1
            yield "sum", item

        def mapper_final(self):
            yield "items", self.seen

        def combiner_init(self):
            self.increment_counter("hooks", "combiner_init")

        def combiner(self, key, counts):
            self.increment_counter("hooks", "combiner")
            yield key, sum(counts)

        def combiner_final(self):
            yield "buffers", 1

        def reducer_init(self):
            yield "first", self.reducers

        def reducer(self, key, counts):
            with self.timer("summing"):
                yield key, sum(counts)

        def reducer_final(self):
            yield "last", self.task_id

    result = p2pmr.run_inline(Hooks, range(6))
    assert result.output == [("first", 1), ("buffers", 3), ("items", 6), ("sum", 15), ("last", 0)]
    assert result.counters == {"hooks": {"combiner": 3, "combiner_init": 3}}


def test_integer_keys_sort_as_numbers():
    job = job_with(mapper=as_key, reducer=summed)
    assert [key for key, _ in output_of(job, [11, 104, 2, -5], sorted=True, reducers=3)] == [-5, 2, 11, 104]


def test_equal_keys_form_one_group_that_keeps_the_first_spelling():
    items = [True, "a", None, 1.0, [1, "x"], 1, b"a", [1.0, "x"], None, 2.0, "a\0", ""]
    output = output_of(
        job_with(mapper=as_key, reducer=summed), items, sorted=True, reducers=4, lines_per_task=1
    )
    assert repr(output) == repr(
        [(None, 2), (True, 3), (2.0, 1), ("", 1), ("a", 1), ("a\0", 1), (b"a", 1), ((1, "x"), 2)]
    )


@pytest.mark.parametrize("options", [{"reducers": 3}, {"reducers": 5, "sorted": True}])
def test_values_come_by_task_then_position_however_often_it_spills(options):
    def mapper(_, start):
        for number in range(start, start + 9000):
            yield number % 7, number if number % 3 else f"{number:0200}"

    def reducer(key, values):
        yield key, list(map(int, values)) == list(range(key, 36_000, 7))

    job = job_with(mapper=mapper, reducer=reducer)
    assert sorted(output_of(job, range(0, 36_000, 9000), memory="1MiB", **options)) == [
        (k, True) for k in range(7)
    ]


def test_sorted_gives_a_total_order_in_even_parts_also_for_long_keys():
    numbers = random.Random(1).choices(range(5000), k=6000)

    def mapper(_, number):
        yield f"{number:04}" + "x" * 300, 1

    def final(self):
        self.increment_counter("sizes", str(self.task_id), self.count)

    class Sorted(job_with(mapper=mapper)):
        count = 0
        reducer_final = final

        def reducer(self, key, values):
            self.count += 1
            yield int(key[:4]), sum(values)

    result = p2pmr.run_inline(Sorted, numbers, sorted=True, reducers=6)
    assert result.output == sorted(Counter(numbers).items())
    assert max(result.counters["sizes"].values()) < 1.3 * min(result.counters["sizes"].values())


@pytest.mark.parametrize("items", [[1, 1, 2, 1], [1, 1, True, 1.0], [2**40, -(2**63)], [1, 2**63, "a"]])
def test_values_keep_their_order_and_type(items):
    job = job_with(mapper=lambda _, some: [("k", item) for item in some], reducer=listed)
    assert repr(output_of(job, [items])) == repr([("k", items)])


def test_a_reducer_may_leave_values_unread():
    job = job_with(mapper=lambda _, key: [(key, "x" * 100)] * 5000, reducer=lambda key, _: [(key, None)])
    assert output_of(job, list("abca")) == [("a", None), ("b", None), ("c", None)]


def test_secondary_sort():
    items = [["b", [3, "x"]], ["a", [10, "y"]], ["b", [-1, "z"]], ["a", [9, "w"]], ["a", [10, "a"]]]
    by_value = job_with(mapper=as_pair, reducer=listed, sort_values=True, combiner=lambda *_: 1 / 0)
    assert output_of(by_value, items, sorted=True, reducers=3) == [
        ("a", [[9, "w"], [10, "a"], [10, "y"]]),
        ("b", [[-1, "z"], [3, "x"]]),
    ]
    descending = job_with(
        mapper=as_pair,
        reducer=listed,
        order_by=lambda _, value: p2pmr.KeyBuilder().add(value[0], descending=True).build(),
    )
    assert output_of(descending, items)[0] == ("a", [[10, "y"], [10, "a"], [9, "w"]])


def test_a_value_that_changes_after_it_was_yielded_keeps_its_state_then():
    def mapper(*_):
        value = []
        for number in range(3):
            value.append(number)
            yield "k", value

    expected = [[0], [0, 1], [0, 1, 2]]
    assert output_of(job_with(mapper=mapper, reducer=listed), [0]) == [("k", expected)]
    for skip in (False, True):
        assert [
            value for _, value in output_of(job_with(mapper=mapper), [0], skip_bad_records=skip)
        ] == expected


def test_a_fold_is_its_own_combiner():
    items = [["a", 3], ["a", 9], ["b", 4], ["a", 6], ["a", 2], ["b", 6]]
    assert output_of(job_with(mapper=as_pair, fold=lambda _, most, n: max(most, n)), items) == [
        ("a", 9),
        ("b", 6),
    ]
    mean = {
        "mapper": as_pair,
        "fold_start": lambda _: (0, 0),
        "fold": lambda _, state, n: (state[0] + n, state[1] + 1),
        "fold_finish": lambda key, state: [(key, state[0] / state[1])],
    }
    merges = []

    def merge(_, left, right):
        merges.append(1)
        return left[0] + right[0], left[1] + right[1]

    assert output_of(job_with(**mean), items) == [("a", 5.0), ("b", 5.0)]
    assert output_of(job_with(**mean, fold_merge=merge), items) == [("a", 5.0), ("b", 5.0)]
    assert len(merges) == 3


def test_a_job_chooses_partitions():
    class Where(p2pmr.Job):
        def reducer(self, key, values):
            yield key, [self.task_id, sum(values)]

    class ByPartitioner(Where):
        mapper = staticmethod(as_key)

        def partitioner(self, key, reducers):
            return key % reducers

    class ByMapper(Where):
        combiner = staticmethod(summed)

        def mapper(self, _, item):
            yield p2pmr.To(item % self.reducers, item), 1

    for job in (ByPartitioner, ByMapper):
        assert output_of(job, [5, 5, 3, 4, 5, 8], reducers=3) == [
            (3, [0, 1]),
            (4, [1, 1]),
            (5, [2, 3]),
            (8, [2, 1]),
        ]
        with pytest.raises(p2pmr.BadInput, match="sorted=True chooses"):
            output_of(job, [1], reducers=3, sorted=True)
    with pytest.raises(p2pmr.BadInput, match="not one of 0 to 2"):
        output_of(job_with(mapper=as_key, partitioner=lambda *_: 3), [1], reducers=3)


def test_the_seed_is_stable_and_differs_between_tasks():
    class Draw(p2pmr.Job):
        def mapper(self, *_):
            yield self.seed, self.random.random()

    first = output_of(Draw, range(3))
    assert first == output_of(Draw, range(3)) != output_of(Draw, range(3), seed=1)
    assert len({seed for seed, _ in first}) == len({draw for _, draw in first}) == 3


def test_steps_chain():
    class Commonest(p2pmr.Job):
        def steps(self):
            return [
                p2pmr.Step(mapper=as_key, reducer=summed, partitions=3),
                p2pmr.Step(mapper=lambda key, count: [(None, (count, repr(key)))]),
                p2pmr.Step(reducer=lambda _, pairs: [max(pairs)], partitions=1),
            ]

    assert output_of(Commonest, [[1, 2], "b", [1, 2]]) == [(2, "(1, 2)")]


def test_arguments_take_the_types_of_their_defaults():
    class Typed(p2pmr.Job):
        args = {"n": 1, "loud": False, "name": str}

        def mapper(self, *_):
            yield None, self.args

    assert output_of(Typed, [0], args={"n": "7", "name": "8"})[0][1] == {"n": 7, "loud": False, "name": "8"}
    for args, message in (
        ({}, "needs args={'name'"),
        ({"name": "", "m": 1}, "unknown"),
        ({"name": "", "n": "x"}, "int"),
    ):
        with pytest.raises(p2pmr.BadInput, match=message):
            output_of(Typed, [0], args=args)


@pytest.mark.parametrize("options", [{}, {"reducers": 5}, {"reducers": 5, "sorted": True}])
def test_nothing_to_do_is_a_success(options):
    job = job_with(mapper=as_key, reducer=summed)
    assert output_of(job, [], **options) == output_of(job, inputs=write("empty", ""), **options) == []
    assert output_of(job_with(mapper=lambda *_: None, reducer=summed), [1], **options) == []
    assert output_of(job, ["only"], **options) == [("only", 1)]


def stop(*_):
    raise StopIteration


@pytest.mark.parametrize(
    "method", ["mapper", "combiner", "reducer", "fold", "mapper_final", "partitioner", "order_by"]
)
def test_stop_iteration_never_shortens_the_output(method):
    with pytest.raises((RuntimeError, StopIteration)):
        output_of(job_with(**{"mapper": as_key, method: stop}), [1] * 9)


def test_an_exception_reaches_the_caller_with_its_record():
    with pytest.raises(ZeroDivisionError) as caught:
        output_of(job_with(mapper=lambda _, n: [(n, 1 / n)]), [3, 2, 1, 0, 5])
    assert caught.value.__notes__ == ["at item 3"]


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({}, "defines no mapper"),
        ({"mapper": lambda *_: [([1], 1)], "reducer": summed}, "is not a key"),
        ({"mapper": lambda *_: [(float("nan"), 1)], "reducer": summed}, "NaN"),
        ({"mapper": lambda *_: [(1, range(2))], "reducer": summed}, "range is not a value"),
        ({"mapper": echo, "batch_mapper": echo}, "not both"),
        ({"aggregate": "mean"}, "unknown aggregate"),
        ({"steps": list}, "one or more"),
    ],
)
def test_mistakes_are_explained(members, message):
    with pytest.raises(p2pmr.BadInput, match=message):
        output_of(job_with(**members), [1])


@pytest.mark.parametrize("ones", [3, 40_000])
def test_a_combiner_gets_values_in_order_when_they_stop_being_all_the_same(ones):
    class Turns(p2pmr.Job):
        def mapper(self, _, count):
            yield from [("a", 1), ("b", 1)] * count
            yield "c", 2
            for number in range(2000):
                yield "ab"[number % 2], [number, "x" * 100]
                yield number // 2, 2**70 + number

        def combiner(self, key, values):
            return ((key, value) for value in values)

        reducer = staticmethod(listed)

    found = dict(p2pmr.run_inline(Turns, [ones], memory="2MiB").output)
    assert found.pop("a") == [1] * ones + [[number, "x" * 100] for number in range(0, 2000, 2)]
    assert found.pop("b") == [1] * ones + [[number, "x" * 100] for number in range(1, 2000, 2)]
    assert found.pop("c") == [2]
    assert found == {key: [2**70 + 2 * key, 2**70 + 2 * key + 1] for key in range(1000)}
