"""Launches a job for every interface: chooses an engine, submits the job, and has the engine work on it.

The caller passes a function that submits or resumes. It should import the job's code only when it is called,
so that a worker's child loads its libraries meanwhile. The engines for clusters are entry points, so the job
half does not depend on them.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol, TypeVar, cast

from p2pmr.errors import BadInput, needing
from p2pmr.jobs import peer_inputs
from p2pmr.jobs.lifecycle.stored_job import StoredJob
from p2pmr.jobs.workers.engine import Engine, Placement
from p2pmr.jobs.workers.local import LocalWorkers

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

ENTRY_POINTS = "p2pmr.engines"


class _Handle(Protocol):
    """What a launch needs of a `JobHandle`."""

    stored_job: StoredJob

    def finish_with(self, engine: Engine) -> object: ...


Handle = TypeVar("Handle", bound=_Handle)


def run(
    placement: Placement,
    submit: Callable[[], Handle],
    finish: Callable[[Handle, Engine], object] = lambda handle, engine: handle.finish_with(engine),
    *,
    warm: bool = True,
    by_fork: bool = False,
) -> Handle:
    """Submit a job and work on it until it ends. With `warm`, `Engine.warm` first gets `by_fork`."""
    with choose(placement) as engine:
        if warm:
            engine.warm(by_fork=by_fork)
        with peer_inputs.listing_by(engine.lister()):
            handle = submit()
        finish(handle, engine)
    return handle


def start(placement: Placement, submit: Callable[[], Handle], *, also_locally: bool = False) -> Handle:
    """Submit a job and return at once. A cluster starts workers for it; this host does if `also_locally`."""

    def detach(handle: Handle, engine: Engine) -> None:
        if engine.is_remote or also_locally:
            engine.detach(handle.stored_job)

    return run(placement, submit, detach, warm=False)


def choose(placement: Placement) -> Engine:
    """Return the engine for a placement, not yet connected. Raises BadInput if its options do not fit."""
    name, workers, address, on, bundle = placement
    name = "local" if name is None else name
    addresses = [address] if isinstance(address, str) else list(address or ())
    cluster = None if name == "local" else _cluster_engine(name)
    if (on, bundle) != (None, None) and name != "pool":
        raise BadInput("--on and --bundle are about peers, so they need --engine pool, or a pool: input")
    if cluster is None:
        if addresses:
            raise BadInput("--address names a cluster, so it needs --engine pool, ray or dask")
        return LocalWorkers(workers)
    if workers is not None and not (isinstance(workers, int) and workers >= 1):
        raise BadInput(f"with --engine {name}, --workers must be 1 or more")
    if len(addresses) > 1 and name != "pool":
        raise BadInput(f"--engine {name} takes one --address")
    with needing(name, f"--engine {name}"):
        engine = cluster.load()
    return cast(Engine, engine(workers, addresses, *([on, bundle] if name == "pool" else [])))


def _cluster_engine(name: str) -> "EntryPoint":
    from importlib.metadata import entry_points  # slow to import

    installed = entry_points(group=ENTRY_POINTS)
    if name not in installed.names:
        raise BadInput(f"unknown engine {name!r}: use {', '.join(['local', *sorted(installed.names)])}")
    return installed[name]
