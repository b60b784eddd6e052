"""The life of a stored job: it is created, activated, cancelled, cleaned up and removed."""

import hashlib
import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from p2pmr.errors import BadInput, UnknownJob
from p2pmr.jobs.lifecycle import overwriting, visibility
from p2pmr.jobs.publishing import open_output, publish, using_output
from p2pmr.jobs.state import partial, pinning, plan
from p2pmr.jobs.state.job_records import JobRecords, spec_key
from p2pmr.jobs.state.progress import Phase
from p2pmr.jobs.state.records import Limits, MapInput, Published, Spec, dump, load
from p2pmr.jobs.stores import StoreFull, Stores
from p2pmr.jobs.stores.folder import FolderFiles

INDEX = "index"
"""The table of all jobs. Each job also has a table and a queue of its own, named by its id."""


def job_ids(stores: Stores, kind: str = "job") -> list[str]:
    """Return the ids of all jobs, the oldest first. The kind "active" gives those that need a worker."""
    found = stores.status.scan(INDEX, f"{kind}/")
    return [key.split("/")[1] for key in sorted(found, key=lambda key: load(found[key], float))]


def output_holder(stores: Stores, output: bytes) -> "StoredJob | None":
    """Return the job that has claimed an output, if it still exists."""
    if record := stores.status.get(INDEX, output_key(output)):
        job = StoredJob(stores, load(record, str))
        with suppress(UnknownJob):
            job.phase()
            return job
        stores.status.delete(INDEX, output_key(output))
    return None


def output_key(output: bytes) -> str:
    return f"output/{hashlib.sha256(output).hexdigest()}/"


class Revision(NamedTuple):
    """The code that a retry brings, or the tasks of peers that came late."""

    spec: Spec
    is_other_code: bool
    unlike_stages: list[int]
    """The map stages whose results do not go together with those of this code."""


