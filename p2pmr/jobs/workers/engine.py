"""The interface of an engine, which starts a job's workers on this host or on a cluster."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import ClassVar, NamedTuple, Self

from p2pmr.errors import BadInput
from p2pmr.jobs import peer_inputs
from p2pmr.jobs.lifecycle.stored_job import StoredJob
from p2pmr.jobs.state import pinning

MAX_WORKERS = 1024
"""The most workers on one host."""

Watch = Callable[[], None] | None
"""A function that is called often while a job runs, such as one that redraws progress bars."""
OneOrMore = str | Iterable[str] | None
Bundle = str | os.PathLike[str] | None


class Placement(NamedTuple):
    """Where a job's workers run, as --engine and its related options say."""

    engine: str | None = None
    """None stands for this host, or for the pool if the job reads the peers' files."""
    workers: int | None = None
    address: OneOrMore = None
    on: OneOrMore = None
    bundle: Bundle = None

    def reading(self, inputs: Iterable[object]) -> "Placement":
        """Return the placement of a new job, which is the pool if any input is on the peers' disks."""
        return self._in_pool() if any(map(peer_inputs.is_on_peers, inputs)) else self

    def resuming(self, job: StoredJob) -> "Placement":
        """Return the placement of a stored job, which is its own peers while it has their files to read."""
        if not (pool := job.spec.pool):
            return self
        is_read = set(job.succeeded(job.phase(), 0)).issuperset(pinning.pinned_tasks(pool))
        is_settled = is_read and (self.engine or not (self.address or self.on or self.bundle))
        chosen = self if is_settled else self._in_pool()
        return chosen._replace(on=self.on or pool.on) if chosen.engine == "pool" else chosen

    def _in_pool(self) -> "Placement":
        if self.engine not in (None, "pool"):
            raise BadInput(
                f"only the peers can read their own files, and --engine {self.engine} cannot; leave it out"
            )
        return self._replace(engine="pool")


class Engine(ABC):
    """Starts workers. Entering it connects to its cluster, so that a wrong address stores no job."""

    is_remote: ClassVar[bool] = False
    """Whether the workers that `run` starts go on without this process."""

    @abstractmethod
    def size(self) -> int:
        """Return about how many workers it would start now."""

    def lister(self) -> peer_inputs.Lister | None:
        """Return the function that lists the files on its hosts' own disks, if it has one."""
        return None

    def __enter__(self) -> Self:
        return self

    @abstractmethod
    def __exit__(self, *_: object) -> None: ...

    def warm(self, *, by_fork: bool = False) -> None:  # noqa: B027
        """Get workers ready while the job is still being planned.

        `by_fork` is quicker. It is for a command that has no thread, open store or user's code yet.
        """

    @abstractmethod
    def run(self, job: StoredJob, watch: Watch = None) -> None:
        """Have workers do the job, and return when they have no more to do."""

    @abstractmethod
    def detach(self, job: StoredJob) -> None:
        """Start workers that outlive this process and end with the job."""


def most_workers(job: StoredJob) -> int:
    """Return the number of workers beyond which some would have nothing to do."""
    return max(stage.tasks for stage in job.spec.stages)
