"""One job's records in the stores, and the moves that any process may make on them."""

import errno
import hashlib
import os
import shutil
import socket
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from pathlib import Path
from typing import TypeVar

from p2pmr.bulk import plan, publish, reach
from p2pmr.bulk.records import (
    Attempt,
    Commit,
    Limits,
    MapInput,
    Phase,
    Presence,
    Spec,
    State,
    Ticket,
    dump,
    load,
)
from p2pmr.bulk.stores import Files, Stores
from p2pmr.errors import StoreError, UnknownJob

T = TypeVar("T")
INDEX = "index"
"""The table of all jobs. Each job also has a table and a queue of its own, named by its id."""
_TRUSTED_SECONDS = 5.0
"""A store that falls back to a snapshot may get another phase of the same number, so one is read again."""


def job_ids(stores: Stores, kind: str = "job") -> list[str]:
    """Oldest first. The kind "active" gives those that workers should look at."""
    found = stores.status.scan(INDEX, f"{kind}/")
    return [key.split("/")[1] for key in sorted(found, key=lambda key: load(found[key], float))]


def output_key(output: bytes) -> str:
    return f"output/{hashlib.sha256(output).hexdigest()}/"


@cache
def process_space() -> str:
    """Equal where a process id means the same, which the name of a host or a container does not promise."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text() + os.readlink("/proc/self/ns/pid")
    except OSError:
        return socket.gethostname()


def is_live(worker: Presence, now: float) -> bool:
    if worker.expires < now:
        return False
    if worker.host == process_space():  # no need to wait out the lease of a process that is gone
        try:
            os.kill(worker.pid, 0)
        except OSError as error:
            return isinstance(error, PermissionError)
    return True


class Ledger:
    def __init__(self, stores: Stores, job: str) -> None:
        self.stores, self.id = stores, job
        self._status = stores.status
        self._phase: Phase | None = None
        self._phase_read = 0.0
        self._commits: dict[tuple[int, int], Commit] = {}

    def create(self, spec: Spec, inputs: list[MapInput], limits: Limits) -> None:
        """Store the job. No worker sees it before `activate`."""
        self.spec = spec
        reach.mark(self)
        self._status.put(self.id, "spec", dump(spec))
        self._status.put(self.id, "inputs", dump(inputs))
        self._status.put(self.id, "phase/000000", dump(plan.first_phase(spec.stages, limits, self.now())))
        self._status.put(INDEX, f"job/{self.id}/", dump(spec.created))

    def activate(self, limits: Limits | None = None) -> None:
        """Have workers take the job up, also after it failed or was cancelled."""
        if self.is_spread and (state := self.phase().state) != "done":
            reach.mark_again(self, is_running=state == "running")
        self._status.put(INDEX, f"active/{self.id}/", dump(self.spec.created))
        phase = self.phase()
        if phase.state == "done":
            return
        if phase.state != "running" or limits not in (None, phase.limits):
            self.open(plan.resumed(phase, self.committed(phase), limits or phase.limits, self.now()))
            # Again, for a worker may have found the job ended and put it away in between.
            reach.mark(self)
            self._status.put(INDEX, f"active/{self.id}/", dump(self.spec.created))
        else:
            self.stores.queue.drop(self.id)
            self.send(phase, sorted(set(phase.open_tasks) - self.committed(phase)))

    @property
    def is_spread(self) -> bool:
        """Whether its workers may see other folders than its submitter does."""
        return self.stores.is_shared or self._status.get(self.id, "spread") is not None

    def spread(self) -> None:
        """Before a cluster gets the job. Its containers may share an embedded store and nothing else."""
        if not self.is_spread:
            self._status.put(self.id, "spread", dump(True))
            reach.mark(self)

    def attend(self) -> None:
        """Somebody now waits for a job that was only submitted."""
        self._status.put(self.id, "attended", dump(True))

    def check_inputs(self) -> None:
        """End the job if the store has lost what it needs to begin again."""
        phase = self.phase()
        if phase.state == "running" and not phase.stage and self._status.get(self.id, "inputs") is None:
            self.end(
                phase, "failed", "the store has lost the list of its inputs; remove the job and run it again"
            )

    def now(self) -> float:
        return self._status.now()

    @contextmanager
    def using_output(self, *, tidying: bool = False) -> Iterator[publish.Output]:
        try:
            yield self.output
        except OSError as error:
            if not (tidying and error.errno == errno.ENXIO):  # its whole bucket is gone
                raise StoreError(f"cannot use the output {self.output.location}: {error.strerror}") from None

    @cached_property
    def output(self) -> publish.Output:
        return publish.at(self.spec.output)

    @cached_property
    def spec(self) -> Spec:
        return self._need("spec", Spec)

    @cached_property
    def inputs(self) -> list[MapInput]:
        return self._need("inputs", list[MapInput])

    @cached_property
    def files(self) -> Files:
        return self.stores.open_files(os.fsdecode(self.spec.files_url))

    @property
    def scratch(self) -> Path:
        return self.stores.scratch / self.id

    def phase(self) -> Phase:
        """The latest."""
        keys = self._status.keys(self.id, "phase/")
        if not keys:
            raise self._unknown()
        phase, is_old = self._phase, time.monotonic() - self._phase_read > _TRUSTED_SECONDS
        if phase is None or is_old or keys[-1] != f"phase/{phase.number:06}":
            phase, self._phase_read = self._need(keys[-1], Phase), time.monotonic()
            if phase != self._phase:
                self._phase, self._commits = phase, {}
        return phase

    def open(self, proposed: Phase) -> None:
        """Close the phase before `proposed`, unless somebody has."""
        record = dump(proposed)
        won = self._status.put_if_absent(self.id, f"phase/{proposed.number:06}", record) == record
        if won and proposed.state == "running":
            self.send(proposed, proposed.open_tasks)

    def end(self, phase: Phase, state: State, error: str = "") -> None:
        self.open(plan.ended(phase, self.committed(phase), state, error, self.now()))

    def cancel(self, why: str = "") -> None:
        while (phase := self.phase()).state == "running":
            self.end(phase, "cancelled", why)
        self.put_away()

    def send(self, phase: Phase, tasks: Iterable[int], *, second: bool = False) -> None:
        if tickets := [dump(Ticket(phase.number, task, second)) for task in tasks]:
            self.stores.queue.send(self.id, tickets)

    def claim_second_attempt(self, phase: Phase, task: int, worker: str) -> bool:
        mine = dump([worker, self.now()])
        return self._status.put_if_absent(self.id, f"second/{phase.number}/{task}", mine) == mine

    def commit(self, phase: Phase, task: int, commit: Commit) -> bool:
        """By the stored record, because a store's own retry can lose to its first try."""
        stored = self._status.put_if_absent(self.id, f"commit/{phase.number}/{task}", dump(commit))
        return load(stored, Commit).attempt == commit.attempt

    def is_committed(self, phase: Phase, task: int) -> bool:
        return self._status.get(self.id, f"commit/{phase.number}/{task}") is not None

    def committed(self, phase: Phase) -> set[int]:
        return {int(key.rpartition("/")[2]) for key in self._status.keys(self.id, f"commit/{phase.number}/")}

    def commits(self, phase: Phase, stage: int) -> dict[int, Commit]:
        """The commits that count as of `phase`, in order of task."""
        found = self._surviving(phase, stage)
        if any(won is not None and task not in found for task, won in enumerate(phase.winners[stage])):
            self.phase()  # raises if the job was removed meanwhile
            raise MissingRecord(
                f"the store has lost commits of job {self.id}; resume the job, or run it again"
            )
        return found

    def redo_what_is_lost(self, phase: Phase, stages: int) -> bool:
        """Whether any of the first `stages` had to be opened again. If not, their `commits` fit together."""
        self._commits = {}
        commits = [self._surviving(phase, stage) for stage in range(stages)]
        if unsound := plan.first_unsound(self.spec.stages, phase, commits):
            self.phase()  # raises if the job was removed meanwhile
            self.open(plan.after_loss(phase, self.committed(phase), *unsound, self.now()))
        return bool(unsound)

    def _surviving(self, phase: Phase, stage: int) -> dict[int, Commit]:
        winners = phase.winners[stage]
        wanted = [(phase.number if won is None else won, task) for task, won in enumerate(winners)]
        for number in {number for number, task in wanted if (number, task) not in self._commits}:
            for key, record in self._status.scan(self.id, f"commit/{number}/").items():
                if (place := (number, int(key.rpartition("/")[2]))) not in self._commits:
                    self._commits[place] = load(record, Commit)
        return {
            task: self._commits[number, task] for number, task in wanted if (number, task) in self._commits
        }

    def commit_of(self, phase: Phase, stage: int, task: int) -> Commit:
        """Of a stage that is complete."""
        return self._need(f"commit/{phase.winners[stage][task]}/{task}", Commit)

    def note_attempt(self, phase: Phase, attempt: Attempt, log: bytes = b"") -> None:
        if log:
            self._status.put(self.id, f"log/{attempt.id}", dump(log))
        self._status.put(self.id, f"attempt/{phase.number}/{attempt.task}/{attempt.id}", dump(attempt))

    def attempts(self, prefix: str = "") -> list[Attempt]:
        return sorted(self._all(f"attempt/{prefix}", Attempt), key=lambda attempt: attempt.began)

    def logs(self) -> dict[str, bytes]:
        found = self._status.scan(self.id, "log/")
        return {key.removeprefix("log/"): load(record, bytes) for key, record in found.items()}

    def note_presence(self, worker: Presence) -> None:
        self._status.put(self.id, f"worker/{worker.name}/", dump(worker))

    def leave(self, worker: str) -> None:
        self._status.delete(self.id, f"worker/{worker}/")

    def workers(self) -> list[Presence]:
        now = self.now()  # taken first, so that a slow read makes nobody look dead
        return [worker for worker in self._all("worker/", Presence) if is_live(worker, now)]

    def put_away(self) -> None:
        """Tidy up after a job that has ended. Repeatable, and the job stays active until it is through."""
        state = self.phase().state
        if state == "running":
            return
        self.stores.queue.drop(self.id)
        reach.unmark(self)
        if state == "done":
            self._delete_data()
            self._status.delete(self.id, "inputs")
            if not (self.spec.attended or self._status.get(self.id, "attended")):
                self.release_output()
        self._status.delete(INDEX, f"active/{self.id}/")
        if self.phase().state == "running":  # resumed meanwhile
            reach.mark(self)
            self._status.put(INDEX, f"active/{self.id}/", dump(self.spec.created))

    def has_output(self) -> bool:
        """Whether the job is done, and its output folder still holds what it put there."""
        phase = self.phase()
        with self.using_output() as output:
            return (
                phase.state == "done"
                and {publish.SUCCESS, *self.part_names(phase)} <= set(output.entries())
                and output.stamp() == self.commit_of(phase, phase.stage, 0).stamp
            )

    def part_names(self, done: Phase) -> list[str]:
        commits = self.commits(done, len(self.spec.stages) - 2).values()
        return list(publish.parts_by_name(commits, self.spec.settings))

    def release_output(self) -> None:
        """After this, the same command is a new job."""
        key = output_key(self.spec.output)
        if self._status.get(INDEX, key) == dump(self.id):
            self._status.delete(INDEX, key)

    def remove(self) -> None:
        self.cancel()
        self._delete_data()
        self.release_output()
        self._status.delete(INDEX, f"job/{self.id}/")
        self.forget()

    def forget(self) -> None:
        """Also for what a late worker wrote after the job was removed."""
        if "spec" in vars(self):
            reach.unmark(self)
            self._delete_data()
        self.stores.queue.drop(self.id)
        self._status.delete(INDEX, f"active/{self.id}/")
        self._status.delete(self.id, "")

    def _delete_data(self) -> None:
        # In this order: a late publisher finds no parts, and so cannot stage the output again.
        self.files.delete(self.id)
        with self.using_output(tidying=True) as output:
            output.clear_staging(self.id)
        shutil.rmtree(self.scratch, ignore_errors=True)

    def _all(self, prefix: str, kind: type[T]) -> list[T]:
        return [load(record, kind) for record in self._status.scan(self.id, prefix).values()]

    def _need(self, key: str, kind: type[T]) -> T:
        record = self._status.get(self.id, key)
        if record is None:
            if self._status.get(self.id, "spec") is None:
                raise self._unknown()
            raise MissingRecord(f"job {self.id} has no record {key!r}")
        return load(record, kind)

    def _unknown(self) -> UnknownJob:
        if self._phase:
            return UnknownJob(
                f"job {self.id} is gone from {self.stores.url}: it was removed, or the store lost its data"
            )
        return UnknownJob(f"no job {self.id!r} in {self.stores.url}; see `p2pmr job list`")


class MissingRecord(StoreError):
    """A record is gone, as the inputs are once a job is done, or as any may be when a store fails."""
