"""The table `packages`, read from the databases of dpkg, rpm, apk and pacman."""

import asyncio
import re
import sqlite3
import struct
from collections.abc import Callable, Collection, Iterator
from contextlib import closing
from pathlib import Path

import pyarrow as pa

from p2pmr.files.patterns import unreadable
from p2pmr.files.reader import Reader
from p2pmr.process.commands import run_command
from p2pmr.tables.system import machine
from p2pmr.tables.system.table import DUPLICATE, Peer, Row, SystemTable

ROOT = Path("/")

_RPM_TAGS = {1000: "name", 1001: "version", 1002: "release", 1003: "epoch", 1022: "arch"}
_RPM_INTEGER = 4


class Packages(SystemTable):
    schema = pa.schema(
        dict.fromkeys(("name", "version", "arch", "manager"), pa.string()) | {DUPLICATE: pa.bool_()}
    )

    def views(self) -> list[str]:
        root = ROOT.stat()
        return [f"{machine.identity()} root {root.st_dev} {root.st_ino}"]

    def rows(self, reader: Reader, peer: Peer, names: Collection[str]) -> Iterator[Row]:
        has_any = False
        for manager, (read, places) in _DATABASES.items():
            path = ROOT
            try:
                for path in {path.resolve() for place in places if (path := ROOT / place).exists()}:
                    for row in read(path):
                        has_any = True
                        yield row | {"manager": manager}
            except (OSError, sqlite3.Error, struct.error, KeyError, ValueError) as error:
                has_any = True
                reader.unreadable.append(
                    f"{unreadable(str(path), error)}, so {manager}'s packages are missing"
                )
        if not has_any:
            reader.unreadable.append(f"this host has no packages of {', '.join(_DATABASES)}")


def _stanzas(path: Path, field: str) -> Iterator[dict[str, str]]:
    """Yield each run of lines as its fields, of which the pattern `field` captures the name and the value."""
    for stanza in path.read_text("utf-8", "surrogateescape").split("\n\n"):
        if fields := dict(re.findall(field, stanza, re.MULTILINE)):
            yield fields


def _dpkg(path: Path) -> Iterator[Row]:
    """Read the status file, or the folder of such files that an image with no dpkg has."""
    for file in [each for each in path.iterdir() if each.suffix != ".md5sums"] if path.is_dir() else [path]:
        for fields in _stanzas(file, r"^(Package|Status|Version|Architecture): *(.*)"):
            if not fields.get("Status", "").endswith(("not-installed", "config-files")):
                yield {
                    "name": fields["Package"],
                    "version": fields["Version"],
                    "arch": fields.get("Architecture"),
                }


def _apk(path: Path) -> Iterator[Row]:
    return ({"name": f["P"], "version": f["V"], "arch": f.get("A")} for f in _stanzas(path, r"^([PVA]):(.*)"))


def _pacman(path: Path) -> Iterator[Row]:
    for folder in filter(Path.is_dir, path.iterdir()):
        fields = dict(pair for each in _stanzas(folder / "desc", r"^%(\w+)%\n(.*)") for pair in each.items())
        yield {"name": fields["NAME"], "version": fields["VERSION"], "arch": fields.get("ARCH")}


def _rpm(path: Path) -> Iterator[Row]:
    if (path / "rpmdb.sqlite").exists():
        with closing(sqlite3.connect(f"{(path / 'rpmdb.sqlite').as_uri()}?mode=ro", uri=True)) as database:
            found = [_rpm_header(blob) for (blob,) in database.execute("SELECT blob FROM Packages")]
    else:
        found = _asked_of_rpm(path) if any(path.glob("Packages*")) else []
    for fields in found:
        epoch = "" if fields.get("epoch", "0") == "0" else f"{fields['epoch']}:"
        version = f"{epoch}{fields['version']}-{fields['release']}"
        yield {"name": fields["name"], "version": version, "arch": fields.get("arch")}


def _rpm_header(blob: bytes) -> dict[str, str]:
    """Return the wanted tags of a header, which is two counts, an index of 16 bytes a tag, and the values."""
    data = 8 + 16 * int.from_bytes(blob[:4])
    fields = {}
    for tag, kind, offset, _ in struct.iter_unpack(">4i", blob[8:data]):
        if name := _RPM_TAGS.get(tag):
            start = data + offset
            if kind == _RPM_INTEGER:
                fields[name] = str(int.from_bytes(blob[start : start + 4]))
            else:
                fields[name] = blob[start : blob.index(0, start)].decode(errors="surrogateescape")
    return fields


def _asked_of_rpm(path: Path) -> list[dict[str, str]]:
    """Return the packages of a database from before rpm 4.16, or of SUSE's, which only rpm itself reads."""
    form = "\t".join(f"%{{{name}}}" for name in _RPM_TAGS.values())
    command = ["rpm", "--dbpath", str(path), "--query", "--all", "--queryformat", f"{form}\n"]
    done = asyncio.run(run_command(command, timeout=60, max_output=64 << 20))
    if done.exit_code or done.truncated or not done.stdout:
        raise OSError(done.stderr.decode(errors="replace").strip() or "rpm lists nothing")
    lines = (line.split("\t") for line in done.stdout.decode(errors="surrogateescape").splitlines())
    return [
        {k: v for k, v in zip(_RPM_TAGS.values(), cells, strict=True) if v != "(none)"} for cells in lines
    ]


_DATABASES: dict[str, tuple[Callable[[Path], Iterator[Row]], tuple[str, ...]]] = {
    "dpkg": (_dpkg, ("var/lib/dpkg/status", "var/lib/dpkg/status.d")),
    "rpm": (_rpm, ("usr/lib/sysimage/rpm", "var/lib/rpm")),
    "apk": (_apk, ("lib/apk/db/installed", "usr/lib/apk/db/installed")),
    "pacman": (_pacman, ("var/lib/pacman/local",)),
}
