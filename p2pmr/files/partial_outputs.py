"""Finds the partial outputs of jobs among some files, since an answer from them would be short."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress

from p2pmr.files.disk import Disk
from p2pmr.files.file import File
from p2pmr.values import printable

PARTIAL = "_PARTIAL"
"""The file that a partial output has in place of `_SUCCESS`."""


def objections(fs: Disk, files: Iterable[File]) -> Iterator[str]:
    """Yield a message for each partial output to which any of the files belongs."""
    names = (os.path.split(file.real) for file in files)
    folders = {folder for folder, name in names if name.startswith(b"part-")}
    for folder in sorted({top for each in folders for top in _possible_outputs(os.fsdecode(each))}):
        with suppress(OSError):
            fs.info(marker := os.path.join(folder, PARTIAL))
            yield printable(
                f"the input {folder} is the partial output of a job; complete it with `p2pmr job retry`, "
                f"or delete {marker} to use it as it is"
            )


def _possible_outputs(folder: str) -> Iterator[str]:
    """Yield the folder, and those above it while it may be that of a partition or a side output."""
    yield folder
    while "=" in (name := os.path.basename(folder)) or name.startswith("_"):
        yield (folder := os.path.dirname(folder))
