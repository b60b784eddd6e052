"""Checking what a user asks for, and turning it into a spec and map tasks."""

import contextlib
import dataclasses
import os
import socket
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, cast

from msgspec.structs import replace

from p2pmr import values
from p2pmr.common import home, loading
from p2pmr.common.config import size
from p2pmr.errors import BadInput
from p2pmr.files import urls
from p2pmr.jobs import inputs, peer_inputs, splitting
from p2pmr.jobs.attempts.low_level_job import LowLevelJob
from p2pmr.jobs.job import Job, Step, check_spelling, checked_steps
from p2pmr.jobs.lifecycle import compatibility, partial_inputs, pool_input
from p2pmr.jobs.lifecycle.job_table import JobTable
from p2pmr.jobs.lifecycle.stored_job import StoredJob
from p2pmr.jobs.options import Options
from p2pmr.jobs.programs import code, imports, packages, program, side_files
from p2pmr.jobs.programs.side_files import SideFiles
from p2pmr.jobs.publishing import open_output
from p2pmr.jobs.publishing.publish import Output
from p2pmr.jobs.state import pinning, plan
from p2pmr.jobs.state.job_records import new_job_id
from p2pmr.jobs.state.records import (
    FORMAT,
    LOG_FORMATS,
    Code,
    MapInput,
    Piece,
    PoolInput,
    Settings,
    Spec,
    digest,
)
from p2pmr.jobs.stores import Stores, files_location

JOB_PREFIX = "job:"
"""Starts an input that names a job in the same store, as in `job:ID` or `job:ID/_rejects`."""
Input = str | os.PathLike[str] | JobTable
Paths = Input | Iterable[Input]


class Request(NamedTuple):
    """A job as a user gives it: the class, its code, the input, the output and the options."""

    job: type[Job]
    code: Code
    inputs: Paths | None
    items: Iterable[Any] | None
    output: str | os.PathLike[str]
    options: Options


class PlannedJob(NamedTuple):
    spec: Spec
    tasks: list[MapInput]
    side_files: SideFiles
    fingerprint: Callable[[int], str]
    """Returns the fingerprint that the job would have at a given version of the format."""


class Listing(NamedTuple):
    """A job's input files, and the settings with all that was learnt from them."""

    files: list[Piece]
    notes: list[str]
    settings: Settings
    pool: PoolInput | None = None


def check_and_plan(stores: Stores, request: Request, *, attended: bool) -> tuple[PlannedJob, Output]:
    """Return the planned job and its output, or raise BadInput. Nothing is stored yet."""
    if not os.fspath(request.output):
        raise BadInput("the output needs a name")
    _check_class(request.job)
    if (given := request.inputs) is not None:
        request = request._replace(inputs=[_as_input(stores, each) for each in as_list(given)])
    output = open_output(urls.resolved(request.output))
    planned = _planned(stores, request, output.location, attended)
    output.check_holds_none_of(
        _input_paths(planned.tasks), _must_survive(stores, planned.spec, planned.side_files)
    )
    output.check_usable()
    return planned, output


def as_list(given: Paths) -> list[Input]:
    return [given] if isinstance(given, str | os.PathLike | JobTable) else list(given)


def _as_input(stores: Stores, given: Input) -> str | JobTable:
    if isinstance(given, JobTable):
        return given
    if not (isinstance(given, str) and given.startswith(JOB_PREFIX)) or os.path.lexists(given):
        return os.fspath(given)
    job, _, name = given.removeprefix(JOB_PREFIX).partition("/")
    return JobTable(StoredJob(stores, values.printable(job)), name.strip("/").removeprefix("_"))


def _check_class(job: type[Job]) -> None:
    check_spelling(job)
    rules = {
        "`reducers` must be a whole number, 0 or more": isinstance(job.reducers or 0, int)
        and (job.reducers or 0) >= 0,
        "`args` must be a dict of names and defaults": isinstance(job.args, Mapping),
        "`side_files` must be a list of paths": not isinstance(job.side_files, str | os.PathLike),
    }
    for rule, holds in rules.items():
        if not holds:
            raise BadInput(f"{job.__name__}: {rule}")


