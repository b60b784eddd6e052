"""`top`, `distinct` and `sample`: questions about values as text."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any, Literal

from msgspec import Meta

import p2pmr
from p2pmr.builtin.questions.question import Question
from p2pmr.builtin.questions.selection import MAX_TOP_VALUE_BYTES, Selection, field_name, shown

if TYPE_CHECKING:
    from p2pmr.builtin.questions.scanning import Picked

MAX_SAMPLE_CHARACTERS = 16 << 20


class Counted(Question):
    """A question whose summary is one of the classes of `sketches`."""

    def counts(self) -> Any:
        raise NotImplementedError

    def summarise(self, ctx: p2pmr.Context, batches: Iterator["Picked"]) -> Any:
        return self.counts().of(batch.values for batch in batches).save()

    def merge(self, args: Any, first: Any, second: Any) -> Any:
        return self.counts().load(first).merge(self.counts().load(second)).save()


class Top(Counted):
    """Find the most frequent values of a field, or with --by those where a number is highest.

    Exact up to 100,000 different values. Past that, the answer says how much a count may be too low.
    With --by it is always exact.

    The failing URLs: top 'access.log*' --format access --column url --where status=5xx --since 1h

    The slowest: top 'access.log*' --format access --column path --by duration
    """

    name = "top"
    max_value_bytes = MAX_TOP_VALUE_BYTES

    class Args(Selection):
        limit: Annotated[int, Meta(ge=1, le=100_000, description="The most values to return.")] = 10
        by: Annotated[
            str | None, Meta(description="Rank by this numeric field, such as duration, and not by count.")
        ] = None
        rank: Annotated[
            Literal["mean", "max", "sum"] | None, Meta(description="What --by ranks by. The mean by default.")
        ] = None

        def __post_init__(self) -> None:
            if self.rank and not self.by:
                raise p2pmr.BadInput("--rank needs --by, the field with the numbers")
            super().__post_init__()

        def measured(self) -> str | None:
            return field_name(self.by) if self.by else None

    def counts(self) -> Any:
        from p2pmr.builtin.questions.sketches import Frequent

        return Frequent

    def summarise(self, ctx: p2pmr.Context, batches: Iterator["Picked"]) -> Any:
        return _ranking().of(batches) if ctx.map_arg.by else super().summarise(ctx, batches)

    def merge(self, args: Args, first: Any, second: Any) -> Any:
        return _ranking().merge(first, second) if args.by else super().merge(args, first, second)

    def answer(self, args: Args, summary: Any) -> dict[str, Any]:
        if args.by:
            rank = args.rank or "mean"
            return {
                "top": _ranking().highest(summary, rank, args.limit),
                "exact": True,
                "error": 0,
                "rank": rank,
            }
        most, error = self.counts().load(summary).most(args.limit)
        top = [{"value": value, "count": count} for value, count in most]
        return {"top": top, "exact": not error, "error": error}

    def table(self, value: dict[str, Any]) -> p2pmr.Table:
        if "rank" in value:
            names = ["mean", "max", "sum", "count"]
            rows = [
                [*(shown(row[name], 9 if name == "mean" else 12) for name in names), row["value"]]
                for row in value["top"]
            ]
            return p2pmr.Table([*names, "value"], rows)
        used = value["lines"]["used"]
        rows = [[row["count"], f"{row['count'] / used:6.1%}", row["value"]] for row in value["top"]]
        note = f"Approximate: any value may occur up to {value['error']:,} more times than it was counted."
        return p2pmr.Table(["count", " share", "value"], rows, "" if value["exact"] else note)


def _ranking() -> Any:
    from p2pmr.builtin.questions import ranking

    return ranking


class Distinct(Counted):
    """Count the different values of a field.

    Exact up to 100,000 different values. Past that, the answer is within about 1% and gives its bounds.
    """

    name = "distinct"
    Args = Selection

    def counts(self) -> Any:
        from p2pmr.builtin.questions.sketches import Different

        return Different

    def answer(self, args: Selection, summary: Any) -> dict[str, Any]:
        counts = self.counts().load(summary)
        estimate, low, high = counts.estimate()
        return {"distinct": estimate, "exact": counts.sketch is None, "low": low, "high": high}

    def table(self, value: dict[str, Any]) -> p2pmr.Table:
        note = f"Approximate: between {value['low']:,} and {value['high']:,}, with 99% confidence."
        return p2pmr.Table([], [[value["distinct"]]], "" if value["exact"] else note)


class Sample(Question):
    """Draw lines, or the values of a field, at random.

    Every line has the same chance, whichever peer or file it is in.
    """

    name = "sample"
    needs_paths = True

    class Args(Selection):
        limit: Annotated[int, Meta(ge=1, le=100_000, description="The size of the sample.")] = 10

    def summarise(self, ctx: p2pmr.Context, batches: Iterator["Picked"]) -> list[Any]:
        """Each line draws a lot, and the lowest lots win."""
        import numpy as np

        from p2pmr.builtin.questions.records import texts_of

        random, limit = np.random.default_rng(), ctx.map_arg.limit
        drawn: list[Any] = []
        bar = 1.0
        for path, values, _ in batches:
            lots = random.random(len(values))
            rows = np.flatnonzero(lots < bar)
            rows = rows[lots[rows].argsort()[:limit]]
            winners = zip(lots[rows].tolist(), texts_of(values.take(rows)), strict=True)
            drawn = self.merge(
                ctx.map_arg, drawn, [[lot, ctx.peer.name, path, text] for lot, text in winners]
            )
            bar = drawn[-1][0] if len(drawn) == limit else bar
        return drawn

    def merge(self, args: Args, first: list[Any], second: list[Any]) -> list[Any]:
        if not second:
            return first
        drawn = sorted(first + second, key=lambda each: each[0])[: args.limit]
        if sum(len(each[-1]) for each in drawn) > MAX_SAMPLE_CHARACTERS:
            raise p2pmr.BadInput(f"the sample is past {MAX_SAMPLE_CHARACTERS:,} characters: lower --limit")
        return drawn

    def answer(self, args: Args, summary: list[Any]) -> dict[str, Any]:
        return {"sample": [{"peer": peer, "path": path, "value": text} for _, peer, path, text in summary]}

    def table(self, value: dict[str, Any]) -> p2pmr.Table:
        return p2pmr.Table(["peer", "path", "value"], [list(row.values()) for row in value["sample"]])
