"""Taking an input file as it is now for a retry, since the fix for a failed task may be in its file."""

import glob
from collections import Counter
from collections.abc import Callable, Collection, Sequence

from msgspec.structs import replace

from p2pmr.errors import BadInput
from p2pmr.jobs import inputs, splitting
from p2pmr.jobs.state.records import MapInput, Piece, Settings


def renewed(
    tasks: Sequence[MapInput], done: Collection[int], settings: Settings, tell: Callable[[str], object]
) -> list[MapInput]:
    """Return the tasks, with each changed file listed again if just one task, not yet `done`, reads it."""
    readers = Counter(path for task in tasks if not task.peer for path in {p.file.path for p in task.pieces})
    result = list(tasks)
    for number in sorted(set(range(len(tasks))) - set(done)):
        pieces: list[Piece] = []
        for path, some in _by_file(tasks[number]).items():
            if readers[path] == 1 and (fresh := _if_changed(some[0], settings)):
                tell(f"{some[0].file.name} has changed, and is read as it is now")
                # A file may be named more than once, and then counts as often.
                some = fresh * sum(piece.start == some[0].start for piece in some)
            pieces += some
        if set(pieces) != set(tasks[number].pieces):
            result[number] = replace(tasks[number], pieces=pieces)
    return result


def _by_file(task: MapInput) -> dict[bytes, list[Piece]]:
    found: dict[bytes, list[Piece]] = {}
    for piece in task.pieces:
        found.setdefault(piece.file.path, []).append(piece)
    return found


def _if_changed(piece: Piece, settings: Settings) -> list[Piece]:
    """Return the pieces of the whole file if it has changed, or else none."""
    try:
        inputs.check_same(piece)
    except BadInput:
        if piece.schema is None:  # another job's part must go with the rest of that job's output
            (whole,) = inputs.listed([glob.escape(piece.file.name)], inputs.settings_for(piece, settings))[0]
            whole = replace(whole, folder_columns=piece.folder_columns, format=piece.format)
            return splitting.by_size([whole], 1 << 62, settings)[0].pieces
    return []
