"""Jobs for the page, through `JobHandle`. The store's password is hidden in all text from it."""

import asyncio
import contextlib
import os
import re
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import cached_property
from typing import Any
from urllib.parse import unquote

from p2pmr import values
from p2pmr.errors import BadInput, Error, StoreError
from p2pmr.jobs import status
from p2pmr.jobs.handle import JobHandle
from p2pmr.jobs.lifecycle import stored_job
from p2pmr.jobs.stores import Stores, open_stores
from p2pmr.ui import showing, skew, wording

MAX_JOBS = 200
MAX_LISTED = 200
"""The most workers, attempts or counters that are shown of a job."""
MAX_OUTPUT_LINES = 1000
_SPARE_CHARS = 4096
"""Read past a limit, so that no cut falls inside a password before it is hidden."""
_LEAST_BARE_CHARS = 8
"""A shorter password is hidden only in a URL, since elsewhere it is likely to be some other word."""


class Jobs:
    def __init__(self, store: str | None) -> None:
        self._store, self._stopping = store, asyncio.Event()
        self._password = _password_pattern(store or os.environ.get("P2PMR_STORE", ""))

    async def ask(self, method: Callable[..., Any], *arguments: str) -> Any:
        """Call one of the methods below in a thread, and hide the password in its errors."""
        answer, stopping = _in_daemon_thread(method, *arguments), asyncio.create_task(self._stopping.wait())
        try:
            await asyncio.wait([answer, stopping], return_when=asyncio.FIRST_COMPLETED)
            if not answer.done():
                raise StoreError("the dashboard has ended")
            return answer.result()
        except Error as error:
            error.args = (wording.OF_JOBS(self._hide(str(error))),)
            raise
        finally:
            answer.cancel()
            stopping.cancel()

    def stop_waiting(self) -> None:
        """End the calls that wait for the store, which takes a minute to give up."""
        self._stopping.set()

    def newest(self) -> dict[str, Any]:
        ids, jobs = stored_job.job_ids(self._stores), []
        for id in reversed(ids[-MAX_JOBS:]):
            with contextlib.suppress(BadInput):  # removed just now
                job = JobHandle(id, self._stores).stored_job
                summary = {key: self._text(str(text)) for key, text in status.summary(job).items()}
                if summary["state"] == "running" and not job.workers():
                    summary["state"] = "no workers"
                phase, done, total = status.progress(job)[-1]
                jobs.append(summary | {"phase": self._text(phase), "done": done, "total": total})
        return {"jobs": jobs, "total": len(ids)}

    def details(self, id: str) -> dict[str, Any]:
        job = JobHandle(id, self._stores)
        found, now, text = job.status(), job.stored_job.now(), self._text
        reworded = wording.OF_JOBS
        counters = [(group, *item) for group, counts in found.counters.items() for item in counts.items()]
        setbacks = [each for each in reversed(found.attempts) if each.outcome not in ("won", "running")]
        return {
            "job": text(found.job),
            "state": found.state,
            "output": text(found.output),
            "elapsed": found.elapsed,
            "error": showing.end_of(self._hide(reworded(found.error))),
            "notes": [text(reworded(note)) for note in (*found.notes[:10], found.older_code) if note],
            "phases": [
                {
                    "name": text(phase.name),
                    **skew.figures(phase, [a for a in found.attempts if a.stage == stage], now),
                }
                for stage, phase in enumerate(found.phases)
            ],
            "workers": _listed(found.workers, lambda w: [text(w.name), text(w.activity), f"{w.seconds:.1f}"]),
            "setbacks": _listed(
                setbacks,
                lambda a: [
                    text(f"{found.phases[a.stage].name} {a.task}"),
                    text(a.worker),
                    a.outcome,
                    f"{a.seconds:.2f}",
                    text(reworded(a.error).rstrip().rpartition("\n")[2]),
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
        return self._password.sub("***", text) if self._password else text


def _password_pattern(store: str) -> re.Pattern[str] | None:
    """Return a pattern for the password in a store's URL, as it is written there and decoded."""
    given = re.search(r"://[^:]*:(.+)@|[?&]password=([^&]+)", store, re.S)
    if not given:
        return None
    written = given[1] or given[2]
    either = f"(?:{re.escape(written)}|{re.escape(unquote(written))})"
    is_long = len(unquote(written)) >= _LEAST_BARE_CHARS
    return re.compile(either if is_long else f"(?<=:){either}(?=@)|(?<=password=){either}")


def _in_daemon_thread(function: Callable[..., Any], *arguments: str) -> asyncio.Future[Any]:
    """Start a call that, unlike one of `asyncio.to_thread`, does not hold up the end of the process."""
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()

    def call() -> None:
        try:
            future.set_result(function(*arguments))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=call, daemon=True).start()
    return asyncio.wrap_future(future)


def _listed(items: list[Any], row: Callable[[Any], list[str]]) -> dict[str, Any]:
    return {"rows": [row(item) for item in items[:MAX_LISTED]], "total": len(items)}
