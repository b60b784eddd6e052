"""One job's records in the status store: its phases, commits, attempts and workers."""

import os
import socket
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import cache, cached_property
from typing import TypeVar

from msgspec.structs import replace

from p2pmr.common.system import boot_id
from p2pmr.errors import StoreError, UnknownJob
from p2pmr.jobs.state import leases, partial, pinning, plan
from p2pmr.jobs.state.progress import Attempt, Phase, Presence, Ticket
from p2pmr.jobs.state.records import (
    Commit,
    FailedTask,
    MapInput,
    Opened,
    Segment,
    Spec,
    State,
    digest,
    dump,
    load,
)
from p2pmr.jobs.stores import Files, Stores

T = TypeVar("T")
_TRUSTED_SECONDS = 5.0
"""A store that falls back to a snapshot may get another phase of the same number, so one is read again."""
_READ_SINGLY = 8


def new_job_id() -> str:
    return time.strftime("%Y%m%d-%H%M%S-") + os.urandom(3).hex()


@cache
def process_space() -> str:
    """Return a name that is equal wherever a process id means the same process. A host name is not enough."""
    try:
        return f"{boot_id() or socket.gethostname()}\n{os.readlink('/proc/self/ns/pid')}"
    except OSError:
        return boot_id() + socket.gethostname()


def may_exist(host: str, pid: int) -> bool:
    """Return False for a process that is known to be gone. `host` is its `process_space`."""
    if host == process_space():  # no need to wait out the lease of a process that is gone
        try:
            os.kill(pid, 0)
        except OSError as error:
            return isinstance(error, PermissionError)
    return True


def spec_key(revision: str) -> str:
    return f"spec/{revision}" if revision else "spec"


