"""`p2pmr.map`: finds which items have no result yet, runs those as a job, and gathers the results."""

import math
import os
import pickle
import sys
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from functools import partial
from typing import Any, Literal

from p2pmr import values
from p2pmr.common import logs
from p2pmr.errors import BadInput, Error, ItemError, StoreError
from p2pmr.jobs import launch
from p2pmr.jobs.calls import digests
from p2pmr.jobs.calls.child import RESULT
from p2pmr.jobs.calls.results import Results
from p2pmr.jobs.handle import JobHandle
from p2pmr.jobs.items import listed
from p2pmr.jobs.lifecycle.stored_job import StoredJob
from p2pmr.jobs.mapping import failures, inline, submitting
from p2pmr.jobs.mapping.batches import batches
from p2pmr.jobs.mapping.kept import UNFINISHED, Name
from p2pmr.jobs.mapping.progress import Bar
from p2pmr.jobs.signals import exiting_on_signals
from p2pmr.jobs.state.job_records import new_job_id
from p2pmr.jobs.stores import Location, files_location, open_stores
from p2pmr.jobs.workers.call_runner import AWAITED
from p2pmr.jobs.workers.engine import Bundle, OneOrMore, Placement
from p2pmr.process.resources import cores

CLUSTER_WORKERS = 32
"""Batches are cut for at least this many workers on a cluster, whose size may change."""


def map(
    f: Callable[..., Any],
    items: Iterable[Any],
    *,
    retries: int = 2,
    timeout: float | None = None,
    on_error: Literal["raise", "record"] = "raise",
    name: str | None = None,
    progress: bool | None = None,
    workers: int | None = None,
    engine: str = "local",
    address: OneOrMore = None,
    on: OneOrMore = None,
    bundle: Bundle = None,
    store: Location | None = None,
    files: Location | None = None,
) -> list[Any]:
    """Return `[f(item) for item in items]`, computed by workers. An interrupted call resumes.

    Args:
        f: any callable. A class with `__call__`, or a partial of one, is made once by each worker.
        retries: how often an item is tried again after it raises, crashes or times out.
        timeout: the seconds that one try of one item may take.
        on_error: once all items have run, "raise" raises the `ItemError` of the first that failed, and
            "record" returns an `ItemError` in the place of each.
        name: keeps the results by item, so that a later call runs only the new and the failed.
        progress: whether to show a bar. By default it shows in a terminal and in a notebook.
        engine: "local", "inline" (in this thread, for a debugger), "pool", "ray" or "dask".
        workers, address, on, bundle, store, files: as for `run_job`.
    """
    placement = Placement(engine, workers, address, on, bundle)
    _check(f, items, retries, timeout, on_error, name, placement)
    if not (given := listed(items) if hasattr(items, "columns") else list(items)):
        return []
    sweep = _Sweep(f, given, name, store, files)
    with exiting_on_signals(), closing(sweep):
        sweep.take_earlier_results()
        if sweep.missing:
            sweep.run(placement, retries, timeout, progress)
    if sweep.failed and on_error == "raise":
        raise failures.to_raise(sorted(sweep.failed, key=lambda error: error.index), sweep.values)
    return sweep.values


def _check(
    f: Any, items: Any, retries: Any, timeout: Any, on_error: Any, name: Any, placement: Placement
) -> None:
    workers = placement.workers
    rules = {
        f"the first argument must be a function, not a {type(f).__name__}": callable(f),
        f"the second argument must be a list or another iterable, not a {type(items).__name__}": (
            hasattr(items, "__iter__") or hasattr(items, "__getitem__")
        ),
        "retries must be a whole number, 0 or more": isinstance(retries, int) and 0 <= retries < 1 << 63,
        "timeout must be a number of seconds above 0, or None": timeout is None
        or (isinstance(timeout, int | float) and timeout > 0),
        'on_error must be "raise" or "record"': on_error in ("raise", "record"),
        f"name must be a text that is not empty and does not start with {UNFINISHED!r}": name is None
        or (isinstance(name, str) and name and not name.startswith(UNFINISHED)),
        "workers must be a whole number, or None for one on each core": workers is None
        or (isinstance(workers, int) and workers >= 0),
        'engine="inline" runs in this thread, so it takes no timeout, address, on or bundle': (
            placement.engine != "inline" or (timeout, *placement[2:]) == (None,) * 4
        ),
    }
    for rule, holds in rules.items():
        if not holds:
            raise BadInput(rule)


