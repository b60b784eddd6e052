"""`top`, `distinct` and `sample`: questions about values as text."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal

from msgspec import Meta

import p2pmr
from p2pmr.builtin.questions.question import Answer, Question
from p2pmr.builtin.questions.selection import Needs, Selection, field_name, shown


class Top(Question):
    """Find the most frequent values of a field, or with --by those where a number is highest.

    Exact up to 100,000 different values. Past that, the answer says how much a count may be too low.
    With --by it is always exact.

    The failing URLs: top 'access.log*' --format access --column url --where status=5xx --since 1h

    The slowest: top 'access.log*' --format access --column path --by duration

    5xx per minute: top 'access.log*' --format access --where status=5xx --every 1m
    """

    name = "top"
    needs = Needs(text=True, short_text=True)
    counts_lines = True
    bounds = ("error",)
    bounds_note = "a value may occur up to `error` more times than it was counted"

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

    def summary(self, ctx: p2pmr.Context) -> Any:
        if ctx.map_arg.by:
            from p2pmr.builtin.questions.ranking import Totals

            return Totals()
        from p2pmr.builtin.questions.counts import Frequent

        return Frequent()

    def answers(self, args: Args, summary: Any, group_count: int) -> Iterable[Answer]:
        if args.by:
            rank = args.rank or "mean"
            tops = summary.highest(rank, args.limit, group_count)
            return ({"top": top, "exact": True, "error": 0, "rank": rank} for top in tops)
        errors = (summary.by_group.get(group, 0) for group in range(group_count))
        tops = zip(summary.most(args.limit, group_count), errors, strict=True)
        return ({"top": top, "exact": not error, "error": error} for top, error in tops)

    def table(self, answer: Answer, used: int) -> p2pmr.Table:
        if "rank" in answer:
            names = ["mean", "max", "sum", "count"]
            rows = [
                [*(shown(row[name], 9 if name == "mean" else 12) for name in names), row["value"]]
                for row in answer["top"]
            ]
            return p2pmr.Table([*names, "value"], rows)
        rows = [[row["count"], f"{row['count'] / used:6.1%}", row["value"]] for row in answer["top"]]
        note = f"Approximate: any value may occur up to {answer['error']:,} more times than it was counted."
        return p2pmr.Table(["count", " share", "value"], rows, "" if answer["exact"] else note)


class Distinct(Question):
    """Count the different values of a field.

    Exact up to 100,000 different values. Past that, the answer is within about 1% and gives its bounds.
    """

    name = "distinct"
    needs = Needs(text=True)
    bounds = ("low", "high")
    bounds_note = "each number is between `low` and `high`, with 99% confidence"
    Args = Selection

    def summary(self, ctx: p2pmr.Context) -> Any:
        from p2pmr.builtin.questions.sketches import Different

        return Different()

    def answers(self, args: Selection, summary: Any, group_count: int) -> Iterable[Answer]:
        return list(summary.estimates(group_count))

    def table(self, answer: Answer, used: int) -> p2pmr.Table:
        note = f"Approximate: between {answer['low']:,} and {answer['high']:,}, with 99% confidence."
        return p2pmr.Table([], [[answer["distinct"]]], "" if answer["exact"] else note)

    def group_table(self, answer: Answer) -> p2pmr.Table:
        return p2pmr.Table(["distinct"], [[answer["distinct"]]])


class Sample(Question):
    """Draw lines, or the values of a field, at random.

    Every line has the same chance, whichever peer or file it is in.
    """

    name = "sample"
    needs = Needs(text=True, filename=True)

    class Args(Selection):
        limit: Annotated[int, Meta(ge=1, le=100_000, description="The size of the sample.")] = 10

    def summary(self, ctx: p2pmr.Context) -> Any:
        from p2pmr.builtin.questions.sampling import Drawn

        return Drawn(ctx.map_arg.limit, ctx.peer.name)

    def answers(self, args: Args, summary: Any, group_count: int) -> Iterable[Answer]:
        return ({"sample": lines} for lines in summary.lines(group_count))

    def table(self, answer: Answer, used: int) -> p2pmr.Table:
        return p2pmr.Table(["peer", "path", "value"], [list(row.values()) for row in answer["sample"]])