class JobRecords:
    def __init__(self, stores: Stores, job: str) -> None:
        self.stores, self.id = stores, job
        self._status = stores.status
        self._phase: Phase | None = None
        self._phase_read = 0.0
        self._revision = ""
        self.follows_retries = True
        """Whether `spec` becomes that of the latest phase which was read."""
        self._commits: dict[tuple[int, int], Commit] = {}
        self._sightings: dict[str, leases.Sighting] = {}

    def now(self) -> float:
        return self._status.now()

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
    def may_run_elsewhere(self) -> bool:
        """Whether the job's workers may see other folders than its submitter does."""
        return self.stores.is_shared or self._status.get(self.id, "spread") is not None

    def replace_inputs(self, tasks: list[MapInput]) -> None:
        self._status.put(self.id, "inputs", dump(tasks))
        self.inputs = tasks

    def has_inputs(self) -> bool:
        return self._status.get(self.id, "inputs") is not None

    def phase(self) -> Phase:
        """Return the latest phase."""
        keys = self._status.keys(self.id, "phase/")
        if not keys:
            raise self._unknown()
        phase, is_old = self._phase, time.monotonic() - self._phase_read > _TRUSTED_SECONDS
        if phase is None or is_old or keys[-1] != f"phase/{phase.number:06}":
            phase, self._phase_read = self._need(keys[-1], Phase), time.monotonic()
            if phase.revision != self._revision and self.follows_retries:
                self.spec, self._revision = self._need(spec_key(phase.revision), Spec), phase.revision
                vars(self).pop("inputs", None)  # which a retry may have replaced
            if phase != self._phase:
                self._phase, self._commits = phase, {}
        return phase

    def open_phase(self, proposed: Phase) -> None:
        """Store the next phase and queue its tasks, unless another worker has stored one first."""
        record = dump(proposed)
        put = self._status.put_if_absent if proposed.state == "running" else self._status.put_even_if_full
        won = put(self.id, f"phase/{proposed.number:06}", record) == record
        if won and proposed.state == "running":
            if proposed.revision != self._revision:  # whose spec says where its tickets go
                self.phase()
            self.queue_tickets(proposed, proposed.open_tasks)

    def end(self, phase: Phase, state: State, error: str = "") -> None:
        self.open_phase(plan.ended(phase, self.committed(phase), state, error, self.now()))

    def queue_tickets(self, phase: Phase, tasks: Iterable[int], *, second: bool = False) -> None:
        by_peer: dict[str, list[bytes]] = {}
        for task in tasks:
            peer = pinning.peer_of(self.spec, phase.stage, task)
            by_peer.setdefault(peer, []).append(dump(Ticket(phase.number, task, second)))
        for peer, tickets in by_peer.items():
            self.stores.queue.send(self.queue_of(peer), tickets)

    def queue_of(self, peer: str) -> str:
        """Return the queue of the tasks that only this peer can do, or for "" that of all others."""
        return f"{self.id}@{peer}" if peer else self.id

    def drop_queues(self) -> None:
        pool = None
        with suppress(MissingRecord, UnknownJob):
            pool = self.spec.pool
        for peer in {"", *(pool.peers if pool else ())}:
            self.stores.queue.drop(self.queue_of(peer))

    def claim_second_attempt(self, phase: Phase, task: int, worker: str) -> bool:
        return self._claim(f"second/{phase.number}/{task}", worker)

    def claim_takeover(self, phase: Phase, task: int, losses: int, worker: str) -> bool:
        """Return whether `worker` is the one to go on with a task at which `losses` workers have died."""
        return self._claim(f"takeover/{phase.number}/{task}/{losses}", worker)

    def _claim(self, key: str, worker: str) -> bool:
        mine = dump([worker, self.now()])
        return self._status.put_if_absent(self.id, key, mine) == mine

    def commit(self, phase: Phase, task: int, commit: Commit) -> bool:
        """Store a task's commit, and return whether this attempt won.

        The stored record decides, because a store's own retry can lose to its first try.
        """
        if any(segment.samples for segment in commit.segments):  # most of its size, and read only once
            self._status.put(self.id, f"samples/{commit.attempt}", dump(commit.segments))
            commit = replace(commit, segments=[replace(segment, samples=[]) for segment in commit.segments])
        if commit.opened:  # also if it loses, since a child tells of each file once
            self._status.put(self.id, f"opened{phase.revision}/{commit.attempt}", dump(commit.opened))
            commit = replace(commit, opened=[])
        stored = self._status.put_if_absent(self.id, f"commit/{phase.number}/{task}", dump(commit))
        return load(stored, Commit).attempt == commit.attempt

    def with_samples(self, commits: Iterable[Commit]) -> list[Commit]:
        """Return the commits of a sorted stage as they were made. Those of version 1 hold their samples."""
        found = self._status.scan(self.id, "samples/")
        return [
            replace(commit, segments=load(record, list[Segment]))
            if (record := found.get(f"samples/{commit.attempt}"))
            else commit
            for commit in commits
        ]

    def opened(self) -> list[Opened]:
        """Return the files that the job's code has opened since its last retry."""
        return [file for files in self._all(f"opened{self._revision}/", list[Opened]) for file in files]

    def given_up(self, phase: Phase) -> dict[int, list[int]]:
        """Return the tasks of each stage that were given up, wholly or in part."""
        return {
            stage: [task for task, commit in self._surviving(phase, stage).items() if commit.failures]
            for stage in range(phase.stage + 1)
        }

    def succeeded(self, phase: Phase, stage: int) -> list[int]:
        return [task for task, commit in self._surviving(phase, stage).items() if not commit.failures]

    def failed_tasks(self, phase: Phase) -> list[FailedTask]:
        stages = (self._surviving(phase, stage).values() for stage in range(phase.stage + 1))
        return partial.failed_tasks(commit for commits in stages for commit in commits)

    def is_committed(self, phase: Phase, task: int) -> bool:
        return self._status.get(self.id, f"commit/{phase.number}/{task}") is not None

    def committed(self, phase: Phase) -> set[int]:
        return {int(key.rpartition("/")[2]) for key in self._status.keys(self.id, f"commit/{phase.number}/")}

    def commits(self, phase: Phase, stage: int) -> dict[int, Commit]:
        """Return the commits of a stage that count as of `phase`, in order of task."""
        found = self._surviving(phase, stage)
        if any(won is not None and task not in found for task, won in enumerate(phase.winners[stage])):
            self.phase()  # raises if the job was removed meanwhile
            raise MissingRecord(
                f"the store has lost commits of job {self.id}; resume the job, or run it again"
            )
        return found

    def redo_what_is_lost(self, phase: Phase, stages: int) -> bool:
        """Check the first `stages` stages, reopen the first with lost commits, and return whether any had."""
        self._commits = {}
        commits = [self._surviving(phase, stage) for stage in range(stages)]
        if unsound := plan.first_unsound(self.spec.stages, phase, commits):
            self.phase()  # raises if the job was removed meanwhile
            self.open_phase(plan.after_lost_commits(phase, self.committed(phase), *unsound, self.now()))
        return bool(unsound)

    def _surviving(self, phase: Phase, stage: int) -> dict[int, Commit]:
        winners = phase.winners[stage]
        wanted = [(phase.number if won is None else won, task) for task, won in enumerate(winners)]
        for number in {number for number, task in wanted if (number, task) not in self._commits}:
            for key, record in self._unread_commits(number).items():
                if (place := (number, int(key.rpartition("/")[2]))) not in self._commits:
                    self._commits[place] = load(record, Commit)
        return {
            task: self._commits[number, task] for number, task in wanted if (number, task) in self._commits
        }

    def _unread_commits(self, number: int) -> dict[str, bytes]:
        """Return at least the commits of a phase that were not read yet, so that a look costs little."""
        prefix = f"commit/{number}/"
        if read := {f"{prefix}{task}" for phase, task in self._commits if phase == number}:
            unread = set(self._status.keys(self.id, prefix)) - read
            if len(unread) <= _READ_SINGLY:
                return {key: record for key in unread if (record := self._status.get(self.id, key))}
        return self._status.scan(self.id, prefix)

    def commit_of(self, phase: Phase, stage: int, task: int) -> Commit:
        """Return the winning commit of one task, in a stage that is complete."""
        return self._need(f"commit/{phase.winners[stage][task]}/{task}", Commit)

    def note_attempt(self, phase: Phase, attempt: Attempt, log: bytes = b"") -> None:
        if log:
            self.note_log(attempt, log)
        if attempt.outcome == "failed":
            last = attempt.error.strip().rpartition("\n")[2][:200]
            self._status.put(self.id, f"failure/{phase.number}/{attempt.id}", dump(last))
        self._status.put(self.id, f"attempt/{phase.number}/{attempt.task}/{attempt.id}", dump(attempt))

    def note_log(self, attempt: Attempt, log: bytes) -> None:
        self._status.put(self.id, f"log/{attempt.id}", dump(log))

    def failures(self, phase: Phase) -> list[str]:
        """Return the last line of each failed attempt's error. This costs far less than `attempts`."""
        return self._all(f"failure/{phase.number}/", str)

    def attempts(self, prefix: str = "") -> list[Attempt]:
        return sorted(self._all(f"attempt/{prefix}", Attempt), key=lambda attempt: attempt.began)

    def logs(self) -> dict[str, bytes]:
        found = self._status.scan(self.id, "log/")
        return {key.removeprefix("log/"): load(record, bytes) for key, record in found.items()}

    def note_refusal(self, refusal: str) -> None:
        """Store why a host leaves the job to others, for whoever waits for it."""
        self._status.put(self.id, f"refusal/{digest(refusal).hex()[:16]}/", dump(refusal))

    def withdraw_refusal(self, refusal: str) -> None:
        self._status.delete(self.id, f"refusal/{digest(refusal).hex()[:16]}/")

    def refusals(self) -> list[str]:
        return sorted(self._all("refusal/", str))

    def note_presence(self, worker: Presence) -> None:
        self._status.put(self.id, f"worker/{worker.name}/", dump(worker))

    def leave(self, worker: str) -> None:
        self._status.delete(self.id, f"worker/{worker}/")

    def workers(self) -> list[Presence]:
        """Return the workers whose lease has not ended."""
        return self.live_and_vanished()[0]

    def live_and_vanished(self) -> tuple[list[Presence], list[Presence]]:
        """Return the workers that are alive, and the last records of those that ended without leaving."""
        now, timer = self.now(), time.monotonic()  # taken first, so that a slow read makes nobody look dead
        self._sightings = sightings = {
            worker.name: leases.sighted(worker, self._sightings.get(worker.name), now, timer)
            for worker in self._all("worker/", Presence)
        }
        live = {
            name: s.worker
            for name, s in sightings.items()
            if s.ends > timer and may_exist(s.worker.host, s.worker.pid)
        }
        return list(live.values()), [s.worker for name, s in sightings.items() if name not in live]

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
