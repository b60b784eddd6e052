"""The base class of the questions."""

import math
import time
from collections.abc import Iterable
from datetime import tzinfo
from typing import Any, ClassVar, NamedTuple

import p2pmr
from p2pmr.builtin.questions.findings import Findings, notes_on
from p2pmr.builtin.questions.groups import Groups, in_order, time_name
from p2pmr.builtin.questions.selection import Needs, Selection
from p2pmr.tables.strays import unescape

BAR_WIDTH = 40

Answer = dict[str, Any]


class Partial(NamedTuple):
    """What some peers found, as it is folded."""

    summary: list[Any] | None
    """As `summary.Summary.save` gives it, or None if no line was used."""
    keys: list[Any]
    """The name of each group, in the order of their numbers."""
    counts: list[int]
    findings: Any


class Question(p2pmr.Task):
    """Folds a summary of the picked values of each group, and beside it an account of the lines."""

    version = "2"
    preload = f"{__name__}:preload"
    needs: ClassVar[Needs]
    counts_lines: ClassVar[bool] = False
    """Whether it counts each group's lines, if there are groups and no field is picked."""
    bounds: ClassVar[tuple[str, ...]] = ()
    """The keys of an answer that say how far off it may be."""
    bounds_note: ClassVar[str] = ""

    def summary(self, ctx: p2pmr.Context) -> Any:
        """Return an empty `summary.Summary`."""
        raise NotImplementedError

    def answers(self, args: Any, summary: Any, group_count: int) -> Iterable[Answer]:
        """Return the answer for each group, in the order of their numbers."""
        raise NotImplementedError

    def table(self, answer: Answer, used: int) -> p2pmr.Table:
        """Return the table of an answer about `used` lines."""
        raise NotImplementedError

    def group_table(self, answer: Answer) -> p2pmr.Table:
        """Return one group's part of the table."""
        return self.table(answer, answer["count"])

    def map(self, ctx: p2pmr.Context) -> list[Any]:
        from p2pmr.builtin.questions.gathering import gathered
        from p2pmr.builtin.questions.picking import picked

        args, summary, groups, findings = ctx.map_arg, self._summary(ctx), Groups(), Findings()
        needs = Needs() if self._only_counts(args) else self.needs
        batches = picked(ctx.reader, args, needs, ctx.peer.name, time.time(), findings)
        for table in gathered(batches, groups, summary):
            summary.add(table)
        return _saved(summary.save() if groups.counts else None, groups, findings)

    def reduce(self, ctx: p2pmr.Context, acc: list[Any], value: list[Any]) -> list[Any]:
        first, second, groups = Partial(*acc), Partial(*value), Groups()
        groups.add(first.keys, first.counts)
        numbers = groups.add(second.keys, second.counts)
        saved = first.summary or second.summary
        if first.summary and second.summary:
            summary = self._summary(ctx).load(first.summary)
            summary.merge(self._summary(ctx).load(second.summary, numbers))
            saved = summary.save()
        return _saved(saved, groups, Findings.load(first.findings).merged(Findings.load(second.findings)))

    def finish(self, ctx: p2pmr.Context, acc: list[Any]) -> Answer:
        args: Selection = ctx.map_arg
        found, summary = Partial(*acc), self._summary(ctx)
        report = Findings.load(found.findings).report(args)
        if found.summary:
            summary.load(found.summary)
        if not (names := args.group_names()):
            return next(iter(self.answers(args, summary, 1))) | report
        count = len(found.counts)
        answers = [{}] * count if self._only_counts(args) else list(self.answers(args, summary, count))
        zone, rows = args.zone_of_intervals(), []
        for number in in_order(found.keys):
            name = dict(zip(names, (_part(part, zone) for part in found.keys[number]), strict=True))
            rows.append({"group": name, "count": found.counts[number]} | answers[number])
        is_exact = all(answer.get("exact", True) for answer in answers)
        return {"group_by": names, "groups": rows, "exact": is_exact} | report

    def render(self, value: Answer) -> p2pmr.Table:
        table = self._grouped(value) if "groups" in value else self.table(value, value["lines"]["used"])
        return table._replace(note="\n".join(filter(None, [table.note, *notes_on(value)])))

    def _grouped(self, value: Answer) -> p2pmr.Table:
        groups, bounds = value["groups"], () if value["exact"] else self.bounds
        if all(len(group) == 2 for group in groups):  # only a name and a count
            most = max((group["count"] for group in groups), default=1)
            tables = [p2pmr.Table(["count", ""], [[g["count"], bar(g["count"] / most)]]) for g in groups]
        else:
            tables = list(map(self.group_table, groups))
        rows = [
            [*map(_name, group["group"].values()), *row, *(group[name] for name in bounds)]
            for group, table in zip(groups, tables, strict=True)
            for row in table.rows or [[""] * len(table.columns)]
        ]
        columns = [*value["group_by"], *tables[0].columns, *bounds] if tables else []
        return p2pmr.Table(columns, rows, f"Approximate: {self.bounds_note}." if bounds else "")

    def _only_counts(self, args: Selection) -> bool:
        return self.counts_lines and args.is_grouped_with_no_value()

    def _summary(self, ctx: p2pmr.Context) -> Any:
        from p2pmr.builtin.questions.summary import Summary

        return Summary() if self._only_counts(ctx.map_arg) else self.summary(ctx)


def preload() -> None:
    """Import what every map needs."""
    import numpy.ma  # noqa: F401 (Arrow imports it for its first array from NumPy)

    from p2pmr.builtin.questions import gathering, picking  # noqa: F401


def _saved(summary: list[Any] | None, groups: Groups, findings: Findings) -> list[Any]:
    return list(Partial(summary, list(map(list, groups.numbers)), groups.counts, findings.save()))


def _part(part: int | str | None, zone: tzinfo) -> str | None:
    """Return a part of a group's key as the caller gets it."""
    return time_name(part, zone) if isinstance(part, int) else part and unescape(part)


def _name(part: str | None) -> str:
    return "(none)" if part is None else part


def bar(share: float) -> str:
    """Return a bar of this share of the full width. Any share above zero shows."""
    full, eighths = divmod(math.ceil(share * BAR_WIDTH * 8), 8)
    return "█" * full + " ▏▎▍▌▋▊▉"[eighths]
