"""Printing a job's status, progress and end."""

import contextlib
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import click

from p2pmr import values
from p2pmr.jobs import status
from p2pmr.jobs.lifecycle.stored_job import StoredJob
from p2pmr.jobs.state import partial

SHOWN_ROWS = 16


def show_json(found: status.JobStatus) -> None:
    click.echo(values.to_json(found.as_dict()))


def show_end(found: status.JobStatus) -> None:
    last = _working_phases(found)[-1]
    records, parts = sum(task.records_out for task in last.done), found.tables.get("", last.total)
    lines = [f"  {group}: {name} = {count:,}" for group, name, count in _counters(found)]
    lines += [f"  side output: _{name}/" for name in found.tables if name]
    lines += filter(None, [found.older_code])
    lines.append(
        f"job {found.id} is done after {found.elapsed:.1f} s: "
        f"{_counted(records, 'record')} in {_counted(parts, 'part')} in {found.output}"
    )
    click.echo("\n".join(values.printable(line, keep="") for line in lines), err=True)


def show_status(found: status.JobStatus, in_full: bool) -> None:
    click.echo(values.printable(f"job {found.id} ({found.job}): {found.state}, {found.elapsed:.1f} s"))
    click.echo(values.printable(f"output: {found.output}"))
    if found.state == "running" and not found.workers:
        click.echo(f"no worker is at work on it; start `p2pmr worker` or `p2pmr job resume {found.id}`")
    for line in filter(None, [*found.notes, found.older_code, *found.refusals]):
        click.echo(values.printable(line, keep=""))
    if found.failed and (in_full or found.state != "partial"):
        click.echo(values.printable(partial.report(found.id, found.failed, in_full=in_full)))
    if found.error and not (in_full and found.state == "partial"):
        click.echo(values.printable(found.error))

    outcomes = [
        Counter(a.outcome for a in found.attempts if a.stage == stage) for stage in range(len(found.phases))
    ]
    _section(
        ["phase", "tasks", "records in", "records out", "largest/mean", "attempts"],
        [_phase_row(phase, tally) for phase, tally in zip(found.phases, outcomes, strict=True)],
    )
    _section(
        ["peer", "state", "maps", "why"],
        [[p.name, p.state, f"{p.done}/{p.tasks}", p.why] for p in found.peers],
    )
    for phase in _working_phases(found):
        tasks, unit = phase.done, "partition" if phase.name.startswith("reduce") else "task"
        if len(tasks) > SHOWN_ROWS and not in_full:
            tasks = sorted(tasks, key=lambda task: -task.records_in)[:SHOWN_ROWS]
        largest = max((task.records_in for task in tasks), default=0) or 1
        _section(
            [f"{phase.name} {unit}", "records in", "records out", "seconds", ""],
            [
                [
                    t.task,
                    t.records_in,
                    t.records_out,
                    round(t.seconds, 2),
                    "#" * (20 * t.records_in // largest),
                ]
                for t in tasks
            ],
        )
        if len(tasks) < len(phase.done):
            click.echo(f"the largest of {len(phase.done):,}; --all shows the rest")
    _section(
        ["worker", "doing", "seconds"], [[w.name, w.activity, round(w.seconds, 1)] for w in found.workers]
    )
    attempts = found.attempts if in_full else [a for a in found.attempts if a.outcome != "won"][-SHOWN_ROWS:]
    _section(
        ["attempt at", "worker", "outcome", "seconds", "error"],
        [
            [
                f"{found.phases[a.stage].name} {a.task}",
                a.worker,
                a.outcome,
                round(a.seconds, 2),
                a.error.rpartition("\n")[2],
            ]
            for a in attempts
        ],
    )
    _section(["timer", "seconds"], [[name, round(seconds, 3)] for name, seconds in found.timers.items()])
    _section(["group", "counter", "value"], _counters(found))


@contextlib.contextmanager
def progress_bars(job: StoredJob) -> Iterator[Callable[[], None] | None]:
    """Yield a function that redraws one bar for each phase, or None if stderr is no terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich import console, progress

    columns = (
        "{task.description}",
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.fields[failed]}", style="red", markup=False),
    )
    with progress.Progress(
        *columns, console=console.Console(stderr=True), transient=True, auto_refresh=False
    ) as bars:

        def redraw() -> None:
            for place, (name, done, total) in enumerate(status.progress(job)):
                if place == len(bars.task_ids):
                    bars.add_task(name, total=total, failed="")
                bars.update(bars.task_ids[place], completed=done)
            if failures := job.failures(job.phase()):
                commonest = values.printable(Counter(failures).most_common(1)[0][0], keep="")
                bars.update(bars.task_ids[place], failed=f"{len(failures):,} failed: {commonest[:40]}")
            bars.refresh()

        yield redraw


def _working_phases(found: status.JobStatus) -> list[status.PhaseStatus]:
    return [phase for phase in found.phases if phase.name != "publish"]


def _phase_row(phase: status.PhaseStatus, outcomes: Counter[Any]) -> list[Any]:
    sizes = [task.records_in for task in phase.done]
    skew = f"{max(sizes) * len(sizes) / sum(sizes):.1f}" if any(sizes) else ""
    attempts = ", ".join(f"{count} {outcome}" for outcome, count in outcomes.most_common())
    written = sum(task.records_out for task in phase.done)
    return [phase.name, f"{len(sizes)}/{phase.total}", sum(sizes), written, skew, attempts]


def _counters(found: status.JobStatus) -> list[list[Any]]:
    return [[group, name, count] for group, names in found.counters.items() for name, count in names.items()]


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _section(columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    from p2pmr.cli.output import show_table

    if rows:
        click.echo()
        show_table(columns, rows)
