"""The `fetch` task, which is the peers' side of `p2pmr fetch`."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import Annotated

import msgspec
from msgspec import Meta

import p2pmr
from p2pmr.files import private
from p2pmr.files.access import Private
from p2pmr.files.copying.fetching import Begin, Data, End, Folder, Kept, Listed, Record, Total
from p2pmr.files.file import File
from p2pmr.files.listing import Listing
from p2pmr.files.patterns import shortener, unreadable
from p2pmr.files.reader import Exclude, Reader
from p2pmr.files.rotated import rotation
from p2pmr.files.text import joined_head, read_range

ALL_ITEMS_BYTES = 8 << 20
"""The caller holds an unfinished item of each peer, so they divide this."""
ITEM_BYTES = (32 << 10, 1 << 20)
MAX_LINKED_NAMES = 1_000_000
_RECORD_BYTES = 100


class Fetch(p2pmr.Task):
    """Send files to the caller. Use it through `p2pmr fetch` or `client.fetch`."""

    name = "fetch"
    version = "1"

    class Args(msgspec.Struct, forbid_unknown_fields=True):
        # Not `Paths`, since each peer sends all that it sees, shared or not.
        paths: Annotated[list[str], Meta(min_length=1, description="Files, folders or globs.")]
        exclude: Exclude = []
        list_only: Annotated[bool, Meta(description="Send only the names and sizes.")] = False
        overwrite: Annotated[bool, Meta(description="Send the files of which the caller has others.")] = False
        has_digests: Annotated[bool, Meta(description="The payload says what the caller has.")] = False

    def map(self, ctx: p2pmr.Context) -> int:
        least, most = ITEM_BYTES
        limit = min(max(ALL_ITEMS_BYTES // ctx.pool_size, least), most)
        (files, folders), batch, size = _listed(ctx), list[Record](), 0
        for record in chain(
            () if ctx.map_arg.list_only else map(Folder, folders), _records(ctx, files, limit)
        ):
            batch.append(record)
            size += len(record.data) if isinstance(record, Data) else _RECORD_BYTES
            if size >= limit:
                ctx.emit(msgspec.msgpack.encode(batch))
                batch, size = [], 0
        ctx.emit(msgspec.msgpack.encode(batch))
        return len(files)

    def reduce(self, ctx: p2pmr.Context, acc: int, value: int) -> int:
        return acc + value


def _listed(ctx: p2pmr.Context) -> tuple[list[tuple[bytes, File]], list[bytes]]:
    """Return each file with its path in the caller's folder for this peer, and the paths of the folders."""
    reader, args = ctx.reader, ctx.map_arg
    listing = reader.listing(args.paths, args.exclude, with_hidden=True)
    reader.notes += listing.notes
    reader.unreadable += [*listing.unreadable, *listing.unmatched.values()]
    named, shorten = _by_every_name(listing), shortener(args.paths, reader.bases())
    uses = Counter(shorten(os.fsdecode(path)) for path, file in named if file)
    files, folders = [], []
    for path, file in named:
        if file:  # two data directories may have the same name
            short = shorten(name := os.fsdecode(path))
            files.append((_relative(short if uses[short] == 1 else name), file))
        else:
            folders.append(_relative(shorten(os.path.join(os.fsdecode(path), ""))))
    return files, folders


def _relative(path: str) -> bytes:
    return os.fsencode(os.path.normpath(path)).lstrip(b"/")


def _by_every_name(listing: Listing) -> list[tuple[bytes, File | None]]:
    """Return each path with its file, or None for a folder. Links add their own names."""
    named = [*dict.fromkeys(listing.folders).items(), *((file.path, file) for file in listing.files)]
    paths, most = dict(named), len(named) + MAX_LINKED_NAMES
    files_first = sorted(listing.aliases.items(), key=lambda pair: paths.get(pair[1]) is None)
    for alias, first in files_first:
        if alias.startswith(inside := os.path.join(first, b"")):  # a loop
            continue
        found = [first] if paths.get(first) else [p for p in paths if p == first or p.startswith(inside)]
        more = {new: paths[path] for path in found if (new := alias + path[len(first) :]) not in paths}
        paths |= more
        named += more.items()
        if len(named) > most:
            raise p2pmr.BadInput(f"links give the files over {MAX_LINKED_NAMES:,} more names; see --exclude")
    return named


def _records(ctx: p2pmr.Context, files: list[tuple[bytes, File]], limit: int) -> Iterator[Record]:
    args, have = ctx.map_arg, dict[bytes, bytes]()
    if args.list_only:
        yield from (Listed(path, file.size) for path, file in files)
        return
    if args.has_digests:
        by_peer = msgspec.msgpack.decode(ctx.payload.read(), type=dict[str, msgspec.Raw])
        have = msgspec.msgpack.decode(by_peer.get(ctx.peer.name, b"\x80"), type=dict[bytes, bytes])
    yield Total(sum(file.size or 0 for _, file in files))
    for path, file in files:
        try:
            theirs = have.get(path)
            is_same = bool(theirs) and _digest(ctx.reader, file) == theirs
            if is_same or not (theirs is None or args.overwrite):
                yield Kept(path, file.size or 0, is_same)
                continue
            status, digest = _status(ctx.reader, file), hashlib.sha256()
            yield Begin(path, file.size, status.st_mode & 0o777, file.modified or status.st_mtime_ns)
            for chunk in _bytes(ctx.reader, file):
                digest.update(chunk)
                yield from (Data(chunk[start : start + limit]) for start in range(0, len(chunk), limit))
            yield End(digest.digest())
        except OSError as error:
            ctx.reader.unreadable.append(str(unreadable(file.name, error)))


def _status(reader: Reader, file: File) -> os.stat_result:
    with suppress(OSError):
        if (status := os.lstat(file.real)).st_ino == file.inode:
            return status
    return reader.status(file)


def _digest(reader: Reader, file: File) -> bytes:
    digest = hashlib.sha256()
    for chunk in _bytes(reader, file):
        digest.update(chunk)
    return digest.digest()


def _bytes(reader: Reader, file: File) -> Iterator[bytes]:
    """Yield the bytes that the file had when it was listed. Raises Private for a compressed bundle."""
    with reader.open(file) as stream:
        head = b""
        with suppress(OSError):  # a damaged file is sent as it is
            if file.compression and file.size:
                head = joined_head(rotation.content(stream, file.compression), private.SEARCHED_BYTES)
        if private.holds_key(head[: private.SEARCHED_BYTES]):
            raise Private(private.HOLDS_KEY)
        yield from read_range(stream, 0, file.size)
