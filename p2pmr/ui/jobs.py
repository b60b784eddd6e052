"""Jobs for the page, through `JobHandle`. Passwords are hidden in all text from a store."""

import asyncio
import contextlib
import os
import re
import statistics
from collections.abc import Callable
from functools import cached_property
from typing import Any

from p2pmr import values
from p2pmr.errors import BadInput, Error
from p2pmr.jobs import status
from p2pmr.jobs.handle import JobHandle
from p2pmr.jobs.lifecycle import stored_job
from p2pmr.jobs.stores import Stores, open_stores
from p2pmr.ui import showing

MAX_JOBS = 200
MAX_BARS = 100
MAX_LISTED = 200
"""The most workers, attempts or counters that are shown of a job."""
MAX_OUTPUT_LINES = 1000
_SPARE_CHARS = 4096
"""Read past a limit, so that no cut falls inside a password before it is hidden."""
_PASSWORD = re.compile(r"(://[^\s/:@]*:)[^\s/]+(?=@)|([?&]password=)[^\s&'\"]+")


class Jobs:
    def __init__(self, store: str | None) -> None:
        self._store = store
        # A password that was not percent-encoded may hold what ends one for the pattern.
        given = re.search(r"://[^:]*(:.+@)", store or os.environ.get("P2PMR_STORE", ""), re.S)
        self._own_password = given[1] if given else ""

    async def ask(self, method: Callable[..., Any], *arguments: str) -> Any:
        """Call one of the methods below in a thread, and hide passwords in its errors."""
        try:
            return await asyncio.to_thread(method, *arguments)
        except Error as error:
            error.args = (self._hide(str(error)),)
            raise

    def newest(self) -> dict[str, Any]:
        ids, jobs = stored_job.job_ids(self._stores), []
        for id in reversed(ids[-MAX_JOBS:]):
            with contextlib.suppress(BadInput):  # removed just now
                job = JobHandle(id, self._stores).stored_job
                summary = {key: self._text(str(text)) for key, text in status.summary(job).items()}
                phase, done, total = status.progress(job)[-1]
                jobs.append(summary | {"phase": self._text(phase), "done": done, "total": total})
        return {"jobs": jobs, "total": len(ids)}

    def details(self, id: str) -> dict[str, Any]:
        found, text = JobHandle(id, self._stores).status(), self._text
        counters = [(group, *item) for group, counts in found.counters.items() for item in counts.items()]
        setbacks = [each for each in reversed(found.attempts) if each.outcome not in ("won", "running")]
        return {
            "job": text(found.job),
            "state": found.state,
            "output": text(found.output),
            "elapsed": found.elapsed,
            "error": showing.end_of(self._hide(found.error)),
            "notes": [text(note) for note in (*found.notes[:10], found.older_code) if note],
            "phases": [{"name": text(phase.name), **phase_figures(phase)} for phase in found.phases],
            "workers": _listed(found.workers, lambda w: [text(w.name), text(w.activity), f"{w.seconds:.1f}"]),
            "setbacks": _listed(
                setbacks,
                lambda a: [
                    text(f"{found.phases[a.stage].name} {a.task}"),
                    text(a.worker),
                    a.outcome,
                    f"{a.seconds:.2f}",
                    text(a.error.rstrip().rpartition("\n")[2]),
                ],
            ),
            "counters": _listed(counters, lambda c: [text(c[0]), text(c[1]), values.cell(c[2])]),
            "timers": _listed(list(found.timers.items()), lambda t: [text(t[0]), f"{t[1]:.3f}"]),
        }

    def logs(self, id: str) -> dict[str, Any]:
        text, most = JobHandle(id, self._stores).logs(), showing.MAX_TEXT_CHARS
        end = self._hide(text[-most - _SPARE_CHARS :])[_SPARE_CHARS * (len(text) > most + _SPARE_CHARS) :]
        return {"text": showing.end_of(end, most), "cut": len(text) > most}

    def output(self, id: str) -> dict[str, Any]:
        most, data = showing.MAX_TEXT_CHARS, bytearray()
        for piece in JobHandle(id, self._stores).accept_partial().text():
            data += piece[: most + _SPARE_CHARS - len(data)]
            if len(data) == most + _SPARE_CHARS:
                break
        text = self._hide(data.decode(errors="surrogateescape"))
        text = text[: -_SPARE_CHARS if len(data) == most + _SPARE_CHARS else None]
        lines = text.removesuffix("\n").split("\n", MAX_OUTPUT_LINES)
        return {
            "text": showing.start_of("\n".join(lines[:MAX_OUTPUT_LINES]), most),
            "cut": len(data) > most or len(lines) > MAX_OUTPUT_LINES,
        }

    def cancel(self, id: str) -> None:
        JobHandle(id, self._stores).cancel()

    @cached_property
    def _stores(self) -> Stores:
        """The store, opened on first use, so that one that is down breaks only the view of jobs."""
        return open_stores(self._store)

    def _text(self, text: str) -> str:
        return showing.start_of(self._hide(text), 1000)

    def _hide(self, text: str) -> str:
        return _PASSWORD.sub(
            r"\1\2***", text.replace(self._own_password, ":***@") if self._own_password else text
        )


def phase_figures(phase: status.PhaseStatus) -> dict[str, Any]:
    return {
        "done": len(phase.done),
        "total": phase.total,
        "records_in": sum(task.records_in for task in phase.done),
        "records_out": sum(task.records_out for task in phase.done),
        "records": _bars({task.task: task.records_in for task in phase.done}, phase.total),
        "seconds": _bars({task.task: task.seconds for task in phase.done}, phase.total),
    }


def _bars(by_task: dict[int, float], total: int) -> dict[str, Any] | None:
    """Return the bars of a chart. With many tasks, each is the largest of a run, so that outliers show."""
    if not any(by_task.values()):
        return None
    step = -(-total // MAX_BARS)
    runs = ([t for t in range(start, start + step) if t in by_task] for start in range(0, total, step))
    largest = (max(run, key=by_task.__getitem__, default=None) for run in runs)
    bars = [None if task is None else (task, by_task[task]) for task in largest]
    return {"bars": bars, "step": step, "mean": statistics.fmean(by_task.values())}


def _listed(items: list[Any], row: Callable[[Any], list[str]]) -> dict[str, Any]:
    return {"rows": [row(item) for item in items[:MAX_LISTED]], "total": len(items)}
