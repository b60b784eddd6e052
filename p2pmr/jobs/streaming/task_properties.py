"""The properties by which Hadoop tells a task about itself."""

import os

from p2pmr.files.urls import qualified
from p2pmr.jobs.attempt_context import Context
from p2pmr.jobs.state.records import Piece


def task_properties(context: Context) -> dict[str, str]:
    spec, assignment, is_map = context.spec, context.assignment, context.stage.kind == "map"
    maps = next(stage for stage in spec.stages if stage.step == context.stage.step)
    day, time, unique = spec.id.split("-")
    job = f"{day}{time}_{int(unique, 16) + context.stage.step:04}"
    task = f"{job}_{'m' if is_map else 'r'}_{assignment.task:06}"
    found: dict[str, object] = {
        "mapreduce.job.id": f"job_{job}",
        "mapreduce.job.maps": maps.tasks,
        "mapreduce.job.reduces": maps.partitions,
        "mapreduce.task.id": f"task_{task}",
        "mapreduce.task.attempt.id": f"attempt_{task}_{int(assignment.attempt[:7], 16)}",
        "mapreduce.task.partition": assignment.task,
        "mapreduce.task.ismap": str(is_map).lower(),
        "mapreduce.output.fileoutputformat.outputdir": qualified(os.fsdecode(spec.output)),
    }
    if spec.pool:
        found["p2pmr.peer"] = assignment.input.peer if assignment.input else ""
    return {name: str(value) for name, value in found.items()}


def input_properties(piece: Piece, url: str) -> dict[str, str]:
    # Hadoop's splits own the line that starts at their end, so their edges are a byte earlier.
    start, size = max(0, piece.start - 1), piece.file.size or 0
    end = size if piece.end is None or piece.end == size else piece.end - 1
    return {
        "mapreduce.map.input.file": url,
        "mapreduce.map.input.start": str(start),
        "mapreduce.map.input.length": str(end - start),
    }