def _planned(stores: Stores, request: Request, output: str, attended: bool) -> PlannedJob:
    options, job_id = request.options, new_job_id()
    settings = options.settings(request.job)
    given = side_files.by_name(options.side_files)
    named = side_files.merged(declared_side_files(request.job), given)
    _check_outside(named.values(), output, stores)
    shipped = side_files.listed(named)
    steps = steps_of(request.job, settings, shipped)
    if settings.input_format == "blocks" and (request.items is not None or not steps[0].batch_mapper):
        raise BadInput("the input format blocks needs a batch mapper, and files as input")
    listing = listed(request, settings)
    _, notes, settings, pool = listing
    tasks, weight = _tasks(request, listing)
    reducers = options.reducers if options.reducers is not None else request.job.reducers or None
    is_sorted = options.sorted or request.job.sorted
    stages = plan.stages(steps, len(tasks), reducers, weight, is_sorted)
    blobs, digests = shipped.described(f"{job_id}/side")
    layout, shuffles = shape(request.job, steps)
    files_url = os.fsencode(files_location(options.files or stores.default_files))

    @cache
    def fingerprint(version: int) -> str:
        is_cut_otherwise = (
            version == 1 and settings.input_format in ("csv", "parquet") and request.inputs is not None
        )
        cut = _tasks(request, listing, version)[0] if is_cut_otherwise else tasks
        shaping = [
            request.code.comparable,
            [(name, blob.size, blob.checksum) for name, blob in blobs.items()] + [*shipped.folders],
            settings,
            plan.stages(steps, len(cut), reducers, weight, is_sorted),
            inputs.comparable(cut, version),
            files_url,
            # What the kernel makes up on each read is never the same input twice.
            any(piece.file.size is None for task in tasks for piece in task.pieces) and job_id,
            *options.partition_columns(),
        ]
        return digest(shaping).hex()

    spec = Spec(
        id=job_id,
        created=stores.status.now(),
        fingerprint=fingerprint(FORMAT),
        notes=notes,
        side_files=blobs,
        settings=settings,
        stages=stages,
        output=os.fsencode(output),
        files_url=files_url,
        cwd=os.getcwdb(),
        attended=attended,
        side_digests=digests,
        host=socket.gethostname(),
        partition_by=options.partition_columns(),
        pool=pool and replace(pool, peers=pinning.peers_of(tasks)),
        side_folders=shipped.folders,
        side_paths={os.fsencode(name): os.fsencode(path) for name, path in given.items()},
        given_args=list(options.args),
        layout=layout,
        csv_headers={
            values.printable(inputs.name_of(file)): file.header for file in listing.files if file.header
        },
        shuffles=shuffles,
        **code_fields(request.job, request.code, stores),
    )
    return PlannedJob(spec, tasks, shipped, fingerprint)


def code_fields(job: type[Job], found: Code, stores: Stores) -> dict[str, Any]:
    """Return the fields of a spec that hold its code, and what the code needs of a worker."""
    return {
        "code": imports.with_spares(found) if stores.is_shared else found,
        "module": job.__module__,
        "is_low_level": issubclass(job, LowLevelJob),
        "python_path": [os.fsencode(os.path.abspath(path)) for path in sys.path if found.kind == "pickle"],
        "installed": packages.installed() if found.packages else [],
        "imports": _needed_by_workers(job, found),
        "added_path": packages.added_path() if found.kind == "file" else ([], []),
        "python": compatibility.PYTHON,
    }


def shape(job: type[Job], steps: Sequence[Step]) -> tuple[bytes, list[bytes]]:
    """Return hashes of what in the class decides the stages, and the form of each step's shuffled rows."""
    layout = [job.input_format, job.inputs_as_given, job.sorted, job.reducers]
    layout += [(bool(step.shuffles), step.partitions) for step in steps]
    hooks = [field.name for field in dataclasses.fields(Step) if not field.name.endswith(("_init", "_final"))]
    forms = ([step.aggregate, [name for name in hooks if getattr(step, name)]] for step in steps)
    return digest(repr(layout)), [digest(repr(form)) for form in forms]


def _needed_by_workers(job: type[Job], found: Code) -> list[str]:
    """Return the modules that workers import. A class needs less than the script that submits it."""
    if not found.packages:
        return []
    # mrjob's workers run the whole program.
    if found.kind != "pickle" or issubclass(job, LowLevelJob):
        return packages.importable(found.packages)
    return packages.importable(code.imports_of_class(job, found))


def steps_of(job: type[Job], settings: Settings, shipped: SideFiles) -> Sequence[Step]:
    paths = {name: str(path) for name, path in shipped.named.items()}
    try:
        with contextlib.chdir(os.curdir):
            return checked_steps(program.instance(job, values.decode(settings.args), paths))
    except (Exception, SystemExit) as error:
        raise BadInput(loading.explain(error)) from None


