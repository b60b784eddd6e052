"""Retrying a job: its failed tasks run again with the code and side files as they are now."""

import contextlib
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from p2pmr import values
from p2pmr.common import helper_modules
from p2pmr.errors import BadInput
from p2pmr.jobs.attempts.low_level_job import LowLevelJob
from p2pmr.jobs.job import Job
from p2pmr.jobs.lifecycle import job_request, late_peers, mended_inputs, resuming
from p2pmr.jobs.lifecycle.stored_job import Revision, StoredJob
from p2pmr.jobs.options import changed_limits, encoded_arguments
from p2pmr.jobs.programs import code, opened_files, program, side_files
from p2pmr.jobs.state.records import Code, Spec, digest

Tell = Callable[[str], object]


def retry(job: StoredJob, named: code.Named | None, limits: dict[str, Any], tell: Tell) -> None:
    """Let workers do what is left of a job with its present code, or with `named`. Raises BadInput.

    `limits` has the options that are to change.
    """
    phase = job.phase()
    if phase.state == "done":
        tell(f"job {job.id} is done, and has nothing to retry")
        return
    if job.spec.is_map:
        raise BadInput(f"job {job.id} is a `p2pmr.map`; call that again to run its failed items")
    if phase.state == "running" and job.workers():
        raise BadInput(f"job {job.id} is still running; wait for it or cancel it")
    new_limits = changed_limits(phase.limits, limits)
    resuming.check_output(job)
    tasks = mended_inputs.renewed(job.inputs, job.succeeded(phase, 0), job.spec.settings, tell)
    resuming.check_inputs(job, tasks)
    was_named, named = bool(named), named or _present_code(job.spec)
    root = os.fsdecode(job.spec.code.root)
    modules = helper_modules.fresh(root) if root and not named else code.with_own_modules(named or "")
    with modules, tempfile.TemporaryDirectory() as scratch:
        found = code.capture(named) if named else (program.load(job.spec.code), job.spec.code)
        if isinstance(named, str) and not was_named and (lost := code.lost_variables(job.spec.code, *found)):
            raise BadInput(
                f"the job was submitted with another value of {', '.join(lost)} than its files now give; "
                f"call `retry({job.spec.code.name})` in a program that sets it, "
                f"or take the files as they are with `p2pmr job retry {job.id} {named}`"
            )
        revision = _revision(job, *found, Path(scratch), tell)
    job.claim_output()
    if tasks != job.inputs:
        job.replace_inputs(tasks)
    job.activate(new_limits, revision=late_peers.added(job, new_limits, revision))


def _present_code(spec: Spec) -> code.Named | None:
    """Return where the job's code is now, or None if the stored code is to be loaded."""
    stored, path = spec.code, os.fsdecode(spec.code.path)
    if stored.kind == "file":
        return f"{path}:{stored.name}"
    if stored.kind == "installed" or spec.is_low_level:
        return None
    found = getattr(sys.modules.get(spec.module), stored.name, None)
    if isinstance(found, type) and issubclass(found, Job) and code.file_of(found) == stored.path:
        return found
    # A script with no test of `__name__` is not run to find its class, since it would start the job again.
    was_imported = spec.module not in ("", "__main__")
    if os.path.isfile(path) and (was_imported or b"__main__" in Path(path).read_bytes()):
        return f"{path}:{stored.name}"
    raise BadInput(
        f"the job was given as the class {stored.name}, which is not defined here; name its present code, "
        f"as in `retry({stored.name})` or `p2pmr job retry ID FILE.py:{stored.name}`, "
        "or resume the job with the code that it has"
    )


def _revision(job: StoredJob, job_class: type[Job], found: Code, scratch: Path, tell: Tell) -> Revision:
    """Store the side files as they are now, and return the job's spec with them and with the code."""
    old, name = job.spec, os.urandom(6).hex()
    args = values.decode(old.settings.args)
    if issubclass(job_class, LowLevelJob):
        job_class, found, args = job_class.renewed(found, args)
    elif old.given_args is not None:  # the defaults are part of the code
        args = {key: args[key] for key in old.given_args}
    settings = replace(old.settings, args=encoded_arguments(job_class, args))
    shipped = side_files.listed(_side_files(job, job_class, scratch, tell))
    with contextlib.chdir(old.cwd if os.path.isdir(old.cwd) else os.curdir):
        steps = job_request.steps_of(job_class, settings, shipped)
    layout, shuffles = job_request.shape(job_class, steps)
    maps = [(number, stage) for number, stage in enumerate(old.stages) if stage.kind == "map"]
    if (
        old.layout not in (b"", layout)
        or len(maps) != len(steps)
        or any(step.shuffles and not stage.partitions for step, (_, stage) in zip(steps, maps, strict=True))
    ):
        raise BadInput(
            f"the code now has other steps, reducers or input format than job {job.id}, "
            "so none of its work can be kept; run the job again"
        )
    blobs, digests = shipped.described(f"{job.id}/side-{name}")
    same = {key: old.side_files[key] for key in blobs if old.side_digests.get(key) == digests[key]}
    shipped.store({key: blob for key, blob in blobs.items() if key not in same}, job.files)
    spec = replace(
        old,
        revision=name,
        settings=settings,
        side_files=blobs | same,
        side_digests=digests,
        side_folders=shipped.folders,
        shuffles=shuffles,
        **job_request.code_fields(job_class, found, job.stores),
    )
    if _identity(spec) == _identity(old) and not opened_files.changed_since(job.opened(), old.created):
        return Revision(spec, False, [])
    # A step's maps must all lay out their rows alike, and send a key to the same reducer.
    unlike = [
        number
        for (number, _), step, was, now in zip(maps, steps, old.shuffles or shuffles, shuffles, strict=True)
        if step.shuffles and (was != now or step.partitioner or step.order_by)
    ]
    return Revision(replace(spec, fingerprint=name), True, unlike)  # no command gives this mix of code


def _side_files(job: StoredJob, job_class: type[Job], scratch: Path, tell: Tell) -> dict[str, Path]:
    """Return the side files by name. One that is gone from this host is taken from the store."""
    spec, named = job.spec, job_request.declared_side_files(job_class)
    tops = {name.partition(b"/")[0]: b"" for name in (*spec.side_files, *spec.side_folders)}
    stored: dict[str, str] = {}
    for name, path in (tops if spec.side_paths is None else spec.side_paths).items():
        if os.path.exists(path):
            side_files.merged(named, {os.fsdecode(name): Path(os.fsdecode(path))})
        elif (key := os.fsdecode(name)) not in named:
            stored = stored or side_files.fetch(spec, job.files, scratch)
            named[key] = Path(stored[key])
            tell(f"using the stored copy of the side file {os.fsdecode(path or name)}")
    return named


def _identity(spec: Spec) -> bytes:
    return digest([spec.code.comparable, spec.side_digests, spec.settings.args])
