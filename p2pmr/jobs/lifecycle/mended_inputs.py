"""Taking an input file as it is now for a retry, since the fix for a failed task may be in its file."""

import glob
from collections import Counter
from collections.abc import Callable, Collection, Sequence

from msgspec.structs import replace

from p2pmr.jobs import inputs, peer_inputs, splitting
from p2pmr.jobs.state.records import Limits, MapInput, Piece, PoolRequest, Settings

_Files = dict[bytes, list[Piece]]


def renewed(
    tasks: Sequence[MapInput], done: Collection[int], settings: Settings, tell: Callable[[str], object]
) -> list[MapInput]:
    """Return the tasks, with each changed file listed again if just one task, not yet `done`, reads it."""
    readers = Counter((task.peer, path) for task in tasks for path in _by_file(task))
    waiting = sorted(set(range(len(tasks))) - set(done))
    alone: dict[str, list[Piece]] = {}
    for task in (tasks[number] for number in waiting):
        for path, some in _by_file(task).items():
            if readers[task.peer, path] == 1 and not (task.peer and _is_shared(some)):
                alone.setdefault(task.peer, []).append(some[0])
    changed = {
        peer: _changed_on(peer, known, settings) if peer else _changed_here(known, settings)
        for peer, known in alone.items()
    }
    result = list(tasks)
    for number in waiting:
        pieces: list[Piece] = []
        for path, some in _by_file(tasks[number]).items():
            if fresh := changed.get(tasks[number].peer, {}).get(path):
                tell(f"{inputs.name_of(first := some[0])} has changed, and is read as it is now")
                fresh = [
                    replace(new, folder_columns=first.folder_columns, format=first.format) for new in fresh
                ]
                # A file may be named more than once, and then counts as often.
                some = splitting.by_size(fresh, 1 << 62, settings)[0].pieces * some.count(first)
            pieces += some
        if set(pieces) != set(tasks[number].pieces):
            result[number] = replace(tasks[number], pieces=pieces)
    return result


def _by_file(task: MapInput) -> _Files:
    found: _Files = {}
    for piece in task.pieces:
        found.setdefault(piece.file.path, []).append(piece)
    return found


def _is_shared(pieces: list[Piece]) -> bool:
    """Say whether these pieces are only one peer's share of their file."""
    file = pieces[0].file
    return not pieces[0].weight and (pieces[0].start > file.start or pieces[-1].end not in (None, file.size))


def _changed_here(known: list[Piece], settings: Settings) -> _Files:
    """Return the files that have changed, as they are now. Another job's part must go with its others."""
    return {
        piece.file.path: inputs.listed([glob.escape(piece.file.name)], inputs.settings_for(piece, settings))[
            0
        ]
        for piece in known
        if piece.schema is None and inputs.has_changed(piece)
    }


def _changed_on(peer: str, known: list[Piece], settings: Settings) -> _Files:
    """Return a peer's files that have changed, as they are now. A peer that is missing is not awaited."""
    patterns = tuple(glob.escape(piece.file.name) for piece in known)
    request = PoolRequest(patterns, (), replace(settings, args=b""), 0, tuple(known))
    listed = peer_inputs.ask(request, Limits(keep_going=True), [peer]).listed
    return _by_file(MapInput(listed[peer].pieces)) if listed else {}
