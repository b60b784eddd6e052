"""One call of `p2pmr.map`: finds which items have no result yet, runs those as a job, and gathers all."""

import math
import os
import pickle
import sys
from collections import Counter
from contextlib import closing, suppress
from functools import partial
from itertools import chain, starmap
from typing import Any

from p2pmr import values
from p2pmr.common import logs
from p2pmr.errors import ItemError, StoreError
from p2pmr.jobs import launch
from p2pmr.jobs.calls.child import RESULT
from p2pmr.jobs.calls.results import Results
from p2pmr.jobs.handle import JobHandle
from p2pmr.jobs.lifecycle.stored_job import StoredJob
from p2pmr.jobs.mapping import failures, inline, submitting
from p2pmr.jobs.mapping.batches import batches
from p2pmr.jobs.mapping.kept import UNFINISHED, Name
from p2pmr.jobs.mapping.progress import Bar
from p2pmr.jobs.programs import generators, packages
from p2pmr.jobs.programs.digests import Digests
from p2pmr.jobs.state.job_records import new_job_id
from p2pmr.jobs.state.records import digest
from p2pmr.jobs.stores import Location, files_location, open_stores
from p2pmr.jobs.workers.call_runner import AWAITED
from p2pmr.jobs.workers.engine import Placement

CLUSTER_WORKERS = 32
"""Batches are cut for at least this many workers on a cluster, since it may grow."""


class Sweep:
    """One call. Without a name it makes one up from the function and the items, and removes it at the end."""

    def __init__(
        self, f: Any, items: list[Any], name: str | None, store: Location | None, files: Location | None
    ) -> None:
        self._f, self._items, self._is_named = f, items, name is not None
        self._has_other_workers = False
        self._function, self._job, digests = submitting.Function(f), new_job_id(), Digests(by_name=True)
        try:
            keys = digests.keys(items) if name else [b"%d" % index for index in range(len(items))]
            of_items = b"" if name else digests.of(items)
        except Exception:
            submitting.check_items(items)
            raise
        self._function.include(items, digests)
        self.values: list[Any] = [None] * len(items)
        self.failed: list[ItemError] = []
        self.missing = {key: index for index, key in enumerate(keys)}
        """The position of each item that has no answer yet, by key."""
        self._stores = open_stores(store)
        self._files_url = os.fsencode(files_location(files or self._stores.default_files))
        installed = packages.installed() if self._function.code.packages and not name else []
        join = partial(Name.join, self._stores, job=self._job, files_url=self._files_url, installed=installed)
        identity = digest([sorted(self._function.versions.items()), os.getcwdb(), of_items]).hex()[:24]
        self._name = join(name or f"{UNFINISHED}{self._function.title}-{identity}")
        if self._name.other_calls() and not name:  # the same call is at work, and this one must run too
            self._name.leave()
            self._name = join(f"{UNFINISHED}{self._function.title}-{self._job}")
        elif not name and (changed := self._changed_since_interrupted()):
            logs.warning(f"starting afresh: the interrupted call used another version of {changed}")
            self._name.remove()
            self._name = join(self._name.entry.name)

    @property
    def _results(self) -> Results:
        return self._name.results

    def _changed_since_interrupted(self) -> str:
        """Return a variable, file or package that earlier results rest on and that has changed, if any."""
        if not (jobs := {saved.job: saved.time for saved in self._results.saved().values()}):
            return ""
        upgraded = packages.changed(self._name.entry.installed, self._function.code.packages)
        now = self._function.versions | self._function.variable_versions
        then = (saved.code for saved in self._results.saved().values())
        changed = (min((name for name, _ in code.items() ^ now.items()), default="") for code in then)
        files = starmap(self._results.changed_file, jobs.items())
        return next(filter(None, chain(changed, upgraded, files)), "")

    def take_earlier_results(self) -> None:
        """Fill in the results that the store has, and say what the user would not expect."""
        older, of_job = 0, Counter[tuple[str, float]]()
        versions = self._function.versions | self._function.variable_versions
        for saved in self._results.saved().values():
            before = len(self.missing)
            for key, answer in self._results.answers(saved).items() if self.missing else ():
                if key in self.missing and answer[:1] == RESULT:
                    with suppress(Exception):  # as when its class is gone; the item is then run again
                        self.values[self.missing[key]] = pickle.loads(answer[1:])
                        del self.missing[key]
            of_job[saved.job, saved.time] += (taken := before - len(self.missing))
            older += taken * any(versions.get(part, then) != then for part, then in saved.code.items())
        total, kept, name = len(self._items), of_job.total(), self._name.entry.name
        if not self._is_named:
            if kept:
                logs.warning(f"resuming an interrupted call, which had done {kept:,} of {total:,} items")
            return
        files = {job: file for job in +of_job if (file := self._results.changed_file(*job, quickly=True))}
        for count, why in (
            (older, "older code or other values of its variables"),
            (
                sum(of_job[job] for job in files),
                f"a call that read an older {min(files.values(), default='')}",
            ),
        ):
            if count:
                logs.warning(
                    f"{count:,} of the {kept:,} results kept under {name!r} came from {why}; "
                    f"after p2pmr.remove_kept({name!r}) all items run again"
                )

    def run(self, placement: Placement, retries: int, timeout: float | None, progress: bool | None) -> None:
        """Run the missing items as a job, and fill in their answers."""
        total, job = len(self._items), StoredJob(self._stores, self._job)
        title = values.printable(self._name.entry.name, keep="") if self._is_named else self._function.title
        bar = Bar(title, total, total - len(self.missing), self._count, progress)

        def watch() -> None:
            self._name.renew()
            bar.update()

        submit = partial(self._submit, job, retries, timeout if timeout != math.inf else None)
        AWAITED.add(job.id)
        with closing(bar):
            if placement.engine == "inline":
                handle = submit([list(range(len(self.missing)))])
                inline.run(job, self._f, {key: self._items[at] for key, at in self.missing.items()}, watch)
                handle.wait()
            else:
                with launch.choose(placement) as engine:
                    is_spread = engine.is_remote or placement.workers == 0
                    handle = submit(
                        batches(len(self.missing), max(engine.size(), CLUSTER_WORKERS * is_spread))
                    )
                    self._has_other_workers = is_spread
                    handle.finish_with(engine, watch)
        for printed in job.logs().values():  # by workers in other processes
            print(printed.decode(errors="replace"), end="", file=sys.stderr)
        self._take_answers()
        for generator in self._function.generators:  # so that the next call gets other numbers
            generators.draw(generator)

    def close(self) -> None:
        """Remove the job, and the results too unless they have a name or can serve to resume the call."""
        AWAITED.discard(self._job)
        if not (self._is_named or self.missing):
            self._name.remove()
            return
        with suppress(StoreError):  # it would hide the results, or why there are none
            self._name.leave()
            self._results.drop_failures(self._job)
            may_get_more = self.missing and self._has_other_workers  # until they notice the removal
            if not (may_get_more or self._results.saved() or self._name.other_calls()):
                self._name.remove()

    def _submit(
        self, job: StoredJob, retries: int, timeout: float | None, groups: list[list[int]]
    ) -> JobHandle:
        keys = list(self.missing)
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
