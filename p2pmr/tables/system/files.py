"""The table `files(paths)`, of the files that the peer serves."""

import grp
import hashlib
import pwd
import stat
from collections.abc import Callable, Collection, Iterator
from contextlib import closing
from functools import cache
from typing import Any

import pyarrow as pa

from p2pmr.files.file import File
from p2pmr.files.patterns import shortener, unreadable
from p2pmr.files.reader import Reader
from p2pmr.files.text import read_range
from p2pmr.tables.formats import TIMESTAMP
from p2pmr.tables.source import FILENAME
from p2pmr.tables.system.table import Peer, Row, SystemTable


class Files(SystemTable):
    """A file that several peers see falls to one of them, as in every table of files."""

    schema = pa.schema(
        {"path": pa.string(), "size": pa.int64(), "mode": pa.string(), "owner": pa.string()}
        | {"group_name": pa.string(), "modified": TIMESTAMP, "sha256": pa.string()}
    )

    def describe(self, reader: Reader, whole: bool) -> pa.Schema:
        reader.check(self.source.paths, self.source.exclude)
        return self.schema

    def rows(self, reader: Reader, peer: Peer, names: Collection[str]) -> Iterator[Row]:
        shortened = shortener(self.source.paths, reader.bases())
        user, group = _namer(pwd.getpwuid), _namer(grp.getgrgid)
        for file in reader.listed(self.source.paths, self.source.exclude):
            try:
                status = reader.status(file)
                digest = _digest(reader, file) if "sha256" in names else None
            except OSError as error:
                reader.unreadable.append(str(unreadable(file.name, error)))
                continue
            yield {
                FILENAME: file.name,
                "path": shortened(file.name),
                "size": file.size,
                "mode": f"{stat.S_IMODE(status.st_mode):04o}",
                "owner": user(status.st_uid),
                "group_name": group(status.st_gid),
                "modified": (file.modified or status.st_mtime_ns) // 1000,
                "sha256": digest,
            }


def _digest(reader: Reader, file: File) -> str:
    digest = hashlib.sha256()
    with closing(reader.open(file)) as stream:
        for chunk in read_range(stream, 0, file.size):
            digest.update(chunk)
    return digest.hexdigest()


def _namer(look_up: Callable[[int], Any]) -> Callable[[int], str]:
    """Return a function that gives the name of a user or a group, or its number if it has none."""

    @cache
    def name(number: int) -> str:
        try:
            return str(look_up(number)[0])
        except KeyError:
            return str(number)

    return name
