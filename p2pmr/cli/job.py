"""`p2pmr job` and `p2pmr worker`."""

import contextlib
import sys
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

import click

from p2pmr.cli import job_loading, job_options, options, peer_options, suggestions
from p2pmr.cli.job_following import follow, run_and_exit
from p2pmr.cli.job_options import job_id, store
from p2pmr.errors import BadInput, JobPartial

if TYPE_CHECKING:
    from p2pmr.jobs.handle import JobHandle
    from p2pmr.jobs.workers.engine import Placement

HAND_BACK_SECONDS = 3


@click.group()
def job() -> None:
    """Bulk jobs: larger than memory, and resumable after any process dies."""


@job.command()
@job_options.definition
@job_options.engine
def run(as_json: bool, **definition: Any) -> NoReturn:
    """Run JOB: wordcount, grep, index, sort or FILE.py[:Class].

    If the same job was begun before and did not finish, this resumes it.
    """
    placement = _take_placement(definition).reading(definition["inputs"])
    run_and_exit(placement, lambda: _submit(attended=True, **definition), as_json)


@job.command()
@job_options.definition
@job_options.engine
def submit(as_json: bool, **definition: Any) -> None:
    """Store JOB for `p2pmr worker` to do, or hand it to an --engine, and print its id."""
    from p2pmr.cli import job_output
    from p2pmr.jobs import launch

    placement = _take_placement(definition).reading(definition["inputs"])
    handle = launch.start(placement, lambda: _submit(attended=False, **definition))
    if as_json:
        job_output.show_json(handle.status())
    else:
        click.echo(handle.id)


@job.command("list")
@store
@options.as_json
def list_jobs(store: str | None, as_json: bool) -> None:
    """Show all jobs, the oldest first."""
    from p2pmr.cli.output import show_records
    from p2pmr.jobs import api, status

    records = []
    for handle in api.list_jobs(store):
        with contextlib.suppress(BadInput):  # removed just now
            records.append(status.summary(handle.stored_job))
    show_records(records, as_json)


@job.command()
@job_id
@store
@options.as_json
@click.option("--all", "in_full", is_flag=True, help="Show every task and attempt, however many.")
def status(id: str, store: str | None, as_json: bool, in_full: bool) -> None:
    """Show phases, records by task and partition, workers, attempts, timers and counters."""
    from p2pmr.cli import job_output

    found = _handle(id, store).status()
    if as_json:
        job_output.show_json(found)
    else:
        job_output.show_status(found, in_full)


@job.command()
@job_id
@store
@options.as_json
@click.option("--timeout", metavar="SECONDS", type=float, help="Give up after this long, with status 1.")
def wait(id: str, store: str | None, as_json: bool, timeout: float | None) -> int:
    """Wait for a job to end. This starts no worker."""
    handle = _handle(id, store)
    return follow(handle, as_json, lambda watch: handle.wait(timeout, watch=watch), goes_on=True)


@job.command()
@job_id
@job_options.changed_patience
@store
@job_options.engine
@options.as_json
def resume(id: str, store: str | None, as_json: bool, **given: Any) -> int:
    """Finish a job, with the code that it was submitted with."""
    handle = _handle(id, store)
    where = _take_placement(given).resuming(handle.stored_job)._asdict()
    return follow(
        handle,
        as_json,
        lambda watch: handle.resume(**where, **given, watch=watch),
        where["engine"] not in (None, "local"),
    )


@job.command()
@job_id
@click.argument("name", metavar="[JOB]", required=False)
@job_options.changed_limits
@store
@job_options.engine
@options.as_json
def retry(id: str, name: str | None, store: str | None, as_json: bool, **given: Any) -> NoReturn:
    """Run a job's failed tasks again, with its code and side files as they are now.

    What depends on them is redone, and the whole output is published. JOB names the code if it has moved.
    """

    def retried() -> "JobHandle":
        from p2pmr.jobs.lifecycle import retrying

        handle = _handle(id, store)
        with job_loading.protecting_the_command():
            retrying.retry(handle.stored_job, name, given, partial(click.echo, err=True))
        return handle

    placement = _take_placement(given)
    run_and_exit(placement.resuming(_handle(id, store).stored_job), retried, as_json, by_fork=False)


@job.command()
@job_id
@store
def logs(id: str, store: str | None) -> None:
    """Print what each attempt printed, and why it failed."""
    from p2pmr.values import printable

    click.echo(printable(_handle(id, store).logs()), nl=False)


