"""The records of a job's progress: its phases, its attempts and its workers. `records.FORMAT` covers them."""

from typing import Literal

from msgspec import Struct

from p2pmr.jobs.state.records import Commit, Limits, MapInput, State, Written


class Failure(Struct, frozen=True):
    message: str
    damaged: str = ""
    """The name of a stored file that is missing or wrong."""
    outdated: bool = False
    """The task would read what version 1 made, whose values are of another form than today's."""
    is_fatal: bool = False
    """Other tasks' results are wrong too, so the job cannot keep going."""


class Phase(Struct, frozen=True, kw_only=True):
    """One entry of a job's history: its state and its current stage. Writing the next entry closes it."""

    number: int
    state: State
    stage: int
    winners: list[list[int | None]]
    """For each task of each stage up to this one, the phase that committed it."""
    limits: Limits
    began: float
    ranges: list[bytes] = []
    """The first key of each partition but the first."""
    redone: dict[str, int] = {}
    """How often work was redone, by "stage/task" for damaged files and under "lost" for lost commits."""
    error: str = ""
    installed: list[str] | None = None
    """The packages of whoever resumed the job with other versions. They replace the spec's."""
    failed: list[bool] = []
    """Whether each complete stage has given up any task."""
    later: list[list[int | None]] = []
    """As `winners`, for the next map stages, of which a retry keeps some tasks."""
    publication: int = 0
    """How often the job has come back from publishing a partial output."""
    revision: str = ""
    """The spec that is in force."""
    code_since: int = 0
    """The phase with which a retry last brought other code."""

    @property
    def is_partial(self) -> bool:
        return any(self.failed[: self.stage])

    @property
    def open_tasks(self) -> list[int]:
        return [task for task, winner in enumerate(self.winners[self.stage]) if winner is None]


class Ticket(Struct, frozen=True, array_like=True):
    """A message in the queue, which asks for an attempt at one task."""

    phase: int
    task: int
    is_second: bool = False


class Attempt(Struct, kw_only=True):
    id: str
    stage: int
    task: int
    worker: str
    began: float
    seconds: float = 0.0
    outcome: Literal["running", "won", "lost", "failed", "stopped"] = "running"
    error: str = ""


class Presence(Struct, frozen=True, kw_only=True):
    """A worker's latest record of what it is doing, and of how long that holds."""

    name: str
    host: str
    pid: int
    expires: float
    lease: float = 3600.0
    """Its length in seconds. Version 1 did not store it, so the default is the longest."""
    phase: int = -1
    task: int | None = None
    since: float = 0.0
    activity: str = "idle"
    peer: str = ""


class Publication(Struct, frozen=True):
    """One publishing of a job's output. There are several if the first were partial."""

    name: str = ""
    is_again: bool = False
    """The output may hold what the job published before."""
    failures: bytes = b""
    """The list of failed tasks, which makes the output partial."""


class Assignment(Struct, frozen=True, kw_only=True):
    """All that one attempt needs beside the spec and the file store."""

    attempt: str
    stage: int
    task: int
    limits: Limits
    input: MapInput | None = None
    upstream: list[Commit] = []
    side_outputs: list[Written] = []
    """For the publisher, what the stages before `upstream` wrote."""
    suspects: list[tuple[MapInput, int, frozenset[str] | None]] = []
    """Inputs of committed map tasks, which must still have these checksums."""
    ranges: list[bytes] = []
    publication: Publication = Publication()
    only: frozenset[bytes] | None = None
    """The paths of the files in `input`, if it has only some of the task's."""
