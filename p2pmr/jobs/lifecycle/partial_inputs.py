"""Refusing another job's partial output as input, since the result would be short with no sign of it."""

from collections.abc import Sequence

from p2pmr.errors import BadInput
from p2pmr.files import partial_outputs
from p2pmr.jobs import inputs
from p2pmr.jobs.state.records import Piece, Settings


def listed_if_whole(
    patterns: Sequence[str], settings: Settings, exclude: Sequence[str]
) -> tuple[list[Piece], list[str]]:
    """Return what `inputs.listed` does. Raises BadInput if any file belongs to a partial output."""
    files, notes = inputs.listed(patterns, settings, exclude)
    for objection in partial_outputs.objections(inputs.disk(), (piece.file for piece in files)):
        raise BadInput(objection)
    return files, notes
