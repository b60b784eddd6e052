"""`stats`, `quantiles` and `histogram`: questions about values as numbers."""

import math
from collections.abc import Iterator
from fractions import Fraction
from functools import reduce
from itertools import count, pairwise
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
from msgspec import Meta

import p2pmr
from p2pmr.builtin.questions.counting import Counted
from p2pmr.builtin.questions.question import Question
from p2pmr.builtin.questions.selection import LARGEST, Selection, plain, shown

if TYPE_CHECKING:
    from p2pmr.builtin.questions.scanning import Picked

BAR_WIDTH = 40


class Stats(Question):
    """Give the count, sum, mean, standard deviation and extremes of a numeric field.

    The answer is exact at any size.
    """

    name = "stats"
    numeric = True
    Args = Selection

    def summarise(self, ctx: p2pmr.Context, batches: Iterator["Picked"]) -> Any:
        from p2pmr.builtin.questions import moments

        parts = (moments.of(batch.values.to_numpy()) for batch in batches)
        return list(reduce(moments.Moments.merge, parts, moments.Moments()))

    def merge(self, args: Selection, first: Any, second: Any) -> Any:
        from p2pmr.builtin.questions.moments import Moments

        return list(Moments(*first).merge(Moments(*second)))

    def answer(self, args: Selection, summary: Any) -> dict[str, Any]:
        from p2pmr.builtin.questions.moments import Moments

        moments = Moments(*summary)
        size = moments.size
        return {
            "count": size,
            "sum": plain(moments.total()),
            "mean": plain(moments.total() / size) if size else None,
            "stddev": plain(moments.deviation()) if size > 1 else None,
            "min": plain(moments.least) if size else None,
            "max": plain(moments.most) if size else None,
        }

    def table(self, value: dict[str, Any]) -> p2pmr.Table:
        names = ["count", "sum", "mean", "stddev", "min", "max"]
        return p2pmr.Table(names, [[shown(value[name], 12) for name in names]])


class Ranking(Counted):
    numeric = True

    def counts(self) -> Any:
        from p2pmr.builtin.questions.sketches import Ranked

        return Ranked


class Quantiles(Ranking):
    """Give the median and other percentiles of a numeric field.

    Exact up to 100,000 different values. Past that, the answer says how far off a rank may be.
    """

    name = "quantiles"

    class Args(Selection):
        percent: Annotated[
            list[Annotated[float, Meta(ge=0, le=100)]],
            Meta(
                description="A percentile to give. Repeats. By default 0, 25, 50, 75, 90, 95, 99, 99.9, 100."
            ),
        ] = msgspec.field(default_factory=lambda: [0, 25, 50, 75, 90, 95, 99, 99.9, 100])

    def answer(self, args: Args, summary: Any) -> dict[str, Any]:
        counts = self.counts().load(summary)
        total = counts.total()
        ranks = [max(1, math.ceil(Fraction(str(percent)) * total / 100)) for percent in args.percent]
        found = map(plain, counts.at(ranks)) if total else [None] * len(ranks)
        quantiles = [{"percent": plain(p), "value": v} for p, v in zip(args.percent, found, strict=True)]
        error = counts.rank_error(of_ranges=False)
        return {"quantiles": quantiles, "exact": not error, "rank_error": error}

    def table(self, value: dict[str, Any]) -> p2pmr.Table:
        rows = [list(row.values()) for row in value["quantiles"] if row["value"] is not None]
        points = math.ceil(value["rank_error"] * 100_000) / 1000
        note = (
            f"Approximate: each value's true percent is within {points:g} of that shown, with 99% confidence."
        )
        return p2pmr.Table(["percent", "value"], rows, "" if value["exact"] else note)


class Histogram(Ranking):
    """Draw how the values of a numeric field are distributed.

    Exact up to 100,000 different values. Past that, the answer says how far off a count may be.
    """

    name = "histogram"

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

    def answer(self, args: Args, summary: Any) -> dict[str, Any]:
        counts = self.counts().load(summary)
        total, bins = counts.total(), []
        if total:
            least, most = counts.at([1, total])
            if args.log:  # the bins start at the least positive value
                zero = counts.below([math.ulp(0)])[0]
                least = counts.at([zero + 1])[0] if zero < total else 1.0
            edges = _edges(least, most, args)
            running = pairwise([0, *counts.below(edges), total])
            bounds = pairwise([None, *map(plain, edges), None])
            for (low, high), (before, after) in zip(bounds, running, strict=True):
                if after > before or None not in (low, high):
                    bins.append({"low": low, "high": high, "count": after - before})
        error = math.ceil(counts.rank_error(of_ranges=True) * total)
        return {"bins": bins, "exact": not error, "error": error}

    def table(self, value: dict[str, Any]) -> p2pmr.Table:
        tallest = max([1, *(each["count"] for each in value["bins"])])
        rows = [
            ["" if n is None else n for n in each.values()] + [_bar(each["count"] / tallest)]
            for each in value["bins"]
        ]
        note = f"Approximate: each count is within {value['error']:,} of the true one, with 99% confidence."
        return p2pmr.Table(["from", "below", "count", ""], rows, "" if value["exact"] else note)


def _edges(least: float, most: float, args: Histogram.Args) -> list[float]:
    """Round numbers, in rising order, that enclose the values or run from `low` to `high`."""
    low = least if args.low is None else args.low
    high = max(low, most) if args.high is None else args.high
    start, end = Fraction(repr(min(low, high))), Fraction(repr(high))  # as written: 0.3 is three tenths
    if args.log:
        start = min(start if start > 0 else Fraction(repr(least)), end)
    choices = _factor_edges(start, end) if args.log and start > 0 else _step_edges(start, end)
    for choice in choices:
        edges = [float(edge) for edge in choice if abs(edge) <= LARGEST]
        if args.low is not None:
            edges = [args.low, *(edge for edge in edges if edge > args.low)]
        if args.high is not None:
            edges = [*(edge for edge in edges if edge < args.high), args.high]
        if len(edges) <= args.bins + 1:
            break
    return sorted(set(edges))


def _step_edges(start: Fraction, end: Fraction) -> Iterator[list[Fraction]]:
    """Ever wider bins, of 1, 2 or 5 times a power of ten. Between whole numbers none is narrower than 1."""
    span = end - start or Fraction(1000)
    finest = math.floor(math.log10(span.numerator) - math.log10(span.denominator)) - 3
    is_whole = start.denominator == end.denominator == 1 and span > 1
    for power in count(max(0, finest) if is_whole else finest):
        for step in (factor * Fraction(10) ** power for factor in (1, 2, 5)):
            yield [place * step for place in range(start // step, end // step + 2)]


def _factor_edges(start: Fraction, end: Fraction) -> Iterator[list[Fraction]]:
    """Ever wider bins: three to a power of ten, then one, then one to several."""
    first, last = math.floor(math.log10(start)) - 1, math.floor(math.log10(end)) + 1
    for factors, stride in [((1, 2, 5), 1), *(((1,), stride) for stride in range(1, 700))]:
        powers = range(first, last + stride + 1, stride)
        edges = [factor * Fraction(10) ** power for power in powers for factor in factors]
        lowest, highest = max(e for e in edges if e <= start), min(e for e in edges if e > end)
        yield [edge for edge in edges if lowest <= edge <= highest]


def _bar(share: float) -> str:
    """Any count above zero shows."""
    full, eighths = divmod(math.ceil(share * BAR_WIDTH * 8), 8)
    return "█" * full + " ▏▎▍▌▋▊▉"[eighths]