def listed(request: Request, settings: Settings) -> Listing:
    """Return the files of a request. It has none if it gives items."""
    job, options, given = request.job, request.options, request.inputs
    if (given is None) == (request.items is None):
        raise BadInput("a job needs either inputs, which are paths, or items, which are records")
    if given is None:
        return Listing([], [], settings)
    if not (several := cast(list[str | JobTable], given)):
        raise BadInput("a job needs at least one input")
    _check_log_options(settings)
    on_peers, exclude = peer_inputs.patterns_in(several), options.excluded()
    several = [each for each in several if not peer_inputs.is_on_peers(each)]
    listings: list[tuple[list[Piece], list[str]]] = []
    patterns = [each for each in several if isinstance(each, str)]
    if patterns and not job.inputs_as_given:
        listings.append(partial_inputs.listed_if_whole(patterns, settings, exclude))
    for each in several:
        if isinstance(each, JobTable):
            listings.append((each.pieces(settings, as_text=issubclass(job, LowLevelJob)), []))
        elif job.inputs_as_given:
            listings.append(partial_inputs.listed_if_whole([each], settings, exclude))
    columns, pool = [inputs.log_columns([file for found, _ in listings for file in found], settings)], None
    if on_peers:
        adapter = _adapter(job, settings)
        lines = adapter.lines_per_task() if adapter else options.lines_per_task or 0
        pool, pieces, said, more = pool_input.listed(on_peers, settings, options, lines)
        listings.append((pieces, said))
        columns += more
    files = [file for found, _ in listings for file in found]
    notes = [values.printable(note, keep="") for _, found in listings for note in found]
    _check_log_options(settings := inputs.with_log_columns(settings, columns))  # now that all are known
    return Listing(files, notes, settings, pool)


def _check_log_options(settings: Settings) -> None:
    if settings.input_format in LOG_FORMATS:
        from p2pmr.jobs import log_rows

        log_rows.check(settings)


def _tasks(request: Request, listing: Listing, version: int = FORMAT) -> tuple[list[MapInput], int]:
    """Return the map tasks, and about how many bytes they read."""
    options, (files, _, settings, pool) = request.options, listing
    if request.inputs is None:
        tasks = splitting.of_items(list(request.items or ()), options.lines_per_task)
        return tasks, sum(len(task.items or b"") for task in tasks)
    split = None if options.split_size is None else size(options.split_size, "--split-size")
    if version == 1 and not (options.lines_per_task or pool):
        files = [splitting.as_version_1_cut(file, settings) for file in files]
        split = split or plan.default_split_size(inputs.total_weight(files))
    tasks = map_tasks(request.job, files, settings, options.lines_per_task, split)
    stand_ins = [MapInput(peer=peer) for peer in (pool.unlisted if pool else ())]
    return tasks + stand_ins, inputs.total_weight(files)


def map_tasks(
    job: type[Job] | None, files: list[Piece], settings: Settings, lines: int | None, split: int | None = None
) -> list[MapInput]:
    """Return tasks of so many lines or bytes, unless the job is one that cuts its own input."""
    if adapter := _adapter(job, settings):
        tasks = adapter.map_inputs(files, settings)
    elif lines:
        tasks = splitting.by_lines(files, lines, settings)
    else:
        # Row groups weigh their bytes before compression, so the total must too.
        files = [group for file in files for group in splitting.in_row_groups(file, settings)]
        usual = plan.default_split_size(inputs.total_weight(files), on_peers=any(file.peer for file in files))
        tasks = splitting.by_size(files, split or usual, settings)
    return [replace(task, peer=task.pieces[0].peer) if task.pieces else task for task in tasks]


def _adapter(job: type[Job] | None, settings: Settings) -> LowLevelJob | None:
    if job and issubclass(job, LowLevelJob):
        return cast(LowLevelJob, program.instance(job, values.decode(settings.args), {}))
    return None


def declared_side_files(job: type[Job]) -> dict[str, Path]:
    return side_files.by_name(job.side_files, Path(os.fsdecode(code.file_of(job))).parent)


def _check_outside(named: Iterable[Path], output: str, stores: Stores) -> None:
    """Raise BadInput if a side folder holds what the job writes, as it would then never be the same again."""
    for folder in named:
        for path in (output, stores.url):
            if Path(path).is_relative_to(folder) and Path(path) != folder:
                raise BadInput(f"the side folder {folder} holds {path}, to which the job writes")


def _input_paths(tasks: Sequence[MapInput]) -> list[str]:
    """Return each input's path as given, resolved, and with only its folder resolved."""
    files = {piece.file for task in tasks for piece in task.pieces}
    folders = {folder: os.path.realpath(folder) for folder in {os.path.dirname(file.name) for file in files}}
    paths: list[str] = []
    for file in files:
        folder, name = os.path.split(file.name)
        paths += os.fsdecode(file.real), file.name, os.path.join(folders[folder], name)
    return paths


def _must_survive(stores: Stores, spec: Spec, shipped: SideFiles) -> Iterable[tuple[str, str]]:
    """Yield each path that the output must not hold, with what to call it."""
    yield from ((str(path), "the side file") for path in (*shipped.named.values(), *shipped.files.values()))
    yield os.fsdecode(spec.code.path), "the job's file"
    yield from ((os.path.realpath(path), "the job's module") for path in code.module_paths(spec.code))
    yield os.getcwd(), "the current folder"
    yield os.path.realpath(home.folder()), "the p2pmr folder"
    yield stores.url, "the job store"
    yield os.fsdecode(spec.files_url), "the job store"
