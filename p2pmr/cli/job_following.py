"""Runs or follows a job for a command, and shows its progress until it ends or is interrupted."""

import atexit
import contextlib
import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, NoReturn

import click

from p2pmr.errors import JobFailed

if TYPE_CHECKING:
    from p2pmr.jobs.handle import JobHandle
    from p2pmr.jobs.workers.engine import Engine, Placement, Watch


def follow(
    handle: "JobHandle", as_json: bool, until_over: Callable[["Watch"], object], goes_on: bool = False
) -> int:
    """Show the job's progress while `until_over` runs. An interrupt stops it, unless it `goes_on`."""
    from p2pmr.jobs.signals import exiting_on_signals

    problem = None
    try:
        with exiting_on_signals() if goes_on else handle.stopping_if_interrupted():
            from p2pmr.cli import job_output

            with job_output.progress_bars(handle.stored_job) as watch:
                until_over(watch)
    except (JobFailed, TimeoutError) as error:
        problem = JobFailed(str(error))
    except (KeyboardInterrupt, SystemExit):
        with contextlib.suppress(OSError):  # the terminal has hung up
            click.echo(
                f"the job goes on; `p2pmr job wait {handle.id}` follows it, and `job cancel` stops it"
                if goes_on
                else f"stopped; `p2pmr job resume {handle.id}` finishes the job",
                err=True,
            )
        raise
    found = handle.status()
    if as_json:
        job_output.show_json(found)
    if problem:
        raise problem
    job_output.show_end(found)
    return 0


def run_and_exit(
    placement: "Placement", submit: Callable[[], "JobHandle"], as_json: bool, *, by_fork: bool = True
) -> NoReturn:
    """Submit a job, follow it to its end, and exit the process. `by_fork` is as for `Engine.warm`."""
    from p2pmr.jobs import launch

    def finish(handle: "JobHandle", engine: "Engine") -> None:
        handle.releases_output = False
        follow(handle, as_json, lambda watch: handle.finish_with(engine, watch), engine.is_remote)

    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its threads would spin while the children start
    handle = launch.run(placement, submit, finish, by_fork=by_fork)
    # Once the output is released the same command is refused, so the exit must follow at once.
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    handle.stored_job.release_output()
    os._exit(0)
