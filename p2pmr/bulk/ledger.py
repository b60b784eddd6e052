"""One job's records in the stores, and the moves that any process may make on them."""

import hashlib
import os
import shutil
import socket
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from p2pmr.bulk import plan, publish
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


def job_ids(stores: Stores, kind: str = "job") -> list[str]:
    """Oldest first. The kind "active" gives those that workers should look at."""
    found = stores.status.scan(INDEX, f"{kind}/")
    return [key.split("/")[1] for key in sorted(found, key=lambda key: load(found[key], float))]


def output_key(output: bytes) -> str:
    return f"output/{hashlib.sha256(output).hexdigest()}/"


def is_live(worker: Presence) -> bool:
    if worker.expires < time.time():
        return False
    if worker.host == socket.gethostname():  # no need to wait out the lease of a process that is gone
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
        self._commits: dict[tuple[int, int], Commit] = {}

    def create(self, spec: Spec, inputs: list[MapInput], limits: Limits) -> None:
        """Store the job. No worker sees it before `activate`."""
        self._status.put(self.id, "spec", dump(spec))
        self._status.put(self.id, "inputs", dump(inputs))
        self._status.put(self.id, "phase/000000", dump(plan.first_phase(spec.stages, limits, time.time())))
        self._status.put(INDEX, f"job/{self.id}/", dump(spec.created))

    def activate(self, limits: Limits | None = None) -> None:
        """Have workers take the job up, also after it failed or was cancelled."""
        self._status.put(INDEX, f"active/{self.id}/", dump(self.spec.created))
        phase = self.phase()
        if phase.state == "done":
            return
        if phase.state != "running" or limits not in (None, phase.limits):
            self.open(plan.resumed(phase, self.committed(phase), limits or phase.limits, time.time()))
            # Again, for a worker may have found the job ended and put it away in between.
            self._status.put(INDEX, f"active/{self.id}/", dump(self.spec.created))
        else:
            self.stores.queue.drop(self.id)
            self.send(phase, sorted(set(phase.open_tasks) - self.committed(phase)))

    def attend(self) -> None:
        """Somebody now waits for a job that was only submitted."""
        self._status.put(self.id, "attended", dump(True))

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
        if self._phase is None or keys[-1] != f"phase/{self._phase.number:06}":
            self._phase = self._need(keys[-1], Phase)
        return self._phase

    def open(self, proposed: Phase) -> None:
        """Close the phase before `proposed`, unless somebody has."""
        record = dump(proposed)
        won = self._status.put_if_absent(self.id, f"phase/{proposed.number:06}", record) == record
        if won and proposed.state == "running":
            self.send(proposed, proposed.open_tasks)

    def end(self, phase: Phase, state: State, error: str = "") -> None:
        self.open(plan.ended(phase, self.committed(phase), state, error, time.time()))

    def cancel(self, why: str = "") -> None:
        while (phase := self.phase()).state == "running":
            self.end(phase, "cancelled", why)
        self.put_away()

    def send(self, phase: Phase, tasks: Iterable[int], *, second: bool = False) -> None:
        if tickets := [dump(Ticket(phase.number, task, second)) for task in tasks]:
            self.stores.queue.send(self.id, tickets)

    def claim_second_attempt(self, phase: Phase, task: int, worker: str) -> bool:
        mine = dump([worker, time.time()])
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
        winners = phase.winners[stage]
        wanted = [(phase.number if won is None else won, task) for task, won in enumerate(winners)]
        for number in {number for number, task in wanted if (number, task) not in self._commits}:
            for key, record in self._status.scan(self.id, f"commit/{number}/").items():
                if (place := (number, int(key.rpartition("/")[2]))) not in self._commits:
                    self._commits[place] = load(record, Commit)
        if any(won is not None and (won, task) not in self._commits for task, won in enumerate(winners)):
            self.phase()  # raises if the job was removed meanwhile
            raise StoreError(f"the store has lost commits of job {self.id}; remove the job and run it again")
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
        return list(filter(is_live, self._all("worker/", Presence)))

    def note_mark(self, order: str, folder: Path) -> None:
        self._status.put(self.id, f"mark/{order}", dump(os.fsencode(folder)))

    def marked_folder(self, order: str) -> Path | None:
        record = self._status.get(self.id, f"mark/{order}")
        return Path(os.fsdecode(load(record, bytes))) if record else None

    def put_away(self) -> None:
        """Tidy up after a job that has ended. Repeatable, and the job stays active until it is through."""
        marks = self._status.scan(self.id, "mark/")  # read first, so that none is of a later resume
        state = self.phase().state
        if state == "running":
            return
        for key, folder in marks.items():
            with suppress(OSError):
                publish.mark(Path(os.fsdecode(load(folder, bytes))), key.rpartition("/")[2]).unlink()
            self._status.delete(self.id, key)
        self.stores.queue.drop(self.id)
        if state == "done":
            self._delete_data()
            self._status.delete(self.id, "inputs")
            if not (self.spec.attended or self._status.get(self.id, "attended")):
                self.release_output()
        self._status.delete(INDEX, f"active/{self.id}/")
        if self.phase().state == "running":  # resumed meanwhile
            self._status.put(INDEX, f"active/{self.id}/", dump(self.spec.created))

    def has_output(self) -> bool:
        """Whether the job is done, and its output folder still holds what it put there."""
        phase, output = self.phase(), Path(os.fsdecode(self.spec.output))
        return (
            phase.state == "done"
            and all((output / name).exists() for name in [publish.SUCCESS, *self.part_names(phase)])
            and publish.stamp(output) == self.commit_of(phase, phase.stage, 0).stamp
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
            self._delete_data()
        self.stores.queue.drop(self.id)
        self._status.delete(INDEX, f"active/{self.id}/")
        self._status.delete(self.id, "")

    def _delete_data(self) -> None:
        # In this order: a late publisher finds no parts, and so cannot stage the output again.
        self.files.delete(self.id)
        publish.clear_staging(Path(os.fsdecode(self.spec.output)), self.id)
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
        return UnknownJob(f"no job {self.id!r} in {self.stores.url}; see `p2pmr job list`")


class MissingRecord(StoreError):
    """A record is gone, as the inputs are once a job is done."""
