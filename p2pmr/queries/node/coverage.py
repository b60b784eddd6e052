"""Records which peers are in a value, and why others are not. Tasks never touch this coverage."""

from collections.abc import Iterable, Sequence
from itertools import chain

from msgspec import Struct
from msgspec.structs import replace

from p2pmr.files.shared.input_reports import Inputs, grouped

Reasons = tuple[tuple[str, str], ...]
Notes = tuple[tuple[str, tuple[str, ...]], ...]
"""Each text, with the peers that said it."""

MAX_NOTES = 100
MORE_NOTES = "more notes were left out; ask fewer peers to see them"

OUT_OF_TIME = "out of time"
STOPPED = "the query was stopped"
NO_ANSWER = "no answer"
KNOWN_DEAD = "known to be dead"
PEER_STOPPED = "stopped"
NOT_A_MEMBER = "not a member of the pool"


class Survey(Struct, frozen=True, gc=False, array_like=True):
    """The fold of a query's first round, and the peers that are in it."""

    value: bytes | None
    peers: tuple[str, ...]


class Coverage(Struct, frozen=True, gc=False, array_like=True, omit_defaults=True):
    """What became of each peer that a value accounts for."""

    answered: tuple[str, ...] = ()
    height: int = 0
    failed: Reasons = ()
    missing: Reasons = ()
    skipped: tuple[str, ...] = ()
    edges: tuple[tuple[str, str, float], ...] = ()
    notes: Notes = ()
    inputs: Inputs | None = None
    settled: Survey | None = None
    """In a survey's reply, the survey with which a map of this query has already run."""
    emitted: tuple[tuple[str, int], ...] = ()
    """The bytes of items that each finished map has emitted, if any."""

    def merge(self, other: "Coverage") -> "Coverage":
        if self is NOBODY:
            return other
        return Coverage(
            self.answered + other.answered,
            max(self.height, other.height),
            self.failed + other.failed,
            self.missing + other.missing,
            self.skipped + other.skipped,
            self.edges + other.edges,
            _grouped(self.notes + other.notes) if self.notes and other.notes else self.notes or other.notes,
            self.inputs.merge(other.inputs) if self.inputs and other.inputs else self.inputs or other.inputs,
            self.settled or other.settled,
            self.emitted + other.emitted,
        )

    def names(self) -> Sequence[str]:
        if not (self.failed or self.missing):
            return self.answered + self.skipped
        return [*self.answered, *self.skipped, *(name for name, _ in chain(self.failed, self.missing))]

    def without_value(self, lost: "Coverage") -> "Coverage":
        """Return this coverage after its value is lost. `lost` says what became of those who answered."""
        return replace(self, answered=()).merge(lost)


NOBODY = Coverage()


class Part(Struct, frozen=True, gc=False, array_like=True, omit_defaults=True):
    """An encoded value with its coverage. If there is no value, none of its peers answered.

    The failures beside a value have been through the task's `on_error`; those without one have not.
    """

    value: bytes | None
    coverage: Coverage
    final: bool = False
    """The task asked to stop early with this value."""


def _grouped(notes: Notes) -> Notes:
    """Merge equal notes. Past the limit, keep those that sort first, whatever the order of the folds."""
    peers = grouped(notes)
    cut = set(peers.pop(MORE_NOTES, ()))
    cut.update(name for text in sorted(peers)[MAX_NOTES:] for name in peers.pop(text))
    return (*peers.items(), (MORE_NOTES, tuple(sorted(cut)))) if cut else tuple(peers.items())


def failed(names: Iterable[str], message: str) -> Coverage:
    return Coverage(failed=tuple((name, message) for name in names))


def missing(names: Iterable[str], reason: str) -> Coverage:
    return Coverage(missing=tuple((name, reason) for name in names))


def skipped(names: Iterable[str]) -> Coverage:
    return Coverage(skipped=tuple(names))
