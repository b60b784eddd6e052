"""The interface of an engine, which starts a job's workers on this host or on a cluster."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import ClassVar, NamedTuple, Self

from p2pmr.jobs.lifecycle.stored_job import StoredJob

MAX_WORKERS = 1024
"""The most workers on one host."""

Watch = Callable[[], None] | None
"""A function that is called often while a job runs, such as one that redraws progress bars."""
OneOrMore = str | Iterable[str] | None
Bundle = str | os.PathLike[str] | None


class Placement(NamedTuple):
    """Where a job's workers run, as --engine and its related options say."""

    engine: str = "local"
    workers: int | None = None
    address: OneOrMore = None
    on: OneOrMore = None
    bundle: Bundle = None


class Engine(ABC):
    """Starts workers. Entering it connects to its cluster, so that a wrong address stores no job."""

    is_remote: ClassVar[bool] = False
    """Whether the workers that `run` starts go on without this process."""

    def __enter__(self) -> Self:
        return self

    @abstractmethod
    def __exit__(self, *_: object) -> None: ...

    def warm(self, count: int = 1, *, by_fork: bool = False) -> None:  # noqa: B027
        """Get `count` workers ready while the job is still being planned.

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
