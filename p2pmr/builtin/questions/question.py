"""The base class of the questions."""

import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, ClassVar

import p2pmr
from p2pmr.builtin.questions.selection import FAULTS, Tally

if TYPE_CHECKING:
    from p2pmr.builtin.questions.scanning import Picked


class Question(p2pmr.Task):
    """A mergeable summary of the picked values. The tally of lines travels beside it."""

    version = "1"
    numeric: ClassVar[bool] = False
    max_value_bytes: ClassVar[int | None] = None
    needs_paths: ClassVar[bool] = False

    def summarise(self, ctx: p2pmr.Context, batches: Iterator["Picked"]) -> Any:
        raise NotImplementedError

    def merge(self, args: Any, first: Any, second: Any) -> Any:
        raise NotImplementedError

    def answer(self, args: Any, summary: Any) -> dict[str, Any]:
        raise NotImplementedError

    def table(self, value: dict[str, Any]) -> p2pmr.Table:
        raise NotImplementedError

    def map(self, ctx: p2pmr.Context) -> list[Any]:
        from p2pmr.builtin.questions.scanning import Scan

        scan = Scan(ctx.map_arg, time.time(), self.numeric, self.max_value_bytes)
        summary = self.summarise(ctx, scan.read(ctx.reader, self.needs_paths))
        return [summary, scan.tally.counts, scan.tally.examples]

    def reduce(self, ctx: p2pmr.Context, acc: list[Any], value: list[Any]) -> list[Any]:
        tally, (summary, counts, examples) = Tally(*acc[1:]), value
        for kind, count in counts.items():
            tally.add(kind, count, examples.get(kind))
        return [self.merge(ctx.map_arg, acc[0], summary), tally.counts, tally.examples]

    def finish(self, ctx: p2pmr.Context, acc: list[Any]) -> dict[str, Any]:
        return self.answer(ctx.map_arg, acc[0]) | {"lines": Tally(*acc[1:]).report()}

    def render(self, value: dict[str, Any]) -> p2pmr.Table:
        lines, table = value["lines"], self.table(value)
        filtered = f"; {lines['filtered']:,} filtered out" if lines["filtered"] else ""
        notes = [table.note, f"Used {lines['used']:,} of {lines['read']:,} lines{filtered}."]
        for kind, count in lines["unusable"].items():
            example = lines["examples"][kind].replace("\n", r"\n")
            notes.append(f"Could not use {count:,} {FAULTS[kind]}, such as: {example}")
        return table._replace(note="\n".join(filter(None, notes)))
