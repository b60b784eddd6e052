"""Expands glob patterns to paths.

The libraries' own `glob` and `find` pass over folders that they cannot read, which would give a short answer.
"""

import fnmatch
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import msgspec

from p2pmr.errors import BadInput
from p2pmr.files import urls
from p2pmr.files.access import Outside, Private, Stamp, stamp_of
from p2pmr.files.disk import Disk
from p2pmr.files.exclusions import Exclusions, names_in

MAX_GLOB_CHARS = 4096
"""No path is longer, and `fnmatch` takes quadratic time to translate some globs."""
_WILDCARD = re.compile(r"[*?\[]")
_HIDDEN = (".", "_")
# What Hadoop, Spark, desktops and p2pmr itself leave beside data. Nobody misses these.
_MARKER = re.compile(
    r"_SUCCESS|_temporary|_(common_)?metadata|_(started|committed)_\d+|\..*\.crc|\.p2pmr-.*|\.DS_Store|\._.*"
    r"|\.(git)?keep"
)
_OUTSIDE = "outside this peer's --data-dir"
_NOT_READ = {"outside": _OUTSIDE, "broken": "a link that leads nowhere", "other": "not a regular file"}
_HIDDEN_NAME = "hidden by the . or _ that starts its name"


class NoMatch(BadInput):
    """The patterns match no file."""


class Entry(msgspec.Struct, frozen=True, order=True, gc=False):
    path: str
    """As the pattern reached it."""
    real: str
    """With every link resolved."""
    kind: str
    inode: int = 0


class Matches:
    """The files that some patterns match, and all that was met on the way and cannot be read."""

    def __init__(self) -> None:
        self.files: dict[str, Entry] = {}
        """By resolved path, each as it was first reached."""
        self.named: set[str] = set()
        """The resolved paths of those that a pattern names outright."""
        self.left_out: dict[str, str] = {}
        """The reason, by path."""
        self.unreadable: dict[str, str] = {}
        """The message, by path."""
        self.unmatched: dict[int, str] = {}
        """The message for each pattern that matches nothing, by its place."""
        self.stamps: dict[str, Stamp] = {}
        """Of each folder, from before it was looked into."""
        self.aliases: dict[str, str] = {}
        """For each further path that links give a file or a folder, its first path."""
        self.folders: list[str] = []
        """The paths of the folders that match and of those in them, if the search is `with_hidden`."""

    def keep_first(self, entries: dict[str, Entry], entry: Entry) -> bool:
        """Add an entry under its resolved path, and say whether it is the first there."""
        if entry.real not in entries:
            entries[entry.real] = entry
            return True
        if (first := entries[entry.real]).path != entry.path:
            self.aliases[entry.path] = first.path
        return False

    def changed_folders(self) -> set[str]:
        """Return the folders in which a name may have come or gone since they were listed."""
        return {folder for folder, stamp in self.stamps.items() if stamp is None or stamp != stamp_of(folder)}


def expand(
    fs: Disk,
    patterns: Sequence[str],
    bases: Sequence[Sequence[str]],
    exclude: Sequence[str] = (),
    all_must_match: bool = True,
    with_hidden: bool = False,
) -> Matches:
    """Finds every file that matches one of `patterns` and none of `exclude`.

    A relative pattern is matched in all folders of the first group of `bases` that has a match. Raises
    BadInput if a pattern matches nothing, or without `all_must_match`, if none matches anything.
    `with_hidden` keeps the names that start with . or _ in a folder, and takes an empty folder as a match.
    """
    if any(len(glob) > MAX_GLOB_CHARS for glob in (*patterns, *exclude)):
        raise BadInput(f"a path or a glob may have at most {MAX_GLOB_CHARS:,} characters")
    found, excluded = Matches(), Exclusions(exclude, bases)
    for place, pattern in enumerate(patterns):
        if not pattern or "\0" in pattern:
            raise BadInput(f"{pattern!r} is not a path")
        rest, folders = pattern, [["/"]] if pattern.startswith("/") else bases
        if fs.takes_urls and urls.scheme_of(pattern):
            url = urls.parse(pattern)
            rest, folders = url.key, [[str(url._replace(key=""))]]
        search = _Search(fs, pattern, found, excluded, with_hidden)
        if (entries := search.files(rest, folders)) is None:
            found.unmatched[place] = f"{pattern}: {search.why_none}"
            if all_must_match or len(found.unmatched) == len(patterns):
                raise NoMatch(next(iter(found.unmatched.values())))
            if not _WILDCARD.search(pattern):
                _blame_link(found, pattern, bases[0] if bases else ())
        for entry in entries or ():
            found.keep_first(found.files, entry)
    if hidden := {path for path, why in found.left_out.items() if why == _HIDDEN_NAME}:
        for path in (entry.path for entry in found.files.values()):  # another pattern may have named it
            while "/." in path or "/_" in path:
                if path in hidden:
                    found.left_out.pop(path, None)
                path = path.rpartition("/")[0]
    return found