@job.command()
@job_id
@store
@click.option("--side-output", metavar="NAME", default="", help="Print this side output instead.")
def output(id: str, store: str | None, side_output: str) -> None:
    """Print the output of a job, with rows as CSV. The exit status is 1 if it is partial."""
    from p2pmr.values import printable

    handle = _handle(id, store).accept_partial()
    phase, text = handle.stored_job.phase(), handle.side_output(side_output).text()
    if sys.stdout.isatty():
        import codecs

        for piece in codecs.iterdecode(text, "utf-8", "surrogateescape"):
            click.echo(printable(piece), nl=False)
    else:
        sys.stdout.buffer.writelines(text)
        sys.stdout.buffer.flush()
    if phase.state == "partial":
        raise JobPartial(f"this output is partial: {phase.error}")


@job.command()
@job_id
@store
def cancel(id: str, store: str | None) -> None:
    """Stop a job. It can be resumed."""
    handle = _handle(id, store)
    handle.cancel()
    click.echo(f"job {handle.id} is {handle.stored_job.phase().state}", err=True)


@job.command()
@click.argument("ids", metavar="ID...", nargs=-1, required=True, shell_complete=suggestions.job_id)
@store
def rm(ids: tuple[str, ...], store: str | None) -> None:
    """Stop jobs, and delete their records and intermediate data. Outputs stay."""
    from p2pmr.jobs.handle import JobHandle
    from p2pmr.jobs.stores import open_stores

    stores = open_stores(store)
    for handle in [JobHandle(each, stores) for each in dict.fromkeys(ids)]:
        handle.remove()


@job.command()
@click.option("--rm", "names", metavar="NAME", multiple=True, help="Delete this name's results. May repeat.")
@store
@options.as_json
def kept(names: tuple[str, ...], store: str | None, as_json: bool) -> None:
    """Show or delete the results that `p2pmr.map` keeps."""
    from p2pmr.cli.output import show_records
    from p2pmr.jobs.mapping.kept import list_kept, remove_kept

    for name in dict.fromkeys(names):
        remove_kept(name, store)
    if not names:
        show_records([each._asdict() for each in list_kept(store)], as_json)


@click.command()
@store
@click.option(
    "--until-idle",
    is_flag=True,
    help="Exit once no job is running; with status 3 if this host cannot work on one.",
)
@click.option(
    "--workers", metavar="W", type=click.IntRange(1), default=1, show_default=True, help="Tasks at once."
)
@click.option(
    "--lease",
    metavar="SECONDS",
    type=click.FloatRange(0.5, 3600),
    default=10.0,
    show_default=True,
    help="How long this worker may be silent before others take its task.",
)
@peer_options.declare("log_format", "log_level")
def worker(store: str | None, until_idle: bool, workers: int, lease: float, **logging: str | None) -> None:
    """Work on the jobs in a store. Start and stop any number of these at any time."""
    from p2pmr.common import logs
    from p2pmr.jobs.signals import exiting_on_signals
    from p2pmr.jobs.stores import open_stores
    from p2pmr.jobs.workers.attempt_loop import Timing
    from p2pmr.jobs.workers.local import LocalWorkers

    logs.configure(**{key: value for key, value in logging.items() if value})
    # SIGTERM is how a worker that serves is meant to end, so a supervisor must not see a failure.
    status = None if until_idle else 0
    with exiting_on_signals(status, HAND_BACK_SECONDS), LocalWorkers(workers) as local:
        local.work(open_stores(store), None, until_idle=until_idle, timing=Timing(lease=lease))


def _handle(id: str, store: str | None) -> "JobHandle":
    from p2pmr.jobs.handle import JobHandle

    return JobHandle(id, store)


def _take_placement(given: dict[str, Any]) -> "Placement":
    from p2pmr.jobs.workers.engine import Placement

    return Placement(*map(given.pop, Placement._fields))


def _submit(
    name: str,
    inputs: tuple[str, ...],
    output: str,
    store: str | None,
    args: tuple[str, ...],
    attended: bool,
    **rest: Any,
) -> "JobHandle":
    from p2pmr.jobs import api
    from p2pmr.jobs.options import Options

    if bad := [arg for arg in args if "=" not in arg]:
        raise BadInput(f"--arg takes NAME=VALUE, not {bad[0]!r}")
    chosen = Options(args=dict(arg.split("=", 1) for arg in args), **rest)
    tell = partial(click.echo, err=True)
    with job_loading.protecting_the_command():
        return api.store_job(name, inputs, None, output, store, chosen, attended=attended, tell=tell)
