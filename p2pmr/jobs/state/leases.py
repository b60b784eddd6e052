"""When a worker's lease ends. An observer uses its own timer, since the store's clock may step either way."""

from typing import NamedTuple

from p2pmr.jobs.state.progress import Presence

_SLACK_SECONDS = 2.0
"""How far two readings of the store's clock may differ."""


class Sighting(NamedTuple):
    """A worker's record as one observer last saw it. The times are the observer's monotonic ones."""

    worker: Presence
    seen: float
    ends: float


def sighted(worker: Presence, last: Sighting | None, store_time: float, timer: float) -> Sighting:
    """Returns the sighting that follows `last`. The store's clock counts only as far as it is plausible."""
    if last and last.worker == worker:
        return last._replace(seen=timer)
    left = worker.expires - store_time
    if left > worker.lease + _SLACK_SECONDS:  # written in the future, so the clock has stepped back
        left = -1.0
    ends = timer + min(left, worker.lease)
    # A record that has changed was written after the last look, whatever the clock says.
    return Sighting(worker, timer, max(ends, last.seen + worker.lease) if last else ends)
