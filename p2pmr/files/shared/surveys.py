"""What a survey learns of the files in shared folders: which peers listed each, and how long it was.

Peers list at different moments, while logs grow and are rotated. So among the peers with one *view*, who must
have listed the same files, only the first by name says which files there are. If no name changed meanwhile,
peers differ because one has a stale view, and then all that any of them saw counts.
"""

from functools import cache

import msgspec

from p2pmr.files.file import File

Names = frozenset[str]
_CLOCK_SLACK_NS = 1_000_000_000


class FileSurvey(msgspec.Struct, array_like=True):
    """The listings of one set of patterns, from any number of peers."""

    views: dict[bytes, Names]
    files: list[tuple[Names, dict[bytes, File]]]
    """By the peers that listed them, then by identity: as the first peer saw them, or as they grew."""
    began: int
    renamed: int
    """As in a `Listing`: the earliest beginning, and the latest change of a name."""

    def merge(self, other: "FileSurvey") -> "FileSurvey":
        union, first = cache(Names.union), cache(min)
        began, renamed = min(self.began, other.began), max(self.renamed, other.renamed)
        is_quiet = renamed < began - _CLOCK_SLACK_NS
        seen = {key: (names, file) for names, files in self.files for key, file in files.items()}
        for names, files in other.files:
            for key, file in files.items():
                before, theirs = seen.get(key, (names, file))
                one, another = (theirs, file) if first(before) < first(names) else (file, theirs)
                is_longer = (another.size or 0) > (one.size or 0) and another.modified >= one.modified
                has_grown = is_longer and (is_quiet or another.head_checksum == one.head_checksum)
                seen[key] = union(before, names), another if has_grown else one
        grouped: dict[Names, dict[bytes, File]] = {}
        for key, (names, file) in seen.items():
            grouped.setdefault(names, {})[key] = file
        views = {view: names | self.views.get(view, Names()) for view, names in other.views.items()}
        return FileSurvey(self.views | views, list(grouped.items()), began, renamed)

    def agreed(self) -> list[tuple[Names, dict[bytes, File]]]:
        """Return the files that count. A peer with none in common with the first decides for itself."""
        deciding: set[str] = set()
        for peers in self.views.values():
            first = min(peers)
            deciding |= {first, *peers.difference(*(names for names, _ in self.files if first in names))}
        settled = self.began - _CLOCK_SLACK_NS

        def old(files: dict[bytes, File]) -> dict[bytes, File]:
            return {key: file for key, file in files.items() if max(file.modified, self.renamed) < settled}

        counted = ((names, files if names & deciding else old(files)) for names, files in self.files)
        return [(names, files) for names, files in counted if files]


def encode(by_patterns: dict[bytes, FileSurvey]) -> bytes:
    return msgspec.msgpack.encode(by_patterns) if by_patterns else b""


def decode(data: bytes) -> dict[bytes, FileSurvey]:
    return msgspec.msgpack.decode(data, type=dict[bytes, FileSurvey]) if data else {}


def merge(first: bytes, second: bytes) -> bytes:
    """Fold two encoded values of a survey."""
    if not (first and second):
        return first or second
    merged = decode(first)
    for key, survey in decode(second).items():
        merged[key] = merged[key].merge(survey) if key in merged else survey
    return encode(merged)
