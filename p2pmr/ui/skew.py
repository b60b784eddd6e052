"""How evenly a phase's work is spread over its tasks, as the bars of a chart."""

from typing import Any

from p2pmr.jobs.state.progress import Attempt
from p2pmr.jobs.status import PhaseStatus

MAX_BARS = 100
NOISE_RECORDS = 10
NOISE_SECONDS = 1.0


def figures(phase: PhaseStatus, attempts: list[Attempt], now: float) -> dict[str, Any]:
    """Return a phase's totals and charts. A task that runs or has failed has a time, but no records."""
    done = {task.task: task.seconds for task in phase.done}
    # Of a task's attempts the last here counts: the longest that runs, or else the longest that failed.
    ordered = sorted(attempts, key=lambda a: (a.outcome == "running", _seconds(a, now)))
    unfinished = {a.task: a for a in ordered if a.outcome in ("running", "failed") and a.task not in done}
    so_far = {task: _seconds(a, now) for task, a in unfinished.items()}
    longest = sorted(so_far, key=so_far.__getitem__, reverse=True)[:MAX_BARS]
    return {
        "done": len(phase.done),
        "total": phase.total,
        "unfinished": {task: unfinished[task].outcome for task in longest},
        "records_in": sum(task.records_in for task in phase.done),
        "records_out": sum(task.records_out for task in phase.done),
        "records": _bars({task.task: task.records_in for task in phase.done}, phase.total, NOISE_RECORDS),
        "seconds": _bars(done | so_far, phase.total, NOISE_SECONDS),
    }


def _seconds(attempt: Attempt, now: float) -> float:
    return max(0.0, now - attempt.began) if attempt.outcome == "running" else attempt.seconds


def _bars(by_task: dict[int, float], total: int, noise: float) -> dict[str, Any] | None:
    """Return the bars of a chart. With many tasks, each is the largest of a run, so that outliers show."""
    if not any(by_task.values()):
        return None
    step, whole = -(-total // MAX_BARS), sum(by_task.values())

    def bar(task: int) -> tuple[int, float, bool]:
        size = by_task[task]
        others = (whole - size) / (len(by_task) - 1) if len(by_task) > 1 else size
        return task, size, size > max(2 * others, others + noise)

    runs = ([t for t in range(start, start + step) if t in by_task] for start in range(0, total, step))
    bars = [bar(max(run, key=by_task.__getitem__)) if run else None for run in runs]
    return {"bars": bars, "step": step, "mean": whole / len(by_task)}
