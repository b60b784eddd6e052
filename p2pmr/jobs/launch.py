"""Launches a job for every interface: chooses an engine, submits the job, and has the engine work on it.

The caller passes a function that submits. It should import the job's code only when it is called, so that
a worker's child loads its libraries meanwhile.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

from p2pmr.jobs.workers.choosing import choose
from p2pmr.jobs.workers.engine import Engine, Placement

if TYPE_CHECKING:
    from p2pmr.jobs.handle import JobHandle

Submit = Callable[[], "JobHandle"]
Finish = Callable[["JobHandle", Engine], object]


def run(
    placement: Placement,
    submit: Submit,
    finish: Finish = lambda handle, engine: handle.finish_with(engine),
    *,
    warm: int = 1,
    by_fork: bool = False,
) -> "JobHandle":
    """Submit a job and work on it until it ends. `warm` and `by_fork` are as for `Engine.warm`."""
    with choose(placement) as engine:
        engine.warm(warm, by_fork=by_fork)
        handle = submit()
        finish(handle, engine)
    return handle


def start(placement: Placement, submit: Submit, *, also_locally: bool = False) -> "JobHandle":
    """Submit a job and return at once. A cluster starts workers for it; this host does if `also_locally`."""

    def detach(handle: "JobHandle", engine: Engine) -> None:
        if engine.is_remote or also_locally:
            engine.detach(handle.stored_job)

    return run(placement, submit, detach, warm=0)
