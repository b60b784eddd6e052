"""What reaches a task's methods, and the mistakes in a task that are caught."""

import json
from collections import Counter
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal

import pytest
from support import cli

import p2pmr
from p2pmr import testing


def task_with(**members):
    members = {"name": "t", "map": lambda *_: 1, "reduce": lambda _, __, a, b: a + b} | members
    return type("Mine", (p2pmr.Task,), {name: item for name, item in members.items() if item})


def test_counters_sets_decimals_and_dates_reach_reduce_and_the_caller():
    class Sales(p2pmr.Task):
        name = "sales"

        @dataclass
        class Args:
            day: date
            price: Decimal

        def map(self, ctx):
            return [Counter({ctx.map_arg.day: ctx.map_arg.price}), {timedelta(ctx.index % 2)}]

        def reduce(self, ctx, acc, value):
            for mine, other in zip(acc, value, strict=True):
                mine.update(other)
            return acc

    counts, lengths = testing.run(Sales, map_arg=[date(2026, 3, 1), Decimal("0.10")], peers=3).value
    assert repr(counts) == repr(Counter({date(2026, 3, 1): Decimal("0.30")}))
    assert lengths == {timedelta(0), timedelta(1)}


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"map": None, "mapper": lambda *_: 1}, "`mapper`.* `map`"),
        ({"reduce": None, "reducer": lambda *_: 1}, "`reducer`.* `reduce`"),
        ({"finsh": lambda *_: 1}, "`finsh`.* `finish`"),
        ({"args": type("args", (), {})}, "`args`.* `Args`"),
        ({"map": lambda *_: (yield)}, "must `return`"),
    ],
)
def test_a_habit_from_jobs_is_refused_with_the_right_spelling(members, message):
    with pytest.raises(p2pmr.BadInput, match=message):
        testing.run(task_with(**members))


def test_a_reduce_that_forgets_to_return_fails():
    forgets = task_with(map=lambda *_: [1], reduce=lambda _, __, acc, value: acc.extend(value))
    assert "return acc" in str(testing.run(forgets, peers=2, partial=True).failed)
    assert testing.run(task_with(reduce=lambda *_: None), peers=2).complete


TASK = """
import decimal, p2pmr, helper
class Mine(p2pmr.Task):
    name, inline = helper.WORD, True
    class Args:
        price: decimal.Decimal
    def map(self, ctx):
        import late
        return {late.WORD: ctx.map_arg.price}
    def reduce(self, ctx, acc, value): return acc
"""


def test_the_tasks_of_two_folders_have_their_own_helper_modules(tmp_path):
    for word in ("one", "two"):
        (tmp_path / word).mkdir()
        for name, text in {"task": TASK, "helper": f"WORD = {word!r}", "late": f"WORD = {word!r}"}.items():
            (tmp_path / word / f"{name}.py").write_text(text)
    files = [tmp_path / word / "task.py" for word in ("one", "two")]
    with p2pmr.LocalPool(1, tasks=files) as pool, p2pmr.Client(pool.peers[0].address) as client:
        for word in ("one", "two", "one"):
            assert client.run(word, [Decimal(1)]).value == {word: 1}
    price = "0.12345678901234567890"
    shown = cli("run", "--local", "1", "--tasks", files[0], "one", "--price", price, "--json").stdout
    assert json.loads(shown)["value"] == {"one": {"$decimal": price}}
