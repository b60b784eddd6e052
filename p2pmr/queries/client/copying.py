"""The caller's side of the task `copy`: works out where each source goes, and builds the payload."""

import os
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

from p2pmr.common.addresses import PathLike
from p2pmr.errors import BadInput
from p2pmr.files.copying import manifest
from p2pmr.files.copying.sources import Sources
from p2pmr.files.copying.tree import TOP
from p2pmr.files.exclusions import Exclusions
from p2pmr.queries.execution.payload import Payload, Report
from p2pmr.queries.node.query import MAX_TIMEOUT

BASE_SECONDS = 600.0
SLOW_BYTES_PER_SECOND = 100_000
SLOW_SECONDS_PER_FILE = 0.1
MAX_AUDITED_SOURCES = 100

SourcePaths = PathLike | Iterable[PathLike]


class Copy:
    """A copy that can be sent any number of times. Making one reads the sources, for their digests."""

    def __init__(
        self,
        sources: SourcePaths,
        dest: PathLike,
        dry_run: bool,
        exclude: SourcePaths = (),
        hashed: Report | None = None,
    ) -> None:
        paths = list(map(os.fsencode, texts_of(sources)))
        dest = _checked(paths, os.fspath(dest))
        self.files = files = Sources()
        entries, shape, top_mode = _entries(paths, dest, files, Exclusions(texts_of(exclude), []))
        report, total = hashed or (lambda done, total: None), files.size * (1 if dry_run else 2)
        manifest.add_digests(entries, files, lambda done: report(done, total))
        listing = manifest.encode(entries)

        def read(offset: int, size: int) -> bytes:
            head = listing[offset : offset + size]
            return head if dry_run else head + files.read(max(0, offset - len(listing)), size - len(head))

        size = len(listing) + (0 if dry_run else files.size)
        self.payload = Payload(size, read, lambda done, _: report(min(files.size + done, total), total))
        self.args: dict[str, Any] = {
            "dest": dest,
            "manifest_bytes": len(listing),
            "shape": shape,
            "sources": [os.fsdecode(path) for path in paths[:MAX_AUDITED_SOURCES]],
            "top_mode": top_mode,
            "dry_run": dry_run,
        }
        seconds = BASE_SECONDS + files.size / SLOW_BYTES_PER_SECOND + len(entries) * SLOW_SECONDS_PER_FILE
        self.timeout = min(seconds, MAX_TIMEOUT)
        """The default, which is enough on a very slow link and disk."""


def texts_of(paths: SourcePaths) -> list[str]:
    return [os.fspath(each) for each in ([paths] if isinstance(paths, str | os.PathLike) else paths)]


def _checked(sources: list[bytes], dest: str) -> str:
    if not (sources and dest and all(sources)) or "\0" in dest or any(b"\0" in path for path in sources):
        raise BadInput("a copy needs one or more sources and a destination, each a path that is not empty")
    if found := re.match(r"([^/:]+):(.*)", dest):
        raise BadInput(
            f"DEST is a path on each peer: write --on {found[1]} and {found[2] or '.'}, "
            f"or ./{dest} if the colon is part of its name"
        )
    return dest


def _entries(
    sources: list[bytes], dest: str, files: Sources, excluded: Exclusions
) -> tuple[list[manifest.Entry], str, int]:
    """Return the manifest, the task's `shape`, and the mode for DEST if that has to be made."""
    entries, top_mode = list[manifest.Entry](), 0o777
    may_be_new_name = len(sources) == 1 and os.path.basename(dest) not in ("", ".", "..")
    for source in sources:
        name = os.path.basename(source)
        is_contents = name in (b"", b".", b"..")
        is_dest = may_be_new_name and os.fsdecode(name) == os.path.basename(dest) and os.path.isdir(source)
        found = manifest.scan(source, TOP if is_contents or is_dest else name, files, excluded)
        if (first := next(found, None)) is None:
            continue
        if first.path == TOP:
            top_mode &= first.mode
        entries += [*([] if is_contents else [first]), *found]
    if excluded.globs and not entries:
        raise BadInput("--exclude leaves nothing to copy")
    if twice := [path for path, count in Counter(entry.path for entry in entries).items() if count > 1]:
        raise BadInput(f"two sources would both be copied to {os.path.join(dest, os.fsdecode(twice[0]))}")
    return entries, "file" if may_be_new_name and not os.path.isdir(sources[0]) else "into", top_mode
