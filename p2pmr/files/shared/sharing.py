"""The reader of a map: it shares files out among the peers that see them, and reports what it relied on.

There are three ways to agree on who reads what:
- A survey listed the patterns on every peer. Each file is divided among the peers that listed it.
- In a local pool, the first peer to list the patterns stores the listing for the others.
- Otherwise each file goes whole to one of the peers whose folder lies nearest around it.

In each, a peer relies on others to make the same call. The entry peer checks that; see `input_reports`.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain

import msgspec
from msgspec.structs import replace

from p2pmr import values
from p2pmr.common.names import as_target
from p2pmr.errors import BadInput
from p2pmr.files.access import Access
from p2pmr.files.file import File
from p2pmr.files.listing import Listing
from p2pmr.files.patterns import expand
from p2pmr.files.reader import Key, Patterns, Reader, key_of
from p2pmr.files.shared import surveys
from p2pmr.files.shared.folders import DECLARED, Folder, Sharers
from p2pmr.files.shared.identities import Identities, Shared, digest
from p2pmr.files.shared.input_reports import Calls, Inputs, Names, reliances_of
from p2pmr.files.shared.mounts import Mounts
from p2pmr.files.shared.surveys import FileSurvey
from p2pmr.files.splits import Split, share_out

_SHOWN_CHARS = 100

Groups = dict[Names, list[File]]
"""Files by their readers, who all have them in the same order."""


class SharingReader(Reader):
    """Reads one peer's share of the files, and records in `calls` what it relied on others to read.

    `declared` are the listings that the caller's arguments name. `seen` and `kept` come from a survey.
    """

    def __init__(
        self,
        access: Access,
        peer: str,
        sharers: Sequence[Sharers] = (),
        listings: str | None = None,
        declared: Sequence[Key] = (),
        seen: bytes = b"",
        kept: bytes = b"",
        calls: Calls | None = None,
    ) -> None:
        own = next((group for group in sharers if peer in group.names.split()), None)
        self._local_pool = tuple(own.names.split()) if own and not own.folders else ()
        super().__init__(access, listings=listings if self._local_pool else None)
        self._peer, self._sharers, self._declared = peer, sharers, declared
        self._identities = Identities(access, peer, own, sharers) if own else None
        self._seen = surveys.decode(seen) if own else {}
        self._kept = msgspec.msgpack.decode(kept, type=dict[bytes, Listing]) if kept else {}
        self._matched: set[int] = set()
        self._unmatched: dict[int, str] = {}
        self._alone: set[Folder] = set()
        self._calls = {} if calls is None else calls
        self.depends_on_peers = False
        """Whether its share would be another if other peers were asked."""

    def unshared(self) -> Reader:
        whole = SharingReader(self.access, self._peer)
        whole.notes, whole.unreadable = self.notes, self.unreadable
        whole._matched, whole._unmatched, whole._listed = self._matched, self._unmatched, self._listed
        return whole

    def inputs(self) -> Inputs:
        """Return what the entry peer needs to judge this peer's input."""
        unmatched = tuple((entry, (self._peer,)) for entry in self._unmatched.items())
        alone = ((self._peer, tuple(self._alone)),) if self._alone else ()
        return Inputs(frozenset(self._matched), unmatched, reliances_of(self._peer, self._calls), alone)

    def readers_of(self, key: Key, reals: list[str]) -> list[Names]:
        if self._local_pool or (identities := self._identities) is None:
            return [self._local_pool] * len(reals)
        reached = dict[bytes, set[bytes]]()
        files = (File(real, real, 0, "", 0, 0) for real in map(os.fsencode, reals))
        folders = (self._shared(file, key, identities, reached) for file in files)
        return [folder.nearest if folder else () for folder in folders]

    def survey(self) -> tuple[bytes, bytes]:
        """List the declared patterns too. Return the survey of all that was listed, and the listings."""
        if (identities := self._identities) is None:
            return b"", b""
        for key in self._declared:
            with suppress(BadInput):  # the map meets it again, if it reads these at all
                self._list(*key)
        me, seen, kept = frozenset([self._peer]), {}, {}
        for key, listing in self._listed.items():
            files = {
                identity: replace(file, path=b"", real=b"", inode=0, device=0)
                for identity, file in identities.of(listing.files)
                if identity
            }
            view = identities.view(key[0] + key[1], listing.files)
            seen[digest(key)] = FileSurvey({view: me}, [(me, files)], listing.began, listing.renamed)
            kept[digest(key)] = listing
        return surveys.encode(seen), msgspec.msgpack.encode(kept)

    def _share(self, patterns: Patterns, exclude: Patterns, *, cut: bool) -> list[Split]:
        key = key_of(patterns, exclude)
        if (identities := self._identities) is None:
            files = self._files(key, self._list(*key))
            served = Mounts.here(self._peer).served(self.access.roots, ())
            self._alone.update(_holding(served, files).values())
            return share_out(files, 1, cut=cut)[0]
        surveyed = self._seen.get(digest(key))
        if surveyed and any(self._peer in names for names in surveyed.views.values()):
            splits = self._by_bytes(key, groups := self._as_surveyed(key, surveyed, identities), cut)
        elif self._local_pool:
            self.depends_on_peers = True
            splits = self._by_bytes(key, groups := self._in_local_pool(key), cut)
        else:
            self.depends_on_peers = True
            splits = self._by_whole_files(key, groups := self._by_folder(key, identities), cut, identities)
        if not self._local_pool:
            self._say_what_is_shared(groups, identities)
        return sorted(splits, key=lambda split: split.file.path)

    def _by_bytes(self, key: Key, groups: Groups, cut: bool) -> list[Split]:
        """Return this peer's part by bytes, of files on whose sizes their readers agree."""
        splits = []
        for readers, files in groups.items():
            self._rely(readers, key, cut and len(readers) > 1)
            if self._peer in readers:
                splits += share_out(files, len(readers), cut=cut)[readers.index(self._peer)]
        return splits

    def _by_whole_files(self, key: Key, groups: Groups, cut: bool, identities: Identities) -> list[Split]:
        """Return this peer's part in whole files, since each reader saw sizes of its own."""
        own = []
        for readers, files in groups.items():
            self._rely(readers, key)
            if readers == (self._peer,):
                own += files
            elif self._peer in readers:
                order = sorted((identity or b"", file) for identity, file in identities.of(files))
                self._rely(readers, key, [identity for identity, _ in order])
                first = (readers.index(self._peer) + order[0][0][0]) % len(readers)
                own += [file for _, file in order[first :: len(readers)]]
        return share_out(own, 1, cut=cut)[0]

    def _files(self, key: Key, listing: Listing, reports: bool = True) -> list[File]:
        """Return the listing's files, and take note of the rest of it."""
        if reports:
            self.notes += listing.notes
            self.unreadable += listing.unreadable
        for place, pattern in enumerate(key[0]):
            if place in listing.unmatched:
                self._unmatched[_number(pattern)] = listing.unmatched[place]
            else:
                self._matched.add(_number(pattern))
        return listing.files

    def _rely(self, readers: Names, key: Key, agreed: object = False) -> None:
        shown = values.printable(" ".join(key[0][:_SHOWN_CHARS])[:_SHOWN_CHARS], keep="")
        self._calls.setdefault(readers, set()).add((shown, _number((key, agreed))))

    def _as_surveyed(self, key: Key, surveyed: FileSurvey, identities: Identities) -> Groups:
        """Group this peer's files by their readers, with the sizes that the survey agreed on.

        Only the peer's own listing says what it opens, since no caller signed the survey's fold.
        """
        if (listing := self._kept.get(digest(key))) is None:
            raise BadInput("its list of files was dropped after the survey, to bound memory")
        identified = list(identities.of(self._files(key, listing)))
        own = dict(identified)
        groups: Groups = {(self._peer,): [file for identity, file in identified if identity is None]}
        for names, seen in surveyed.agreed():
            if self._peer not in names:
                continue
            if not seen.keys() <= own.keys():
                raise BadInput("its folders changed after the survey; ask again")
            groups.setdefault(tuple(sorted(names)), []).extend(
                replace(first, path=file.path, real=file.real, inode=file.inode, device=file.device)
                for first, file in zip(seen.values(), map(own.__getitem__, seen), strict=True)
            )
        return groups

    def _in_local_pool(self, key: Key) -> Groups:
        named = self._named_in(key)
        reports = self._peer == self._local_pool[0] or self._peer in named  # not all, for one listing
        files = self._files(key, self._list(*key), reports)
        if not named:
            return {self._local_pool: files}
        groups: Groups = defaultdict(list)
        for file in files:
            groups[_owner(named, file.path) or self._local_pool].append(file)
        return groups

    def _by_folder(self, key: Key, identities: Identities) -> Groups:
        named, reached = self._named_in(key), dict[bytes, set[bytes]]()
        groups: Groups = defaultdict(list)
        for file in self._files(key, self._list(*key)):
            readers: Names = (self._peer,)
            if shared := self._shared(file, key, identities, reached):
                path = shared.inside + os.path.basename(file.real)
                readers = _owner([name for name in named if name in shared.nearest], path) or shared.nearest
            groups[readers].append(file)
        return groups

    def _shared(
        self, file: File, key: Key, identities: Identities, reached: dict[bytes, set[bytes]]
    ) -> Shared | None:
        """Return the file's folder, if the patterns reach the file on the peers nearest around it."""
        if not ((shared := identities.shared(file)) and (root := shared.their_root)):
            return shared
        if root not in reached:
            reached[root] = self._reached_from(root, key)
        return shared if file.real in reached[root] else None

    def _reached_from(self, root: bytes, key: Key) -> set[bytes]:
        """Return the files that the patterns match for a peer whose data directory is `root`."""
        with suppress(BadInput):
            found = expand(self._fs, key[0], [[os.fsdecode(root)]], key[1], all_must_match=False)
            return set(map(os.fsencode, found.files))
        return set()

    def _named_in(self, key: Key) -> list[str]:
        """Return the peers whose names are in patterns that the map built, the longest first."""
        if key in self._declared:
            return []
        text, peers = " ".join(key[0]), (name for group in self._sharers for name in group.names.split())
        return sorted((name for name in peers if _has_word(text, name)), key=lambda name: (-len(name), name))

    def _say_what_is_shared(self, groups: Groups, identities: Identities) -> None:
        shared = (files for readers, files in groups.items() if readers != (self._peer,))
        folders = {os.path.dirname(file.real) + b"/" for files in shared for file in files}
        for path, folder in _holding(identities.served, chain(*groups.values())).items():
            if rivals := identities.rivals(folder):
                raise BadInput(
                    f"{os.fsdecode(path)} may be the --shared-dir that {as_target(rivals)} "
                    "has at another path; say which are the same with --shared-dir NAME=DIR"
                )
            if not identities.has_others(folder):
                self._alone.add(Folder(folder.place))
        for path, folder in identities.served.items():
            shown = os.fsdecode(path.rstrip(b"/") or b"/")
            if any(each.startswith(path) for each in folders):
                self.notes.append(f"Files in {shown} are shared between peers, and each line is read once.")
            elif folder.alias.startswith(DECLARED) and not identities.has_others(folder):
                self.notes.append(f"No other peer of this query has a --shared-dir with the name of {shown}.")


def _holding(served: dict[bytes, Folder], files: Iterable[File]) -> dict[bytes, Folder]:
    """Return the served folders that lie nearest around `files`."""
    inner_first = sorted(served, key=len, reverse=True)
    folders = {file.real.rpartition(b"/")[0] + b"/" for file in files if file.size is not None}
    nearest = {next(filter(folder.startswith, inner_first), b"") for folder in folders}
    return {path: folder for path, folder in served.items() if path in nearest}


def _owner(named: Sequence[str], path: bytes) -> Names:
    """Return the peer that a file is named after, if any. Other peers' patterns may not match it."""
    return next(((name,) for name in named if _has_word(os.fsdecode(path), name)), ())


def _has_word(text: str, word: str) -> bool:
    return word in text and bool(re.search(rf"(?<![^\W_]){re.escape(word)}(?![^\W_])", text))


def _number(item: object) -> int:
    return int.from_bytes(digest(item)[:8])
