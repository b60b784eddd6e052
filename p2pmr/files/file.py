"""One file as it was when it was listed."""

import os
import sys

import msgspec

from p2pmr.files.access import stamp_of

_NAME_ENCODING = sys.getfilesystemencoding()


class File(msgspec.Struct, frozen=True, array_like=True, gc=False, omit_defaults=True):
    """A file as it was listed. Jobs store this, so a new field comes last and has a default."""

    path: bytes
    """As the pattern reached it."""
    real: bytes
    """With every link resolved."""
    size: int | None
    """None if the kernel makes the content up on each read, as in /proc and /sys."""
    compression: str
    inode: int
    """Or the version of an object."""
    head_checksum: int
    """With `tail_checksum`, tells a file that grew from one that was emptied and written again."""
    is_unfinished: bool = False
    """Its last line has no end and is still being written, so that line is not read."""
    start: int = 0
    """All bytes before this one are zeros, such as copytruncate leaves."""
    tail_checksum: int | None = None
    modified: int = 0
    """In nanoseconds, or 0 if that is not known."""
    device: int = 0
    other_format: str = ""
    """Such as tar, if it is known to be no text."""

    @property
    def name(self) -> str:
        return self.path.decode(_NAME_ENCODING, "surrogateescape")

    @property
    def is_object(self) -> bool:
        """Whether it is in an object store. A path on a disk is absolute, and a URL is not."""
        return not self.real.startswith(b"/")

    def version(self) -> tuple[int, ...] | None:
        """Return a value that is the same only while the file is in its place and unchanged, or else None."""
        stamp = stamp_of(os.fsdecode(self.real))
        if stamp is None or (stamp[0], stamp[2]) != (self.inode, self.size):
            return None
        return *stamp, self.modified, int(self.is_unfinished)