def _blame_link(found: Matches, pattern: str, roots: Sequence[str]) -> None:
    """Record as unreadable a link in a root that `pattern` names outright and that cannot be followed."""
    for root in roots:
        path = os.path.normpath(os.path.join(root, pattern))
        why = found.left_out.get(path)
        if why in (_OUTSIDE, _NOT_READ["broken"]) and path.startswith(os.path.join(root, "")):
            found.unreadable[path] = f"cannot read {path}: it is {found.left_out.pop(path)}"


class _Search:
    def __init__(
        self, fs: Disk, pattern: str, found: Matches, excluded: Exclusions, with_hidden: bool
    ) -> None:
        self._hidden = () if with_hidden else _HIDDEN
        self._fs = fs
        self._pattern = pattern
        self._found = found
        self._excluded = excluded
        self.why_none = "no such file"
        self._has_match = False
        """Something matched that is excluded or cannot be read, so the pattern is not at fault."""

    def files(self, rest: str, bases: Sequence[Sequence[str]]) -> list[Entry] | None:
        """Return the files that the pattern matches, or None if it matches nothing."""
        parts = names_in(rest)
        for folders in bases:
            entries = [Entry(folder, folder, "unknown") for folder in folders]
            for part in parts:
                entries = self._step(entries, part)
            entries = list(self._look_up(self._wanted(entries)))
            if self._pattern.endswith("/"):
                entries = [entry for entry in entries if entry.kind == "directory"]
            if not _WILDCARD.search(self._pattern):
                self._found.named.update(entry.real for entry in entries)
            files = []
            for entry in self._walk(entries):
                if entry.kind == "file":
                    files.append(entry)
                elif entry.kind == "directory" and not self._hidden:
                    self._found.folders.append(entry.path)
                    self._has_match = True
                elif entry.kind in _NOT_READ:
                    self._leave_out(entry, _NOT_READ[entry.kind])
            if files or self._has_match:
                return files
            if self.why_none == "no such file" and entries:
                self.why_none = "the folder holds no files to read"
        return None

    def _step(self, entries: list[Entry], part: str) -> list[Entry]:
        """Return the entries that one more part of the pattern leads to."""
        for entry in self._wanted([entry for entry in entries if entry.kind == "outside"]):
            self._leave_out(entry, _OUTSIDE)
        entries = [entry for entry in entries if entry.kind in ("directory", "unknown")]
        if not _WILDCARD.search(part):
            return [_child(entry, part) for entry in entries]
        if part == "**":
            return list(self._walk(self._folders(entries), are_files_wanted=self._pattern.endswith("**")))
        matches = re.compile(fnmatch.translate(part)).match
        reached: dict[str, Entry] = {}
        for entry in self._wanted(entries):
            literal = _child(entry, part)
            # A root's own path may hold wildcard characters, so above the roots they are plain text.
            if self._exists_or_is_outside(literal):
                reached[literal.real] = literal
                continue
            for folder in self._folders([entry]):
                for name, child in self._children(folder):
                    if part == "*" and name.startswith("_") and self._hidden:
                        self._hide(name, child)
                    elif matches(name) and (part.startswith(".") or not name.startswith(".")):
                        self._found.keep_first(reached, child)
        return list(reached.values())

    def _exists_or_is_outside(self, entry: Entry) -> bool:
        try:
            self._fs.info(entry.real)
        except OSError as error:
            return isinstance(error, Outside)
        return True

    def _wanted(self, entries: list[Entry], are_matches: bool = True) -> list[Entry]:
        """Return those of `entries` that are not excluded."""
        if not self._excluded.globs:
            return entries
        wanted = [entry for entry in entries if not self._is_excluded(entry)]
        self._has_match |= are_matches and len(wanted) < len(entries)
        return wanted

    def _is_excluded(self, entry: Entry) -> bool:
        return self._excluded.cover(entry.path, self._pattern.startswith("/"))

    def _folders(self, entries: Iterable[Entry]) -> list[Entry]:
        return [entry for entry in self._look_up(entries) if entry.kind == "directory"]

    def _look_up(self, entries: Iterable[Entry]) -> Iterator[Entry]:
        """Yield those of `entries` that exist, each with its kind."""
        for entry in entries:
            if entry.kind != "unknown":
                yield entry
                continue
            try:
                found = _described(entry.path, self._fs.info(entry.real))
            except (OSError, UnicodeError) as error:
                self._note(entry, error)
            else:
                if found.kind == "file":
                    self._watch(os.path.dirname(found.real))
                yield found

    def _walk(self, entries: list[Entry], *, are_files_wanted: bool = True) -> Iterator[Entry]:
        """Yield `entries` and all that is visible below them, each once even if links loop."""
        seen: dict[str, Entry] = {}
        stack = entries[::-1]
        while stack:
            if not self._found.keep_first(seen, entry := stack.pop()):
                continue
            yield entry
            if entry.kind == "directory":
                visible = []
                for name, child in self._children(entry):
                    if not name.startswith(self._hidden):
                        visible.append(child)
                    elif are_files_wanted or child.kind == "directory":
                        self._hide(name, child)
                stack += reversed(list(self._look_up(self._wanted(visible, are_files_wanted))))

    def _children(self, folder: Entry) -> list[tuple[str, Entry]]:
        self._watch(folder.real)
        try:
            infos = {info["name"].rpartition("/")[2]: info for info in self._fs.ls(folder.real)}
        except OSError as error:
            self._note(folder, error)
            return []
        prefix = os.path.join(folder.path, "")
        return [(name, _described(prefix + name, infos[name])) for name in sorted(infos)]

    def _watch(self, folder: str) -> None:
        if folder not in self._found.stamps and folder.startswith("/"):
            self._found.stamps[folder] = stamp_of(folder)

    def _note(self, entry: Entry, error: Exception) -> None:
        """Record why `entry` cannot be looked at."""
        if isinstance(error, Outside | Private):
            self._leave_out(entry, str(error) or _OUTSIDE)
        elif not isinstance(error, FileNotFoundError | NotADirectoryError):
            self._found.unreadable[entry.path] = str(unreadable(entry.path, error))
            self._has_match = True

    def _hide(self, name: str, entry: Entry) -> None:
        if not (_MARKER.fullmatch(name) or self._is_excluded(entry)):
            self._found.left_out.setdefault(entry.path, _HIDDEN_NAME)

    def _leave_out(self, entry: Entry, why: str) -> None:
        is_named = ("/" + entry.path).endswith("/" + "/".join(names_in(self._pattern)))
        self.why_none = why if is_named else f"no file to read, as {entry.path} is {why}"
        if "/../" not in entry.path:  # what is outside one root may be in another
            self._found.left_out[entry.path] = why


def _child(entry: Entry, name: str) -> Entry:
    return Entry(os.path.join(entry.path, name), os.path.join(entry.real, name), "unknown")


def _described(path: str, info: dict[str, Any]) -> Entry:
    real = info["destination"]
    # `..` after a link cannot be tidied away as text.
    return Entry(real if "/../" in path + "/" else path, real, info["type"], info["inode"])


def shortener(patterns: Sequence[str], bases: Iterable[str]) -> Callable[[str], str]:
    """Return a function that gives a match's path from where the patterns start: a base, or the top."""
    is_spelt_out = any(pattern.startswith("/") for pattern in patterns)
    starts = [] if is_spelt_out else [os.path.join(base, "") for base in bases]
    return lambda path: next((path[len(start) :] for start in starts if path.startswith(start)), path)


def unreadable(path: str, error: Exception) -> BadInput:
    return BadInput(f"cannot read {path}: {getattr(error, 'strerror', None) or error}")
