"""What maps report about their input, so that the entry peer can judge it with a view of the whole pool."""

from collections.abc import Hashable, Iterable, Set
from typing import TypeVar

from msgspec import Struct

from p2pmr.common.names import as_target
from p2pmr.files.shared.folders import Folder, sharers_among

MATCHES_NOWHERE = "it matches on no peer"
T = TypeVar("T", bound=Hashable)
Names = tuple[str, ...]
Calls = dict[Names, set[tuple[str, int]]]
"""A map's calls of its reader, by the peers that share their files. Each is as in `Reliance`."""


class Reliance(Struct, frozen=True, gc=False, array_like=True):
    """A peer read only part of some files, and relies on these readers to make the same calls."""

    readers: str
    """Their names, joined by spaces."""
    calls: frozenset[tuple[str, int]]
    """The start of each call's patterns, and a digest of all that the readers must agree on."""
    is_binding: bool = True
    """If not, an earlier map made the calls, and this one may not have used what they read."""


class Inputs(Struct, frozen=True, gc=False, array_like=True, omit_defaults=True):
    matched: frozenset[int] = frozenset()
    """The digests of the patterns that matched on some peer."""
    unmatched: tuple[tuple[tuple[int, str], Names], ...] = ()
    """The digest and the error of each other pattern, with the peers that tried it."""
    reliances: tuple[tuple[Reliance, Names], ...] = ()
    alone: tuple[tuple[str, tuple[Folder, ...]], ...] = ()
    """Each peer with the folders that it read as its own. The pool may not know of a new mount yet."""

    def merge(self, other: "Inputs") -> "Inputs":
        matched = self.matched | other.matched
        unmatched = (entry for entry in self.unmatched + other.unmatched if entry[0][0] not in matched)
        return Inputs(
            matched,
            tuple(grouped(unmatched).items()),
            tuple(grouped(self.reliances + other.reliances).items()),
            self.alone + other.alone,
        )

    def faults(self, accounted_for: Set[str]) -> dict[str, str]:
        """Return the peers whose value cannot be called right, each with the reason.

        Peers in `accounted_for` are named in the answer already.
        """
        twice = [name for group in sharers_among(self.alone) for name in group.names.split()]
        why = f"{as_target(twice)} each read a folder that was mounted a moment ago; ask again in 5 seconds"
        faults = dict.fromkeys(twice, why)
        for (digest, error), names in sorted(self.unmatched, key=lambda entry: entry[0][1]):
            if digest not in self.matched:
                faults = dict.fromkeys(names, f"{error}; {MATCHES_NOWHERE}") | faults
        callers = grouped(
            ((reliance.readers, call), names) for reliance, names in self.reliances for call in reliance.calls
        )
        binding = {
            (each.readers, call) for each, _ in self.reliances if each.is_binding for call in each.calls
        }
        for readers, call in sorted(binding):
            patterns, names = call[0], callers[readers, call]
            if others := set(readers.split()).difference(names, accounted_for):
                why = (
                    f"it shared out {patterns} with {as_target(others)}, "
                    "whose map did not list the same files; "
                    "take the patterns from a p2pmr.Paths argument, or read through ctx.reader.unshared()"
                )
                faults = dict.fromkeys(names, why) | faults
        return faults


def reliances_of(peer: str, calls: Calls, is_binding: bool = True) -> tuple[tuple[Reliance, Names], ...]:
    return tuple(
        (Reliance(" ".join(names), frozenset(made), is_binding), (peer,)) for names, made in calls.items()
    )


def grouped(entries: Iterable[tuple[T, Names]]) -> dict[T, Names]:
    """Return each key once, with the names of all its entries."""
    groups: dict[T, Names] = {}
    for key, names in entries:
        groups[key] = groups.get(key, ()) + names
    return groups
