"""Reads pieces of the input as Hadoop's input formats do: as records, or as the text that a mapper gets."""

from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np
import pyarrow as pa

from p2pmr.files.arrow import split_lines
from p2pmr.files.splits import Split
from p2pmr.files.text import line_offsets
from p2pmr.jobs import inputs
from p2pmr.jobs.attempt_context import Context
from p2pmr.jobs.attempts import reading
from p2pmr.jobs.shuffle import sorting
from p2pmr.jobs.state.records import Piece
from p2pmr.jobs.streaming import rows
from p2pmr.jobs.streaming.job_config import JobConfig
from p2pmr.jobs.streaming.rows import Records


def records(context: Context, config: JobConfig, pieces: Iterable[Piece]) -> Iterator[Records]:
    for piece in pieces:
        offsets = line_offsets(inputs.disk_of(piece), Split(piece.file, piece.start))
        offsets = islice(offsets, piece.lines[0] if piece.lines else 0, None)
        for text in filter(None, _texts(context, [piece])):
            if config.input_cut:
                yield from rows.parsed([text], config.input_cut)
            else:
                lines = split_lines(text).cast(pa.large_binary())
                numbers = sorting.integers(np.fromiter(offsets, np.int64, len(lines)))
                yield rows.once_each(numbers.cast(pa.large_string()).cast(pa.large_binary()), lines)


def for_mapper(context: Context, config: JobConfig, pieces: Iterable[Piece]) -> Iterator[bytes]:
    if config.sends_key:
        return rows.as_text(records(context, config, pieces), config.map_input_separator)
    if not config.input_cut:
        return _texts(context, pieces)
    lines = (sorting.joined(some.values, b"\n") for some in records(context, config, pieces))
    return (sorting.parts(some)[1].tobytes() for some in lines)


def _texts(context: Context, pieces: Iterable[Piece]) -> Iterator[bytes]:
    for piece in pieces:
        for text in reading.texts_of(context, piece):
            context.commit.records_in += text.count(b"\n")
            context.tick()
            yield text
