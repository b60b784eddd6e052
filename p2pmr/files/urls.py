"""Parses the URLs of object stores. Errors never repeat a refused URL, since it may hold a secret."""

import os
import re
from collections.abc import Iterable
from typing import NamedTuple

from p2pmr.errors import BadInput

SCHEMES = ("s3", "gs", "az")
_SCHEME = re.compile(r"([a-z][a-z0-9+.-]*)://|(rediss?|aws|s3):/", re.IGNORECASE)
_MISTYPED = re.compile(r"[^/]*://")
_BUCKET = re.compile(r"[\w.-]+", re.ASCII)
_SIGNED = re.compile(r"[?&](x-amz-\w+|x-goog-\w+|signature|sig)=", re.IGNORECASE)
_CREDENTIAL = re.compile(
    r"(hadoop\.)?fs\..*(secret|access.?key|account\.key|private\.key|token$|password)", re.IGNORECASE
)


class Url(NamedTuple):
    scheme: str
    bucket: str
    key: str = ""
    """With no slash at either end."""

    def __str__(self) -> str:
        return f"{self.scheme}://{self.bucket}/{self.key}".removesuffix("/")

    def child(self, name: str) -> "Url":
        return self._replace(key=f"{self.key}/{name}".strip("/"))


def scheme_of(location: str | bytes | os.PathLike[str]) -> str:
    """Return a URL's scheme, or "" for a path. One slash will do, because `Path` makes one of two."""
    match = _SCHEME.match(text := os.fsdecode(location))
    if not match and _MISTYPED.match(text):  # as a path, it would put its password on the disk and in errors
        raise BadInput("a URL must start with its scheme, as in s3://; remove any quote or space before that")
    scheme = (match[1] or match[2]).lower() if match else ""
    return "s3" if scheme in ("s3a", "s3n") else scheme  # as Hadoop spells it


def parse(location: str | bytes | os.PathLike[str]) -> Url:
    scheme = scheme_of(location)
    if scheme not in SCHEMES:
        raise BadInput(f"{scheme}:// is not supported: give a path, or s3://, gs:// or az://")
    text = os.fsdecode(location).partition(":")[2]
    bucket, _, key = text.removeprefix("//").partition("/")
    if not _BUCKET.fullmatch(bucket) or _SIGNED.search(key):
        raise BadInput(
            f"give {scheme}://BUCKET/PATH as text, with credentials in the environment and not in it"
        )
    names = [name for name in key.split("/") if name not in ("", ".")]
    if ".." in names or any(character < " " or "\ud800" <= character <= "\udfff" for character in key):
        raise BadInput(f"a path in {scheme}://{bucket} must be printable UTF-8, without `..`")
    return Url(scheme, bucket, "/".join(names))


def refuse_credentials(properties: Iterable[str]) -> None:
    """Raise BadInput if a Hadoop property holds a store's key, since jobs store their properties."""
    for name in filter(_CREDENTIAL.match, properties):
        raise BadInput(f"{name} is not supported: give each host its credentials in its environment")


def qualified(location: str, file: str = "file:", folder: str = "") -> str:
    """Return a location as Hadoop names it to a task: a URL, or `file:` and an absolute path."""
    return location if scheme_of(location) else file + os.path.abspath(os.path.join(folder, location))


def resolved(location: str | os.PathLike[str]) -> str:
    """Return the standard spelling of a URL, or of a path with its links followed."""
    return str(parse(location)) if scheme_of(location) else os.path.realpath(location)
