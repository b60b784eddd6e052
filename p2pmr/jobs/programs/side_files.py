"""The files and folders that travel with a job: finding them, storing them, and fetching them in a worker."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from p2pmr.errors import BadInput, StoreError
from p2pmr.files import urls
from p2pmr.files.patterns import unreadable
from p2pmr.jobs.state.records import Blob, Spec
from p2pmr.jobs.stores import Files
from p2pmr.jobs.transfers import file_checksum

MAX_FILES = 10_000


class SideFiles(NamedTuple):
    """A job's side files on the submitter's disk. What a folder holds is named FOLDER/PATH."""

    named: dict[str, Path]
    """The files and folders as the job knows them."""
    files: dict[bytes, Path]
    folders: list[bytes]

    def described(self, prefix: str) -> tuple[dict[bytes, Blob], dict[bytes, bytes]]:
        """Return the blob that each file will be under `prefix`, and its SHA-256."""
        try:
            blobs = {
                name: Blob(f"{prefix}/{number}", *file_checksum(path))
                for number, (name, path) in enumerate(self.files.items())
            }
            return blobs, {name: _sha256_of(path) for name, path in self.files.items()}
        except OSError as error:
            raise unreadable(error.filename, error) from None

    def store(self, blobs: Mapping[bytes, Blob], files: Files) -> None:
        for name, blob in blobs.items():
            with self.files[name].open("rb") as file:
                files.put(blob.name, iter(lambda: file.read(1 << 20), b""))


def by_name(paths: Iterable[str | os.PathLike[str]], folder: Path = Path()) -> dict[str, Path]:
    """Return the real path of each file or folder by its base name. The paths start at `folder`."""
    found: dict[str, Path] = {}
    for given in paths:
        if urls.scheme_of(given):
            raise BadInput("a side file must be a local file; it travels with the job from there")
        if not ((path := folder / given).is_file() or path.is_dir()):
            raise BadInput(f"the side file {path} is not a file or a folder")
        found = merged(found, {os.path.basename(os.path.abspath(path)): path.resolve()})
    return found


def merged(some: dict[str, Path], others: Mapping[str, Path]) -> dict[str, Path]:
    """Add `others` to `some`, and return that. Raises BadInput if a name would stand for two files."""
    for name, path in others.items():
        if some.setdefault(name, path) != path:
            raise BadInput(f"two side files are named {name}")
    return some


def listed(named: dict[str, Path]) -> SideFiles:
    """Return the side files with all that their folders hold."""
    found = SideFiles(named, {}, [])
    for top in sorted(named, key=os.fsencode):
        for count, (name, path) in enumerate(_walk(os.fsencode(top), named[top])):
            if count > MAX_FILES:
                raise BadInput(f"the side folder {named[top]} holds over {MAX_FILES:,} files; pack them")
            if path.is_dir():
                found.folders.append(name)
            elif path.is_file():
                found.files[name] = path
            else:
                raise BadInput(f"the side file {path} is not a file or a folder")
    return found


def _walk(name: bytes, path: Path) -> Iterator[tuple[bytes, Path]]:
    yield name, path
    try:
        inside = sorted(os.listdir(path)) if path.is_dir() else []
    except OSError as error:
        raise unreadable(str(path), error) from None
    for entry in inside:
        if entry != "__pycache__":  # which changes when a module is merely imported
            yield from _walk(name + b"/" + os.fsencode(entry), path / entry)


def fetch(spec: Spec, files: Files, scratch: Path) -> dict[str, str]:
    """Fetch the job's side files into `scratch`, and return the paths of those that it knows by name."""
    folder = scratch / "side"
    for name in (b"", *spec.side_folders):
        (folder / os.fsdecode(name)).mkdir(exist_ok=True)
    for name, blob in spec.side_files.items():
        path = folder / os.fsdecode(name)
        files.export(blob.name, path)
        if _sha256_of(path) != spec.side_digests.get(name):
            raise StoreError(f"the stored copy of {path.name} is damaged; remove the job and run it again")
    return {path.name: str(path) for path in sorted(folder.iterdir())}


def _sha256_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
