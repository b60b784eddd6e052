"""The base class of the questions."""

import math
import time
from collections.abc import Iterable
from datetime import UTC
from typing import Any, ClassVar, NamedTuple

import p2pmr
from p2pmr.builtin.questions.findings import Findings, notes_on
from p2pmr.builtin.questions.groups import Groups, time_name
from p2pmr.builtin.questions.selection import Needs, Selection
from p2pmr.tables.strays import unescape

BAR_WIDTH = 40

Answer = dict[str, Any]


class Partial(NamedTuple):
    """What some peers found. It is the value that is folded."""

    summary: Any
    groups: Groups
    findings: Findings

    def save(self) -> list[Any]:
        keys = [list(key) for key in self.groups.numbers]
        return [self.summary.save(), keys, self.groups.counts, self.findings.save()]

    def load(self, saved: list[Any], summary: Any) -> Any:
        """Take in saved groups and findings, and return `summary` filled with the saved one."""
        self.findings.add_saved(saved[3])
        return summary.load(saved[0], self.groups.add(saved[1], saved[2]))


class Question(p2pmr.Task):
    """Folds a summary of the picked values of each group, and beside it an account of the lines."""

    version = "2"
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

        args = ctx.map_arg
        found = Partial(self._summary(ctx), Groups(), Findings())
        needs = Needs() if self._only_counts(args) else self.needs
        batches = picked(ctx.reader, args, needs, ctx.peer.name, time.time(), found.findings)
        for table in gathered(batches, found.groups, found.summary):
            found.summary.add(table)
        return found.save()

    def reduce(self, ctx: p2pmr.Context, acc: list[Any], value: list[Any]) -> list[Any]:
        found = self._loaded(ctx, acc)
        found.summary.merge(found.load(value, self._summary(ctx)))
        return found.save()

    def finish(self, ctx: p2pmr.Context, acc: list[Any]) -> Answer:
        args: Selection = ctx.map_arg
        summary, groups, findings = self._loaded(ctx, acc)
        report = findings.report(args)
        if not (names := args.group_names()):
            return next(iter(self.answers(args, summary, 1))) | report
        count = len(groups.counts)
        answers = [{}] * count if self._only_counts(args) else list(self.answers(args, summary, count))
        zone, rows = args.time_zone() or UTC, []
        for key, number in groups.in_order():
            parts = [time_name(part, zone) if type(part) is int else part and unescape(part) for part in key]
            rows.append({"group": dict(zip(names, parts, strict=True)), "count": groups.counts[number]})
            rows[-1] |= answers[number]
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
            [*map(_name, group["group"].values()), *(group[name] for name in bounds), *row]
            for group, table in zip(groups, tables, strict=True)
            for row in table.rows or [[]]
        ]
        columns = [*value["group_by"], *bounds, *(tables[0].columns if tables else ())]
        return p2pmr.Table(columns, rows, f"Approximate: {self.bounds_note}." if bounds else "")

    def _only_counts(self, args: Selection) -> bool:
        return self.counts_lines and args.is_grouped_with_no_value()

    def _summary(self, ctx: p2pmr.Context) -> Any:
        from p2pmr.builtin.questions.summary import Summary

        return Summary() if self._only_counts(ctx.map_arg) else self.summary(ctx)

    def _loaded(self, ctx: p2pmr.Context, saved: list[Any]) -> Partial:
        found = Partial(self._summary(ctx), Groups(), Findings())
        found.load(saved, found.summary)
        return found


def _name(part: str | None) -> str:
    return "(none)" if part is None else part


def bar(share: float) -> str:
    """Return a bar of this share of the full width. Any share above zero shows."""
    full, eighths = divmod(math.ceil(share * BAR_WIDTH * 8), 8)
    return "█" * full + " ▏▎▍▌▋▊▉"[eighths]
