"""Splits a rolling run into batches, and combines their results."""

import dataclasses
import re
from typing import Any, NamedTuple

from p2pmr import values
from p2pmr.common import names
from p2pmr.errors import BadInput
from p2pmr.queries.result import Result


class Size(NamedTuple):
    amount: int
    is_percentage: bool


class _Combined(Result):
    @property
    def complete(self) -> bool:
        """Whether all peers ran. Those that a rolling run skips were meant to, unlike a task's skips."""
        return super().complete and not self.skipped


def size_of(text: str | None, pause: float, stop_on_error: bool) -> Size | None:
    """Return the size that --batch gives, or None if the run does not roll."""
    if text is None:
        if pause or stop_on_error:
            raise BadInput("--pause and --stop-on-error are for a rolling run, so they need --batch")
        return None
    match = re.fullmatch(r"([0-9]{1,9})(%?)", text)
    if not match or not 0 < int(match[1]) <= (100 if match[2] else 10**9):
        raise BadInput(f"bad batch size {text!r}: expected a number of peers, or a percentage such as 10%")
    return Size(int(match[1]), bool(match[2]))


def batches(peers: list[str], size: Size) -> list[list[str]]:
    """Split the peers into batches, in natural order. A percentage rounds down, but not below one peer."""
    step = max(1, len(peers) * size.amount // 100) if size.is_percentage else size.amount
    ordered = names.in_order(peers)
    return [ordered[start : start + step] for start in range(0, len(ordered), step)]


def title(batches: list[list[str]], index: int) -> str:
    return f"batch {index + 1} of {len(batches)}: {names.as_target(batches[index])}"


def has_error(result: Result) -> bool:
    return not result.complete or any(group.get("exit_code") for group in result.value or ())


def exit_status(result: Result, live: bool = False) -> int:
    """Return 0 only if the command succeeded on every peer, and all of its output was printed."""
    is_cut = not live and any(group["truncated"] for group in result.value or ())
    return int(has_error(result) or is_cut)


def closing_lines(result: Result) -> list[str]:
    """Return lines that say where the run went wrong, and the targets with which to finish it."""
    codes = (name for group in result.value if group.get("exit_code") for name in group["peers"])
    wrong, skipped = {*codes, *result.failed, *result.missing}, result.skipped
    lines = []
    if skipped:
        lines.append(f"skipped {len(skipped)}; to go on: --on '{names.as_target(skipped)}'")
    if wrong:
        advice = "to try there again" + " and go on" * bool(skipped)
        again = names.as_target([*wrong, *skipped])
        lines.append(f"it went wrong on {names.as_target(wrong)}; {advice}: --on '{again}'")
    return lines


def nobody(batch: list[str], why: str) -> Result:
    """Return the result of a batch in which every peer is missing."""
    return Result(0, {}, dict.fromkeys(batch, why), [], False, 0, 0.0, values.NONE, partial=True)


def with_no_groups(result: Result) -> Result:
    return dataclasses.replace(result, data=values.encode([]))


def combined(results: list[Result], skipped: list[str]) -> Result:
    groups: dict[bytes, dict[str, Any]] = {}
    for group in (group for result in results for group in result.value or ()):
        outcome = values.encode({**group, "peers": None})
        groups.setdefault(outcome, {**group, "peers": []})["peers"] += group["peers"]
    notes: dict[str, list[str]] = {}
    for text, peers in (note for result in results for note in result.notes.items()):
        notes.setdefault(text, []).extend(peers)
    return _Combined(
        answered=sum(result.answered for result in results),
        failed={name: why for result in results for name, why in result.failed.items()},
        why_missing={name: why for result in results for name, why in result.why_missing.items()},
        skipped=skipped,
        stopped_early=bool(skipped),
        height=max((result.height for result in results), default=0),
        elapsed=sum(result.elapsed for result in results),
        data=values.encode(sorted(groups.values(), key=lambda group: -len(group["peers"])), limit=1 << 62),
        notes=notes,
        scope=results[0].scope if results else "",
        partial=True,
    )
