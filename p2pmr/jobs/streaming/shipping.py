"""The files that travel with a streaming job, from the user's disk to each task's working directory."""

import os
import re
import shutil
import tarfile
import tempfile
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from glob import glob
from pathlib import Path

from p2pmr.errors import BadInput
from p2pmr.files import urls
from p2pmr.jobs import inputs
from p2pmr.jobs.streaming.job_config import Shipped
from p2pmr.jobs.streaming.properties import BadConfiguration

_URI = re.compile(r"([a-z][a-z0-9+.-]*)://|(file|hdfs):(?=/)", re.IGNORECASE)
_ARCHIVES = {".zip": "zip", ".jar": "zip", ".tar": "tar", ".tar.gz": "tar", ".tgz": "tar"}


def local_path(uri: str) -> str:
    if not (match := _URI.match(uri)):
        return uri
    if urls.scheme_of(uri) in urls.SCHEMES:
        return str(urls.parse(uri))
    if (match[1] or match[2]).lower() != "file":
        raise BadConfiguration(
            f"{match[0]} is not supported; mount its file system, or copy with `hadoop fs -get` and `-put`"
        )
    return re.sub("^localhost/", "/", uri[match.end() :])


class ShippedFiles:
    """The files to ship, which are gathered when a job is submitted."""

    def __init__(self) -> None:
        self.files: dict[Shipped, Path] = {}
        self.unshipped: list[tuple[str, int, int]] = []
        self._sources: dict[str, Path] = {}

    @cached_property
    def _downloads(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory(prefix="p2pmr-")

    def add(self, lists: Iterable[str], *, unpack: bool = False) -> None:
        """Ship the files in lists of `uri[#name]` between commas."""
        for entry in filter(None, ",".join(lists).split(",")):
            uri, _, name = entry.partition("#")
            pattern = local_path(uri)
            if urls.scheme_of(pattern):
                pattern = inputs.downloaded(pattern, self._downloads.name)
            if not (paths := [pattern] if os.path.exists(pattern) else sorted(glob(pattern))):
                raise BadInput(f"cannot ship {pattern}: no such file")
            for path in paths:
                self.add_file(Path(path), name or os.path.basename(os.path.abspath(path)), unpack)

    def provide_for(self, command: Sequence[str]) -> list[str]:
        """Ship the files that a command names relative to the current folder, as it will run elsewhere."""
        words = list(command)
        for place, word in enumerate(command):
            is_program_on_path = place == 0 and os.sep not in word and shutil.which(word)
            if not os.path.isfile(word) or is_program_on_path:
                continue
            path = Path(word)
            if path.is_absolute() or ".." in path.parts:
                words[place], status = str(path.absolute()), path.stat()
                self.unshipped.append((words[place], status.st_size, status.st_mtime_ns))
            elif not self._sources.keys() & map(str, (path, *path.parents)):
                self.add_file(path, str(path))
        return words

    def add_file(self, path: Path, name: str, unpack: bool = False) -> None:
        if Path(name).is_absolute() or ".." in Path(name).parts or not Path(name).parts:
            raise BadConfiguration(f"{path} cannot be named {name!r}, outside the task's working directory")
        if name in self._sources:
            if self._sources[name] != path.resolve():
                raise BadConfiguration(f"two files are named {name}; rename one, as in {path}#other")
            return
        self._sources[name] = path.resolve()
        kinds = (kind for suffix, kind in _ARCHIVES.items() if unpack and path.name.lower().endswith(suffix))
        if path.is_dir():
            inside = (Path(top, file) for top, _, files in os.walk(path, followlinks=True) for file in files)
            members = [(f"{name}/{file.relative_to(path)}", file, "") for file in sorted(inside)]
        else:
            members = [(name, path, next(kinds, ""))]
        for place, file, kind in members:
            if not file.is_file():
                raise BadInput(f"cannot ship {file}: not a regular file")
            self.files[Shipped(str(len(self.files)), place, kind)] = file.resolve()


def link(shipped: Sequence[Shipped], side_files: Mapping[str, str], shared: Path, folder: Path) -> None:
    """Make the working directory `folder`, of links into `shared`, which is filled on first use."""
    if not shared.exists():
        shared.mkdir()
        for item in shipped:
            target = shared / item.name
            target.parent.mkdir(parents=True, exist_ok=True)
            if item.archive_format:
                unpack_archive(side_files[item.stored_as], item, target)
            else:  # a copy, so that no script can damage the stored file
                shutil.copyfile(side_files[item.stored_as], target)
        for path in shared.rglob("*"):
            if not path.is_symlink():
                path.chmod(0o755)
    folder.mkdir()
    for path in shared.iterdir():
        (folder / path.name).symlink_to(path)


def _confined(member: tarfile.TarInfo, target: Path) -> tarfile.TarInfo:
    """Return the member with a harmless mode, or raise if it would touch anything outside `target`.

    A symbolic link may lead out, as that of a packed environment to its interpreter does.
    """
    member.name, member.mode = member.name.lstrip("/"), member.mode & 0o755
    for name in (member.name, member.linkname) if member.islnk() else (member.name,):
        if not Path(os.path.realpath(target / name)).is_relative_to(os.path.realpath(target)):
            raise tarfile.TarError(f"{member.name!r} would be extracted outside the destination")
    if member.ischr() or member.isblk():
        raise tarfile.TarError(f"{member.name!r} is a device")
    return member


def unpack_archive(archive: str, item: Shipped, target: Path) -> None:
    target.mkdir(parents=True, exist_ok=True)
    try:
        if item.archive_format == "zip":
            with zipfile.ZipFile(archive) as zipped:
                zipped.extractall(target)
        else:
            with tarfile.open(archive) as tar:
                tar.extraction_filter = getattr(tarfile, "tar_filter", None)  # Debian 12's Python has none
                tar.extractall(target, (_confined(member, target) for member in tar))
    except (zipfile.BadZipFile, tarfile.TarError, EOFError, OSError) as error:
        raise BadInput(f"cannot unpack the archive {item.name}: {error}") from None
