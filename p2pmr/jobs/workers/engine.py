"""What starts a job's workers, and how --engine chooses one."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from importlib import import_module
from typing import TYPE_CHECKING, ClassVar, Self, cast

from p2pmr.errors import BadInput, needing

if TYPE_CHECKING:
    from p2pmr.jobs.lifecycle.stored_job import StoredJob

MAX_WORKERS = 1024
"""On one host."""

Watch = Callable[[], None] | None
Several = str | Iterable[str] | None
Bundle = str | os.PathLike[str] | None

# By name, since these lie in a layer above, and two of them are extras.
_ON_CLUSTERS = {"pool": "PoolEngine", "ray": "RayEngine", "dask": "DaskEngine"}


class Engine(ABC):
    """Entering it connects to its cluster, so that a wrong address is known before a job is stored."""

    is_remote: ClassVar[bool] = False
    """Whether the workers of `run` go on without this process."""

    def __enter__(self) -> Self:
        return self

    @abstractmethod
    def __exit__(self, *_: object) -> None: ...

    def warm(self, count: int = 1, *, by_fork: bool = False) -> None:  # noqa: B027
        """Get so many workers ready while the job is still being planned.

        `by_fork` is quicker. It is for a command that has no thread, open store or user's code yet.
        """

    @abstractmethod
    def run(self, job: "StoredJob", watch: Watch = None) -> None:
        """Have workers do the job, and return when they have no more to do."""

    @abstractmethod
    def detach(self, job: "StoredJob") -> None:
        """Start workers that outlive this process and end with the job."""


def most_workers(job: "StoredJob") -> int:
    """More than so many would have nothing to do."""
    return max(stage.tasks for stage in job.spec.stages)


def choose(
    name: str, workers: int | None = None, address: Several = None, on: Several = None, bundle: Bundle = None
) -> Engine:
    if name not in ("local", *_ON_CLUSTERS):
        raise BadInput(f"unknown engine {name!r}: use local, {', '.join(_ON_CLUSTERS)}")
    if (on, bundle) != (None, None) and name != "pool":
        raise BadInput("--on and --bundle are about peers, so they need --engine pool")
    addresses = [address] if isinstance(address, str) else list(address or ())
    if name == "local":
        from p2pmr.jobs.workers.local import LocalWorkers

        if addresses:
            raise BadInput("--address names a cluster, so it needs --engine pool, ray or dask")
        return LocalWorkers(workers)
    if workers is not None and not (isinstance(workers, int) and workers >= 1):
        raise BadInput(f"with --engine {name}, --workers must be 1 or more")
    if len(addresses) > 1 and name != "pool":
        raise BadInput(f"--engine {name} takes one --address")
    with needing(name, f"--engine {name}"):
        engine = getattr(import_module(f"p2pmr.engines.{name}"), _ON_CLUSTERS[name])
    return cast(Engine, engine(workers, addresses, *([on, bundle] if name == "pool" else [])))