class StoredJob(JobRecords):
    """A job in its stores. The methods for its phases, commits and tickets are those of `JobRecords`."""

    @property
    def output(self) -> publish.Output:
        return open_output(self.spec.output)

    @property
    def scratch(self) -> Path:
        return self.stores.scratch / self.id

    def create(self, spec: Spec, inputs: list[MapInput], limits: Limits) -> None:
        """Store the job. No worker sees it before `activate`."""
        self.spec = spec
        self._status.check_keeps_records()
        visibility.mark(self)
        self._status.put(self.id, "spec", dump(spec))
        self._status.put(self.id, "inputs", dump(inputs))
        self._status.put(self.id, "phase/000000", dump(plan.first_phase(spec.stages, limits, self.now())))
        self._status.put(INDEX, f"job/{self.id}/", dump(spec.created))

    def activate(
        self,
        limits: Limits | None = None,
        installed: list[str] | None = None,
        revision: Revision | None = None,
    ) -> None:
        """Queue the tasks that are left or were given up, so that workers start or resume the job."""
        if self.may_run_elsewhere and (state := self.phase().state) != "done":
            visibility.mark_again(self, is_running=state == "running")
        self._list_as_active()
        phase = self.phase()
        if phase.state == "done":
            return
        if phase.state != "running" or limits not in (None, phase.limits) or installed or revision:
            self._status.delete(self.id, "refusal/")
            self.open_phase(self._resumed(phase, limits or phase.limits, installed, revision))
            # Again, for a worker may have found the job ended and cleaned up in between.
            visibility.mark(self)
            self._list_as_active()
        else:
            for worker in self.live_and_vanished()[1]:  # so that no number of resumes fails a job
                self.leave(worker.name)
            self.drop_queues()
            self.queue_tickets(phase, sorted(set(phase.open_tasks) - self.committed(phase)))

    def _resumed(
        self, phase: Phase, limits: Limits, installed: list[str] | None, revision: Revision | None
    ) -> Phase:
        """Return the phase that resumes the job, having stored what it needs and ended what it replaces."""
        resumed = plan.resumed(phase, self.committed(phase), limits, installed, self.now())
        again: dict[int, Collection[int]] = {**self.given_up(resumed)}
        if revision:
            self._status.put(self.id, spec_key(revision.spec.revision), dump(revision.spec))
            resumed = partial.with_code(resumed, revision.spec.revision, revision.is_other_code)
            again |= {stage: range(self.spec.stages[stage].tasks) for stage in revision.unlike_stages}
        resumed = partial.reopened(self.spec.stages, resumed, again)
        if revision:
            resumed = pinning.widened_phase(revision.spec.stages, resumed)
        if resumed.publication != phase.publication:
            self._end_publication(phase)
        return resumed

    def _end_publication(self, phase: Phase) -> None:
        """Shut out the late publishers of an output that a retry may replace, and note what it holds."""
        name = publish.name_of(self.id, phase)
        self.files.put(publish.fence(self.id, name), [b"1"])
        with using_output(self.spec.output, tidying=True) as output:
            if output.has_begun(name):
                if phase.state != "partial":
                    if objection := overwriting.objection(self, True):
                        raise BadInput(objection)
                    output.clear_staging(name)
                overwriting.note_published(self, name)
            output.clear_staging(name, finish=False)

    def mark_for_cluster(self) -> None:
        """Mark the job as one for a cluster, whose containers may share only an embedded store."""
        if not self.may_run_elsewhere:
            self._status.put(self.id, "spread", dump(True))
            visibility.mark(self)

    def mark_attended(self) -> None:
        """Record that somebody now waits for a job that was only submitted."""
        self._status.put(self.id, "attended", dump(True))

    def cancel(self, why: str = "") -> None:
        while (phase := self.phase()).state == "running":
            try:
                self.end(phase, "cancelled", why)
            except StoreFull:  # the record grows with the tasks, and their tickets make room for it
                self.drop_queues()
                self.end(phase, "cancelled", why)
        self.clean_up()

    def hand_output_to(self, successor: str) -> None:
        """End the job for good, as another has taken over its output. Its data goes; its logs stay."""
        self._status.put(self.id, "replaced", dump(successor))
        self.cancel(f"job {successor} took over its output")

    def successor(self) -> str:
        """Return the job that replaced this one, if any did."""
        return load(record, str) if (record := self._status.get(self.id, "replaced")) else ""

    def clean_up(self) -> None:
        """Delete what an ended job no longer needs. It can be repeated, and the job is active until then."""
        phase = self.phase()
        if (state := phase.state) == "running":
            return
        self.drop_queues()
        visibility.unmark(self)
        if state == "done":
            self._delete_data(is_done=True)
            self._status.delete(self.id, "inputs")
            if not (self.spec.attended or self._status.get(self.id, "attended")):
                self.release_output()
        elif self.successor():  # which clears what this job has staged in the output
            self._delete_files()
            shutil.rmtree(self.scratch, ignore_errors=True)
            self._status.delete(self.id, "inputs")
        elif state == "partial":  # which keeps its data for a retry
            self._end_publication(phase)
        self._status.delete(INDEX, f"active/{self.id}/")
        if self.phase().state == "running":  # resumed meanwhile
            visibility.mark(self)
            self._list_as_active()

    def has_output(self) -> bool:
        """Return whether the job is done or partial, and its output still holds what it put there."""
        phase = self.phase()
        with using_output(self.spec.output) as output:
            if phase.state not in ("done", "partial"):
                return False
            names = {part for table in self.tables(phase).values() for part in table.parts}
            held = output.contents() if any("/" in name for name in names) else output.entries()
            marker = publish.PARTIAL if phase.is_partial else publish.SUCCESS
            is_whole = {marker, *names, *self.pair_parts(phase)} <= set(held)
            return is_whole and output.stamp() == self.commit_of(phase, phase.stage, 0).stamp

    def tables(self, done: Phase) -> dict[str, Published]:
        """Return the side outputs by name, and under the empty name the output itself if it has rows."""
        return {table.name: table for table in self.commit_of(done, done.stage, 0).published}

    def pair_parts(self, done: Phase) -> list[str]:
        """Return the names of the parts that hold pairs."""
        commits = () if "" in self.tables(done) else self.commits(done, len(self.spec.stages) - 2).values()
        return list(publish.parts_by_name(commits, self.spec.settings))

    def claim_output(self) -> bool:
        """Claim the output for this job, and return False if another job holds it."""
        return self._status.put_if_absent(INDEX, output_key(self.spec.output), dump(self.id)) == dump(self.id)

    def release_output(self) -> None:
        """Give up the claim on the output. After this, the same command starts a new job."""
        key = output_key(self.spec.output)
        if (holder := self._status.get(INDEX, key)) and load(holder, str) == self.id:
            self._status.delete(INDEX, key)

    def remove(self) -> None:
        try:
            self.cancel()
        except StoreFull:  # its files may be what fills the store's disk
            self._delete_data()
            with suppress(StoreFull):  # workers also stop when they find its records gone
                self.cancel()
        self._delete_data()
        # Tidying up passes over what cannot be deleted. Here, the job stays listed until all is gone.
        self.files.delete_wholly(self.id)
        FolderFiles(self.stores.scratch).delete_wholly(self.id)
        self.release_output()
        self._status.delete(INDEX, f"job/{self.id}/")
        self.forget()

    def forget(self) -> None:
        """Delete the job's records and queue, also those that a late worker wrote after its removal."""
        if "spec" in vars(self):
            visibility.unmark(self)
            self._delete_data()
        self.drop_queues()
        self._status.delete(INDEX, f"active/{self.id}/")
        self._status.delete(self.id, "")

    def _list_as_active(self) -> None:
        self._status.put(INDEX, f"active/{self.id}/", dump(self.spec.created))

    def _delete_files(self) -> None:
        self.files.delete(self.id)
        if self._phase and (self._phase.publication or self._phase.is_partial):
            self.files.delete(publish.fences(self.id))  # only now that no part can be fetched

    def _delete_data(self, *, is_done: bool = False) -> None:
        # In this order: a late publisher finds no parts, and so cannot stage the output again.
        self._delete_files()
        with using_output(self.spec.output, tidying=True) as output:
            name = publish.name_of(self.id, self._phase)
            is_midway = not is_done and output.has_begun(name)
            output.clear_staging(name, finish=is_midway and not overwriting.objection(self, True))
        shutil.rmtree(self.scratch, ignore_errors=True)
