"""The job that the engine runs for Hadoop Streaming, and its submission."""

import math
import os
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from p2pmr.errors import BadInput
from p2pmr.files.splits import Split, can_cut
from p2pmr.files.text import read_split
from p2pmr.jobs import inputs, splitting
from p2pmr.jobs.attempts.low_level_job import LowLevelJob
from p2pmr.jobs.job import Job
from p2pmr.jobs.state import plan
from p2pmr.jobs.state.records import Code, MapInput, Piece, Settings
from p2pmr.jobs.streaming.job_config import JobConfig

if TYPE_CHECKING:
    from p2pmr.jobs.attempt_context import Context

_LARGEST_SPLIT = 128 << 20
_SLOP = 1.1


class Streaming(LowLevelJob):
    @property
    def config(self) -> JobConfig:
        return msgspec.convert(self.args, JobConfig)

    @classmethod
    def renewed(cls, code: Code, args: dict[str, Any]) -> tuple[type[Job], Code, dict[str, Any]]:
        """Note the scripts that run where they are. The others are side files, which are read anew."""
        found = {path: os.stat(path) for path, *_ in args["unshipped"] if os.path.exists(path)}
        return cls, code, args | {"unshipped": [(p, s.st_size, s.st_mtime_ns) for p, s in found.items()]}

    def lines_per_task(self) -> int:
        return self.config.lines_per_map

    def map_inputs(self, files: Sequence[Piece], settings: Settings) -> list[MapInput]:
        return map_inputs(self.config, files, settings)

    def attempt(self, context: "Context") -> None:
        from p2pmr.jobs.streaming.attempts import Attempt

        attempt = Attempt(context, self.config, context.workspace.side_files)
        attempt.map() if context.stage.kind == "map" else attempt.reduce()


def map_inputs(config: JobConfig, files: Sequence[Piece], settings: Settings) -> list[MapInput]:
    """Return the input of each map task.

    Unless asked to, no task spans two files, since a script may ask which file it reads.
    """
    if config.sends_key and not config.input_cut and settings.encoding != "utf-8":
        raise BadInput("byte offsets as keys need UTF-8 input; give -D stream.map.input.ignoreKey=true")
    if config.lines_per_map:
        return splitting.by_lines(files, config.lines_per_map, settings)
    total = sum((piece.end or piece.file.size or 0) - piece.start for piece in files)
    size = min(total // config.maps, _LARGEST_SPLIT) if config.maps else plan.default_split_size(total)
    size = max(size, config.least_split, 1)
    if config.packs_files:
        return splitting.by_size(files, size, settings)
    splits = (MapInput([split]) for piece in files for split in _splits(piece, size, settings))
    remedy = "mapreduce.input.fileinputformat.split.minsize, or CombineTextInputFormat"
    tasks = splitting.bounded(splits, remedy)
    if len(tasks) < config.nodes and inputs.total_weight(files) <= splitting.MAX_COUNTED_BYTES:
        texts = (text for piece in files for text in read_split(inputs.disk(), Split(piece.file)))
        lines = sum(text.count(b"\n") for text in texts)
        return splitting.by_lines(files, max(1, lines // config.nodes), settings)
    return tasks


def _splits(piece: Piece, size: int, settings: Settings) -> Iterator[Piece]:
    first, last = piece.start, piece.end or piece.file.size or 0
    if not can_cut(piece.file) or settings.encoding != "utf-8":
        yield piece
        return
    # One byte on: in Hadoop, the line that starts at a split's end belongs to that split.
    edges = range(first + size + 1, min(math.ceil(last - size * (_SLOP - 1)) + 1, last), size)
    yield from (
        replace(piece, start=start, end=end)
        for start, end in pairwise([first, *edges[: plan.MAX_TASKS], last])
    )
