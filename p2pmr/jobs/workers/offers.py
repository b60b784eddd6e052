"""Passes the items that wait behind a slow one to workers that have nothing to do.

A job ends with some empty tasks, so a worker that gets one knows that no batch is left, and asks for work.
Each busy task then offers the items that it has not begun, in pieces. A piece belongs to the first task
that claims it, through all of that task's attempts. No task ends while a piece of its own is unclaimed.
"""

import math
import time
from collections.abc import Callable, Iterator, Sequence

from p2pmr.jobs.lifecycle.stored_job import StoredJob
from p2pmr.jobs.state.records import dump, load

LOOK_SECONDS = 0.25
"""How often a busy task looks whether a worker has asked for work."""
_PATIENCE_SECONDS = 2.0
_MOST_PIECES = 64
_MOST_BYTES = 64 << 20
"""Limits the pieces of a large batch, since all of it is read for each."""

Pieces = list[list[int]]


def pieces(positions: Sequence[int], batch_bytes: int) -> Pieces:
    count = min(len(positions), _MOST_PIECES, max(4, _MOST_BYTES // batch_bytes))
    return [list(positions[start::count]) for start in range(count)]


class Offers:
    """The offers in one job, as one attempt at `task` makes and takes them."""

    def __init__(self, job: StoredJob, task: int) -> None:
        self._job, self._status, self._task = job, job.stores.status, task
        self._due = time.monotonic() + LOOK_SECONDS

    def offered(self) -> set[int]:
        """Return the positions in the task's own batch that it has offered."""
        record = self._status.get(self._job.id, f"offer/{self._task}/")
        return {position for piece in load(record, Pieces) for position in piece} if record else set()

    def is_due(self) -> bool:
        """Say whether to make an offer now. That is so only once."""
        if time.monotonic() < self._due:
            return False
        is_asked = self._status.get(self._job.id, "asked/") is not None
        self._due = math.inf if is_asked else time.monotonic() + LOOK_SECONDS
        return is_asked

    def make(self, positions: Sequence[int], batch_bytes: int) -> None:
        self._status.put_if_absent(self._job.id, f"offer/{self._task}/", dump(pieces(positions, batch_bytes)))

    def ask(self, batches: int, go_on: Callable[[], bool]) -> None:
        """Ask for work, and wait a little until each of the job's batches is done or offered."""
        asked = load(self._status.put_if_absent(self._job.id, "asked/", dump(self._job.now())), float)
        began, phase = time.monotonic(), self._job.phase()
        patience = _PATIENCE_SECONDS - max(0.0, self._job.now() - asked)
        busy = {task for task in phase.open_tasks if task < batches}
        while (waited := time.monotonic() - began) < patience and go_on():
            if not busy - self._job.committed(phase) - self._all().keys():
                return
            time.sleep(max(self._job.stores.least_pause, 0.002 + waited / 20))

    def taken(self) -> Iterator[tuple[int, list[int]]]:
        """Claim one piece after another, and yield the task that offered it and its positions."""
        job, mine = self._job.id, dump(self._task)
        for task, offered in self._all().items():
            owners: dict[str, bytes] = {}
            for number, piece in enumerate(offered):
                if owners.get(key := f"claim/{task}/{number}/", mine) != mine:
                    continue
                if self._status.put_if_absent(job, key, mine) == mine:
                    yield task, piece
                else:
                    owners = dict(self._status.scan(job, f"claim/{task}/"))

    def _all(self) -> dict[int, Pieces]:
        found = self._status.scan(self._job.id, "offer/")
        return {int(key.split("/")[1]): load(record, Pieces) for key, record in found.items()}
