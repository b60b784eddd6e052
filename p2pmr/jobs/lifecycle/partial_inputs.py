"""Refusing another job's partial output as input, since the result would be short with no sign of it."""

import os
from collections.abc import Iterator, Sequence

from p2pmr.errors import BadInput
from p2pmr.jobs import inputs
from p2pmr.jobs.publishing.publish import PARTIAL
from p2pmr.jobs.state.records import Piece, Settings


def listed_if_whole(
    patterns: Sequence[str], settings: Settings, exclude: Sequence[str]
) -> tuple[list[Piece], list[str]]:
    """Return what `inputs.listed` does. Raises BadInput if any file belongs to a partial output."""
    files, notes = inputs.listed(patterns, settings, exclude)
    folders = {os.path.dirname(os.fsdecode(piece.file.real)) for piece in files if _is_published(piece)}
    one_of_each = {folder.partition("=")[0]: folder for folder in folders}  # partitions may be very many
    for folder in sorted({top for each in one_of_each.values() for top in _possible_outputs(each)}):
        if inputs.disk().exists(marker := os.path.join(folder, PARTIAL)):
            raise BadInput(
                f"the input {folder} is the partial output of a job; complete it with `p2pmr job retry`, "
                f"or delete {marker} to use it as it is"
            )
    return files, notes


def _is_published(piece: Piece) -> bool:
    return os.path.basename(piece.file.name).startswith("part-")


def _possible_outputs(folder: str) -> Iterator[str]:
    """Yield the folder, and those above it while it may be that of a partition or a side output."""
    yield folder
    while "=" in (name := os.path.basename(folder)) or name.startswith("_"):
        yield (folder := os.path.dirname(folder))
