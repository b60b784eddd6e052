"""Adding the files of peers that were missing when a job was submitted, as it is resumed or retried."""

import os

from msgspec.structs import replace

from p2pmr.jobs import splitting
from p2pmr.jobs.lifecycle import job_request, pool_input
from p2pmr.jobs.lifecycle.stored_job import Revision, StoredJob
from p2pmr.jobs.programs import program
from p2pmr.jobs.state import pinning
from p2pmr.jobs.state.records import Limits, MapInput


def added(job: StoredJob, limits: Limits, revision: Revision | None = None) -> Revision | None:
    """Store map tasks for the peers that are back, and return the revision of the spec that has them.

    Each takes the place of the task that stood for it, and its further tasks come last.
    """
    spec = revision.spec if revision else job.spec
    if not (spec.pool and spec.pool.unlisted):
        return revision
    # If an earlier try died after it stored its tasks, they are dropped here.
    tasks = [
        MapInput(peer=task.peer) if task.peer in spec.pool.unlisted else task
        for task in job.inputs[: spec.stages[0].tasks]
    ]
    earlier = [piece for task in tasks if task.peer for piece in task.pieces]
    found = pool_input.of_latecomers(spec.pool, spec.settings, earlier, limits)
    if found.pool.unlisted == spec.pool.unlisted:  # with the reasons, which a failure repeats
        return revision
    job_class = program.load(spec.code) if spec.is_low_level else None
    lines = spec.pool.request.lines_per_task
    for task in job_request.map_tasks(job_class, found.pieces, spec.settings, lines) if found.pieces else ():
        if (stand_in := MapInput(peer=task.peer)) in tasks:
            tasks[tasks.index(stand_in)] = task
        else:
            tasks.append(task)
    job.replace_inputs(splitting.bounded(iter(tasks), "--split-size"))
    name = os.urandom(6).hex()
    spec = replace(
        spec,
        revision=name,
        # No command gives files that were listed at two times.
        fingerprint=spec.fingerprint if found.pool.unlisted.keys() == spec.pool.unlisted.keys() else name,
        pool=replace(found.pool, peers=pinning.peers_of(tasks)),
        stages=pinning.widened_stages(spec.stages, len(tasks)),
        notes=spec.notes + found.notes,
    )
    return revision._replace(spec=spec) if revision else Revision(spec, False, [])