class _Sweep:
    """One call. Without a name it makes one up from the function and the items, and removes it at the end."""

    def __init__(
        self, f: Any, items: list[Any], name: str | None, store: Location | None, files: Location | None
    ) -> None:
        self._f, self._items, self._is_named = f, items, name is not None
        self._function, self._job = submitting.captured(f), new_job_id()
        try:
            keys = digests.item_keys(items) if name else [b"%d" % index for index in range(len(items))]
            identity = b"" if name else digests.digest([self._function.digest, os.getcwd(), items])
        except Exception:
            submitting.check_items(items)
            raise
        self.values: list[Any] = [None] * len(items)
        self.failed: list[ItemError] = []
        self.missing = {key: index for index, key in enumerate(keys)}
        """The position of each item that has no answer yet, by key."""
        self._stores = open_stores(store)
        self._files_url = os.fsencode(files_location(files or self._stores.default_files))
        join = partial(Name.join, self._stores, job=self._job, files_url=self._files_url)
        self._name = join(name or f"{UNFINISHED}{self._function.title}-{identity.hex()[:24]}")
        if self._name.other_calls() and not name:  # the same call is at work, and this one must run too
            self._name.leave()
            self._name = join(f"{UNFINISHED}{self._function.title}-{self._job}")

    @property
    def _results(self) -> Results:
        return self._name.results

    def take_earlier_results(self) -> None:
        """Fill in the results that the store has, and say what the user would not expect."""
        older = 0
        for saved in self._results.saved().values():
            for key, answer in self._results.answers(saved).items() if self.missing else ():
                if key in self.missing and answer[:1] == RESULT:
                    with suppress(Exception):  # as when its class is gone; the item is then run again
                        self.values[self.missing[key]] = pickle.loads(answer[1:])
                        del self.missing[key]
                        older += saved.code != self._function.digest
        kept, name = len(self._items) - len(self.missing), self._name.entry.name
        if older:
            logs.warning(
                f"{older:,} of the {kept:,} results kept under {name!r} came from older code; "
                f"p2pmr.remove_kept({name!r}) has them run again"
            )
        elif kept and not self._is_named:
            logs.warning(
                f"resuming an interrupted call, which had done {kept:,} of {len(self._items):,} items"
            )

    def run(self, placement: Placement, retries: int, timeout: float | None, progress: bool | None) -> None:
        """Run the missing items as a job, and fill in their answers."""
        total, job = len(self._items), StoredJob(self._stores, self._job)
        title = values.printable(self._name.entry.name, keep="") if self._is_named else self._function.title
        bar = Bar(title, total, total - len(self.missing), self._count, progress)

        def watch() -> None:
            self._name.renew()
            bar.update()

        submit = partial(self._submit, job, placement, retries, timeout if timeout != math.inf else None)
        AWAITED.add(job.id)
        with closing(bar):
            if placement.engine == "inline":
                handle = submit()
                inline.run(job, self._f, {key: self._items[at] for key, at in self.missing.items()}, watch)
                handle.wait()
            else:
                launch.run(
                    placement, submit, lambda handle, engine: handle.finish_with(engine, watch), warm=0
                )
        for printed in job.logs().values():  # by workers in other processes
            print(printed.decode(errors="replace"), end="", file=sys.stderr)
        self._take_answers()

    def close(self) -> None:
        """Remove the job, and the results too unless they have a name or can serve to resume the call."""
        AWAITED.discard(self._job)
        with suppress(*[Error] * bool(self.missing)):  # which would hide why the call has failed
            self._name.leave()
            if self._is_named or self.missing:
                self._results.drop_failures(self._job)
                if self._results.saved() or self._name.other_calls():
                    return
            self._name.remove()

    def _submit(self, job: StoredJob, placement: Placement, retries: int, timeout: float | None) -> JobHandle:
        keys, workers = list(self.missing), placement.workers
        if placement.engine == "inline":
            groups = [list(range(len(keys)))]
        elif placement.engine == "local" and workers != 0:
            groups = batches(len(keys), workers or cores())
        else:
            groups = batches(len(keys), max(workers or 0, CLUSTER_WORKERS))
        items = [self._items[index] for index in self.missing.values()]
        work = [([keys[at] for at in group], [items[at] for at in group]) for group in groups]
        submitting.submit(
            job,
            self._function,
            work,
            self._files_url,
            results=self._results.id,
            retries=retries,
            timeout=timeout,
        )
        return JobHandle(job.id, self._stores)

    def _count(self) -> tuple[int, int]:
        files = self._results.saved(f"{self._job}/").values()
        return sum(saved.succeeded + saved.failed for saved in files), sum(saved.failed for saved in files)

    def _take_answers(self) -> None:
        for saved in self._results.saved(f"{self._job}/").values():
            for key, answer in self._results.answers(saved).items():
                if (index := self.missing.pop(key, None)) is None:  # also from a worker thought dead
                    continue
                try:
                    self.values[index] = pickle.loads(answer[1:])
                except Exception as error:
                    self._fail(index, f"its result cannot be unpickled: {error}", error)
                else:
                    if answer[:1] != RESULT:
                        text, forms = self.values[index]
                        self._fail(index, text, failures.exception(forms))
        if self.missing:
            raise StoreError(
                f"the store has lost {len(self.missing):,} results; the same call runs those again"
            )

    def _fail(self, index: int, text: str, cause: BaseException | None) -> None:
        self.values[index] = error = failures.item_error(index, self._items[index], text, cause)
        self.failed.append(error)
