"""Presents an mrjob program to the engine as a job, and divides its work."""

import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import msgspec

from p2pmr.common import loading
from p2pmr.jobs import inputs, splitting
from p2pmr.jobs.attempts import low_level_job
from p2pmr.jobs.job import Job, Step
from p2pmr.jobs.programs import imports, pickling
from p2pmr.jobs.state import plan
from p2pmr.jobs.state.records import Code, MapInput, Piece, Settings
from p2pmr.mrjob.launch import Launch, renewed

if TYPE_CHECKING:
    from p2pmr.jobs.attempt_context import Context

_SMALLEST_SPLIT, _LARGEST_SPLIT = 512 << 10, 32 << 20
_RESUMABLE_ROUNDS = 4
_OF_SPLITS = ("maps", "least_split", "lines_per_map")


def busy_workers(size: int, workers: int) -> int:
    """Return how many workers an input of this size keeps busy.

    As in mrjob, it decides the number of mappers and reducers.
    """
    return max(1, min(workers, size // _SMALLEST_SPLIT))


def reducers(size: int, workers: int) -> int:
    busy = busy_workers(size, workers)
    return busy * math.ceil(plan.default_reducers(size) / busy)


class EngineJob(low_level_job.LowLevelJob):
    launch: ClassVar[Launch]
    workers: ClassVar[int]
    partitions: ClassVar[int]
    """The number of reducers of a step that asks for no number."""
    is_resumable: ClassVar[bool]
    inputs_as_given = True

    def steps(self) -> list[Step]:
        return [
            Step(mapper=self.attempt, reducer=self.attempt, partitions=step.reducers or self.partitions)
            if step.shuffles and step.reducers != 0
            else Step(mapper=self.attempt)
            for step in self.launch.plans
        ]

    @classmethod
    def renewed(cls, code: Code, args: dict[str, Any]) -> tuple[type[Job], Code, dict[str, Any]]:
        source, root = loading.read(Path(os.fsdecode(code.path))), Path(os.fsdecode(code.root))
        cls.launch = renewed(cls.launch, source)
        if code.root:
            code = imports.with_imports(code, root, source.code, cls.__module__.rpartition(".")[0])
        return (
            cls,
            msgspec.structs.replace(code, body=pickling.pickled(cls), digest=pickling.digest(cls)),
            args,
        )

    def lines_per_task(self) -> int:
        return int(self.launch.plans[0].config.get("lines_per_map", 0))

    def map_inputs(self, files: Sequence[Piece], settings: Settings) -> list[MapInput]:
        """Return the input of each map task.

        There are few, since much of a task's cost is for each key that it meets. But a job that can be
        resumed has several for each worker, or a kill would cost all of its maps.
        """
        first, size = self.launch.plans[0], inputs.total_weight(files)
        if first.reads_files:  # a small file may be much work
            return splitting.by_size(files, math.ceil(size / (self.workers * _RESUMABLE_ROUNDS)), settings)
        if any(map(first.config.get, _OF_SPLITS)):
            from p2pmr.jobs.streaming import job_config, streaming_job

            return streaming_job.map_inputs(
                msgspec.convert(first.config, job_config.JobConfig), files, settings
            )
        busy = busy_workers(size, self.workers)
        rounds = max(math.ceil(size / (busy * _LARGEST_SPLIT)), _RESUMABLE_ROUNDS if self.is_resumable else 1)
        tasks = min(busy * rounds, plan.MAX_TASKS // 4)
        return splitting.by_size(files, max(_SMALLEST_SPLIT, math.ceil(size / tasks)), settings)

    def attempt(self, context: "Context") -> None:
        if self.launch.runs_scripts:
            from p2pmr.mrjob.line_attempts import FilteringAttempt, LineAttempt

            (LineAttempt if self.launch.in_lines else FilteringAttempt)(context, self, self.launch).run()
        else:
            from p2pmr.mrjob.attempts import Attempt

            Attempt(context, self, self.launch).run()
