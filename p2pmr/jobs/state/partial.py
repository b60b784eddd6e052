"""The decisions about tasks that failed for good, as pure functions.

With --keep-going, such a task commits its error in place of a result, and the job ends as partial. A resume
or a retry is a phase that opens those tasks again, with all that depends on them.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

from msgspec.structs import replace

from p2pmr.jobs.state.progress import Phase
from p2pmr.jobs.state.records import Commit, FailedTask, Stage

SHOWN_TASKS = 10


def failed_tasks(commits: Iterable[Commit]) -> list[FailedTask]:
    """Return the tasks that failed themselves, without those that only lacked their input."""
    return [failure for commit in commits for failure in commit.failures if failure.error]


def reopened(stages: Sequence[Stage], resumed: Phase, again: Mapping[int, Collection[int]]) -> Phase:
    """Return a resumed phase with the tasks in `again`, by stage, open too, and all that depends on them.

    A reduce reads every map before it. A later map reads one task, so the others of its stage are kept.
    """
    if not any(again.values()):
        return resumed
    known = [
        [None if task in again.get(stage, ()) else winner for task, winner in enumerate(winners)]
        for stage, winners in enumerate((*resumed.winners, *resumed.later))
    ]
    first = next(stage for stage, winners in enumerate(known) if None in winners)
    kept = known[: first + 1]
    while len(kept) < len(known) and stages[len(kept)].kind == "map":
        pairs = zip(kept[-1], known[len(kept)], strict=True)
        kept.append([None if before is None else winner for before, winner in pairs])
    return replace(
        resumed,
        stage=first,
        winners=kept[: first + 1],
        later=kept[first + 1 :],
        failed=resumed.failed[:first],
        publication=resumed.publication + (stages[resumed.stage].kind == "publish"),
    )


def with_code(phase: Phase, revision: str, is_other_code: bool) -> Phase:
    """Return a phase from which on the job runs the code of `revision`."""
    since = phase.number if is_other_code else phase.code_since
    return replace(phase, revision=revision, installed=None, code_since=since)


def older_code_note(stages: Sequence[Stage], phase: Phase) -> str:
    """Return a sentence on the results that were kept when a retry brought other code, or ""."""
    counts = [
        f"{older:,} of {stage.tasks:,} tasks of {stage.title}"
        for stage, winners in zip(stages, (*phase.winners, *phase.later), strict=False)
        if (older := sum(winner is not None and winner < phase.code_since for winner in winners))
        and stage.kind != "publish"
    ]
    return f"Results came from older code in {' and '.join(counts)}." if counts else ""


def report(job: str, failed: Sequence[FailedTask], *, in_full: bool = False) -> str:
    """Return which tasks failed, on which input and why, and what to do."""
    shown = failed if in_full else failed[:SHOWN_TASKS]
    kinds = Counter("file" if each.is_file else "task" for each in failed)
    what = " and ".join(f"{count:,} {kind}{'s' * (count > 1)}" for kind, count in kinds.items())
    lines = [f"{what} failed, and the output lacks {'its' if len(failed) == 1 else 'their'} results:"]
    lines += (f"  {task.title}: {task.cause}" for task in shown)
    if len(shown) < len(failed):
        lines.append(f"  and {len(failed) - len(shown):,} more, which the output's _PARTIAL lists")
    lines.append(f"`p2pmr job logs {job}` has any tracebacks; `p2pmr job retry {job}` runs these tasks again")
    return "\n".join(lines)
