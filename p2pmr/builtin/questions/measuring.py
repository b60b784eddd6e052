"""`stats`, `quantiles` and `histogram`: questions about values as numbers."""

import math
from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import count, pairwise
from typing import Annotated, Any

import msgspec
from msgspec import Meta

import p2pmr
from p2pmr.builtin.questions.groups import check_rows
from p2pmr.builtin.questions.question import Answer, Question, bar
from p2pmr.builtin.questions.selection import LARGEST, Needs, Selection, plain, shown


class Stats(Question):
    """Give the count, sum, mean, standard deviation and extremes of a numeric field.

    The answer is exact at any size.
    """

    name = "stats"
    needs = Needs(number=True)
    counts_lines = True
    Args = Selection

    def summary(self, ctx: p2pmr.Context) -> Any:
        from p2pmr.builtin.questions.moments import GroupMoments

        return GroupMoments()

    def answers(self, args: Selection, summary: Any, group_count: int) -> Iterable[Answer]:
        for moments in map(summary.of, range(group_count)):
            size = moments.size
            yield {
                "count": size,
                "sum": plain(moments.total()),
                "mean": plain(moments.total() / size) if size else None,
                "stddev": plain(moments.deviation()) if size > 1 else None,
                "min": plain(moments.least) if size else None,
                "max": plain(moments.most) if size else None,
            }

    def table(self, answer: Answer, used: int) -> p2pmr.Table:
        names = ["count", "sum", "mean", "stddev", "min", "max"]
        return p2pmr.Table(names, [[shown(answer[name], 12) for name in names]])


class Ranking(Question):
    needs = Needs(number=True)

    def summary(self, ctx: p2pmr.Context) -> Any:
        from p2pmr.builtin.questions.sketches import Ranked

        return Ranked()


class Quantiles(Ranking):
    """Give the median and other percentiles of a numeric field.

    Exact up to 100,000 different values. Past that, the answer says how far off a rank may be.
    """

    name = "quantiles"
    bounds = ("rank_error",)
    bounds_note = "a value's rank is off by at most the fraction `rank_error`, with 99% confidence"

    class Args(Selection):
        percent: Annotated[
            list[Annotated[float, Meta(ge=0, le=100)]],
            Meta(
                description="A percentile to give. Repeats. By default 0, 25, 50, 75, 90, 95, 99, 99.9, 100."
            ),
        ] = msgspec.field(default_factory=lambda: [0, 25, 50, 75, 90, 95, 99, 99.9, 100])

    def answers(self, args: Args, summary: Any, group_count: int) -> Iterable[Answer]:
        check_rows(group_count * len(args.percent), "fewer percentiles")
        shares = [Fraction(str(percent)) / 100 for percent in args.percent]
        percents = list(map(plain, args.percent))
        for numbers in summary.ranks(group_count):
            total = numbers.total()
            ranks = [max(1, math.ceil(share * total)) for share in shares]
            found = map(plain, numbers.at(ranks)) if total else [None] * len(ranks)
            quantiles = [{"percent": p, "value": v} for p, v in zip(percents, found, strict=True)]
            error = numbers.error and numbers.error / total
            yield {"quantiles": quantiles, "exact": not error, "rank_error": error}

    def table(self, answer: Answer, used: int) -> p2pmr.Table:
        rows = [list(row.values()) for row in answer["quantiles"] if row["value"] is not None]
        points = math.ceil(answer["rank_error"] * 100_000) / 1000
        note = (
            f"Approximate: each value's true percent is within {points:g} of that shown, with 99% confidence."
        )
        return p2pmr.Table(["percent", "value"], rows, "" if answer["exact"] else note)

    def group_table(self, answer: Answer) -> p2pmr.Table:
        names = [f"p{row['percent']}" for row in answer["quantiles"]]
        cells = [row["value"] for row in answer["quantiles"]]
        return p2pmr.Table(["count", *names], [[answer["count"], *cells]])


