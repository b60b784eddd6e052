"""A job's decisions, as pure functions.

A job is a log of phases. Each is written once, by put-if-absent, so workers that race to write the next
one all go on with the same. A phase runs the open tasks of one stage, and names the winners of everything
before it. Ending, resuming and redoing damaged work are phases too.
"""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import accumulate
from typing import Any

from msgspec.structs import replace

from p2pmr.errors import BadInput
from p2pmr.jobs.job import Step
from p2pmr.jobs.state.progress import Attempt, Phase, Presence
from p2pmr.jobs.state.records import SKIPPED, Commit, Limits, Stage, State, digest

MAX_TASKS = 100_000
MAX_PARTITIONS = 10_000
MAX_LOSSES = 10
"""A job fails if the store loses its commits more often than this."""
MAX_VANISHED = 8
"""A job fails once this many workers have died at one task, with no commit between them."""
MAX_PAUSE = 30.0
STRAGGLER_RATIO = 3


def default_split_size(total: int, *, on_peers: bool = False) -> int:
    """Return the bytes for each map task. It ignores the number of workers, so results do too.

    Tasks on peers are larger, since each sends every key that it meets across the network.
    """
    if total <= 1 << 20:
        return 1 << 20
    tasks = 8 * math.ceil(total / (8 * (128 if on_peers else 32) << 20))
    return max(1 << 19, math.ceil(total / min(tasks, MAX_TASKS // 4)))


def default_reducers(total: int) -> int:
    wanted = max(min(total / (8 << 20), 8), total / (128 << 20), 1)
    return min(1 << math.ceil(math.log2(wanted)), 1024)


def stages(steps: Sequence[Step], maps: int, reducers: int | None, size: int, ranged: bool) -> list[Stage]:
    """Return the stages of a job: a map for each step, a reduce for each shuffle, and the publishing."""
    result = []
    for number, step in enumerate(steps):
        is_last = number == len(steps) - 1
        in_ranges = ranged and is_last
        if in_ranges and step.partitioner:
            raise BadInput(
                "--sorted chooses the partitions itself, so the last step cannot have a partitioner"
            )
        if reducers == 0 and (step.shuffles or in_ranges):
            raise BadInput("--reducers 0 is only for a job that does nothing but map")
        partitions = 0
        if step.shuffles or in_ranges or (is_last and reducers):
            partitions = step.partitions or reducers or default_reducers(size)
        if partitions > MAX_PARTITIONS:
            raise BadInput(f"a step may have at most {MAX_PARTITIONS:,} reducers")
        result.append(Stage("map", number, maps, partitions, in_ranges))
        if partitions:
            result.append(Stage("reduce", number, partitions, partitions, in_ranges))
            maps = partitions
    return [*result, Stage("publish", 0, 1)]


def first_phase(stages: Sequence[Stage], limits: Limits, now: float) -> Phase:
    return Phase(
        number=0, state="running", stage=0, winners=[[None] * stages[0].tasks], limits=limits, began=now
    )


def after_completion(stages: Sequence[Stage], phase: Phase, commits: Sequence[Commit], now: float) -> Phase:
    """Return the phase that follows a complete one. `commits` are those of all tasks of its stage."""
    done = _following(phase, phase.open_tasks, now)
    if phase.stage == len(stages) - 1:
        return replace(done, state="partial" if phase.is_partial else "done")
    stage = stages[phase.stage + 1]
    ranges = key_ranges(commits, stage.tasks) if stage.kind == "reduce" and stage.ranged else done.ranges
    following, *later = phase.later or [[None] * stage.tasks]
    failed = [*phase.failed, *[False] * phase.stage][: phase.stage]  # version 1 did not store them
    return replace(
        done,
        stage=phase.stage + 1,
        winners=[*done.winners, following],
        later=later,
        ranges=ranges,
        failed=[*failed, any(commit.failures for commit in commits)],
    )


def ended(phase: Phase, committed: Collection[int], state: State, error: str, now: float) -> Phase:
    return _following(phase, committed, now, state=state, error=error)


def resumed(
    phase: Phase, committed: Collection[int], limits: Limits, installed: list[str] | None, now: float
) -> Phase:
    changes = {"limits": limits, "installed": installed or phase.installed}
    return _following(phase, committed, now, state="running", error="", redone={}, **changes)


def after_damage(
    phase: Phase, committed: Collection[int], stage: int, task: int, message: str, now: float
) -> Phase:
    """Return a phase that redoes `task` of an earlier `stage`, and all that follows it.

    The later work cannot be kept, because a second run need not give the same data.
    """
    name = f"{stage}/{task}"
    times = phase.redone.get(name, 0) + 1
    if times > phase.limits.attempts:
        return ended(phase, committed, "failed", f"{message}, also after it was made again", now)
    winners = [*phase.winners[:stage], list(phase.winners[stage])]
    winners[stage][task] = None
    redone = {**phase.redone, name: times}
    return replace(
        phase, number=phase.number + 1, began=now, stage=stage, winners=winners, later=[], redone=redone
    )


def basis(stages: Sequence[Stage], stage: int, upstream: Iterable[Commit], ranges: list[bytes]) -> bytes:
    """Return a hash of all that a task of `stage` reads, which its commit keeps."""
    in_ranges = stages[stage].kind == "reduce" and stages[stage].ranged
    read = [stage, [commit.attempt for commit in upstream], ranges if in_ranges else []]
    return digest(read)[:12]


def first_unsound(
    stages: Sequence[Stage], phase: Phase, commits: Sequence[Mapping[int, Commit]]
) -> tuple[int, list[int]] | None:
    """Return the first stage with tasks whose commits are lost or rest on lost ones, and those tasks."""
    before: Mapping[int, Commit] = {}
    for stage, found in enumerate(commits):
        of_all, tasks = basis(stages, stage, before.values(), phase.ranges), []
        for task in range(stages[stage].tasks):
            reads_one = stage and stages[stage].kind == "map"
            expected = basis(stages, stage, [before[task]], []) if reads_one else of_all
            if task not in found or found[task].basis != expected:
                tasks.append(task)
        if tasks:
            return stage, tasks
        before = found
    return None


def after_lost_commits(
    phase: Phase, committed: Collection[int], stage: int, tasks: Iterable[int], now: float
) -> Phase:
    """Return a phase that redoes `tasks` of `stage`, and all that follows."""
    times = phase.redone.get("lost", 0) + 1
    if times > MAX_LOSSES:
        return ended(phase, committed, "failed", "the store keeps losing the job's records", now)
    following = _following(phase, committed, now)
    winners = [*following.winners[:stage], list(following.winners[stage])]
    for task in tasks:
        winners[stage][task] = None
    return replace(following, stage=stage, winners=winners, later=[], redone={**phase.redone, "lost": times})


def _following(phase: Phase, committed: Collection[int], now: float, **changes: Any) -> Phase:
    latest = list(phase.winners[-1])
    for task in committed:
        latest[task] = phase.number
    return replace(
        phase, number=phase.number + 1, began=now, winners=[*phase.winners[:-1], latest], **changes
    )


def key_ranges(commits: Iterable[Commit], partitions: int) -> list[bytes]:
    """Return boundaries that give each partition about as many rows, from the samples of sorted segments."""
    samples = sorted(
        (sample, segment.rows / len(segment.samples))
        for commit in commits
        for segment in commit.segments
        for sample in segment.samples
    )
    if not samples:
        return [b""] * (partitions - 1)
    below = [0.0, *accumulate(weight for _, weight in samples)]
    boundaries, place = [], 0
    for partition in range(1, partitions):
        while place < len(samples) - 1 and below[place] < below[-1] * partition / partitions:
            place += 1
        boundaries.append(samples[place][0])
    return boundaries


def retry_pause(first: float, failures: int) -> float:
    """Return the seconds to wait after so many failures in a row."""
    return min(first * 2.0 ** min(failures - 1, 32), MAX_PAUSE)


def vanished_in_a_row(lost: Iterable[Presence], attempts: Iterable[Attempt]) -> list[Presence]:
    """Return the workers that died since a task last committed. Kills by chance leave room for progress."""
    latest = max((each.began + each.seconds for each in attempts if each.outcome == "won"), default=-math.inf)
    return [worker for worker in lost if worker.since >= latest]


def skipped_if_all(commits: Collection[Commit]) -> int:
    """Return the number of records that the maps of a stage skipped if that was all of them, or else 0."""
    if any(commit.records_in > commit.records_failed for commit in commits):
        return 0
    return int(sum(commit.counters.get(SKIPPED[0], {}).get(SKIPPED[1], 0) for commit in commits))


def stragglers(
    running: Mapping[int, Sequence[Presence]], finished: Sequence[float], least: float, now: float
) -> list[int]:
    """Return the tasks whose only attempt has taken far longer than the `finished` tasks took."""
    if not finished:
        return []
    limit = max(least, STRAGGLER_RATIO * sorted(finished)[len(finished) // 2])
    return [task for task, workers in running.items() if len(workers) == 1 and now - workers[0].since > limit]