class Histogram(Ranking):
    """Draw how the values of a numeric field are distributed.

    Exact up to 100,000 different values. Past that, the answer says how far off a count may be.
    """

    name = "histogram"
    counts_lines = True
    bounds = ("error",)
    bounds_note = "each count is within `error` of the true one, with 99% confidence"

    class Args(Selection):
        bins: Annotated[int, Meta(ge=2, le=1000, description="The most bins to draw.")] = 20
        low: Annotated[float | None, Meta(description="Count the values below this in one more bin.")] = None
        high: Annotated[float | None, Meta(description="Count the values from this up in one more bin.")] = (
            None
        )
        log: Annotated[bool, Meta(description="Bins that grow by a factor, for times and sizes.")] = False

        def __post_init__(self) -> None:
            super().__post_init__()
            given = [edge for edge in (self.low, self.high) if edge is not None]
            if not all(map(math.isfinite, given)) or given != sorted(set(given)):
                raise p2pmr.BadInput("--low and --high must be finite, and --low less than --high")

    def answers(self, args: Args, summary: Any, group_count: int) -> Iterable[Answer]:
        groups = list(summary.ranks(group_count))
        edges = _shared_edges([numbers for numbers in groups if numbers.total()], args)
        check_rows(group_count * (len(edges) - 1), "fewer --bins")
        bounds = list(pairwise([None, *map(plain, edges), None]))
        for numbers in groups:
            total = numbers.total()
            running = pairwise([0, *numbers.below(edges), total])
            bins = [
                {"low": low, "high": high, "count": after - before}
                for (low, high), (before, after) in zip(bounds, running, strict=True)
                if after > before or None not in (low, high)
            ]
            error = math.ceil(numbers.error)
            yield {"bins": bins, "exact": not error, "error": error}

    def table(self, answer: Answer, used: int) -> p2pmr.Table:
        tallest = max([1, *(each["count"] for each in answer["bins"])])
        rows = [
            ["" if n is None else n for n in each.values()] + [bar(each["count"] / tallest)]
            for each in answer["bins"]
        ]
        note = f"Approximate: each count is within {answer['error']:,} of the true one, with 99% confidence."
        return p2pmr.Table(["from", "below", "count", ""], rows, "" if answer["exact"] else note)


def _shared_edges(groups: list[Any], args: Histogram.Args) -> list[float]:
    """Return one set of edges for the numbers of all groups, so that their bins can be compared."""
    if not groups:
        return []
    # With --log, the bins start at the least positive number.
    firsts = [(each, each.below([math.ulp(0)])[0] + 1 if args.log else 1) for each in groups]
    least = min((each.at([first])[0] for each, first in firsts if first <= each.total()), default=1.0)
    return _edges(float(least), float(max(each.at([each.total()])[0] for each in groups)), args)


def _edges(least: float, most: float, args: Histogram.Args) -> list[float]:
    """Return round numbers, in rising order, that enclose the values or run from `low` to `high`."""
    low = least if args.low is None else args.low
    high = max(low, most) if args.high is None else args.high
    start, end = Fraction(repr(min(low, high))), Fraction(repr(high))  # as written: 0.3 is three tenths
    if args.log:
        start = min(start if start > 0 else Fraction(repr(least)), end)
    choices = _factor_edges(start, end) if args.log and start > 0 else _step_edges(start, end, args.bins)
    for choice in choices:
        edges = [float(edge) for edge in choice if abs(edge) <= LARGEST]
        if args.low is not None:
            edges = [args.low, *(edge for edge in edges if edge > args.low)]
        if args.high is not None:
            edges = [*(edge for edge in edges if edge < args.high), args.high]
        if len(edges) <= args.bins + 1:
            break
    return sorted(set(edges))


def _step_edges(start: Fraction, end: Fraction, bins: int) -> Iterator[list[Fraction]]:
    """Yield ever wider bins, of 1, 2 or 5 times a power of ten, and for whole numbers at least 1."""
    span = end - start or Fraction(1000)
    finest = math.floor(math.log10(span.numerator) - math.log10(span.denominator)) - 3
    is_whole = start.denominator == end.denominator == 1 and span > 1
    for power in count(max(0, finest) if is_whole else finest):
        for step in (factor * Fraction(10) ** power for factor in (1, 2, 5)):
            if (end - start) / step <= bins + 2:
                yield [place * step for place in range(start // step, end // step + 2)]


def _factor_edges(start: Fraction, end: Fraction) -> Iterator[list[Fraction]]:
    """Yield ever wider bins: three to a power of ten, then one, then one to several."""
    first, last = math.floor(math.log10(start)) - 1, math.floor(math.log10(end)) + 1
    for factors, stride in [((1, 2, 5), 1), *(((1,), stride) for stride in range(1, 700))]:
        powers = range(first, last + stride + 1, stride)
        edges = [factor * Fraction(10) ** power for power in powers for factor in factors]
        lowest, highest = max(e for e in edges if e <= start), min(e for e in edges if e > end)
        yield [edge for edge in edges if lowest <= edge <= highest]
