"""The user's p2pmr folder, and how files in it are written."""

import fcntl
import json
import os
from functools import partial
from pathlib import Path
from typing import IO, Any

from p2pmr.common.atomic import drafting
from p2pmr.common.formats import check_version
from p2pmr.errors import BadInput


def folder() -> Path:
    if chosen := os.environ.get("P2PMR_HOME"):
        return Path(chosen).expanduser().absolute()
    import platformdirs

    return platformdirs.user_data_path("p2pmr")


def this_host() -> str:
    """Return the host's name as part of a file name, for what hosts that share a home must keep apart."""
    return "".join(c if c.isalnum() or c in "._-" else "_" for c in os.uname().nodename)


def try_lock(file: IO[Any], wait: bool = False) -> bool:
    """Lock a file until it is closed, and return False if another has it.

    Some shared file systems have no locks. There this succeeds, since a peer must still be able to run.
    """
    try:
        fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    except OSError as error:
        return not isinstance(error, BlockingIOError)
    return True


def make_private(path: Path) -> Path:
    """Create the folder, and any above it that are absent, for the owner alone."""
    try:
        if not path.parent.is_dir():
            make_private(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)
    except OSError as error:
        raise BadInput(f"cannot create {path}: {error.strerror}") from None
    return path


def write_private(path: Path, data: bytes) -> None:
    """Replace the file in one step. Only its owner can ever read it."""
    try:
        with drafting(path) as draft, open(draft, "xb", opener=partial(os.open, mode=0o600)) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise BadInput(f"cannot write {path}: {error.strerror}") from None


def write_record(path: Path, version: int, record: dict[str, Any]) -> None:
    make_private(path.parent)
    write_private(path, json.dumps({"format": version, **record}).encode())


def read_record(path: Path, version: int) -> dict[str, Any] | None:
    """Returns what `write_record` stored in this format or an earlier one, or None if there is no file."""
    try:
        record: dict[str, Any] = json.loads(path.read_bytes())
        found = record.pop("format")
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, KeyError, TypeError, AttributeError):
        raise BadInput(f"{path} is damaged; restore or remove it") from None
    check_version(path, found, version)
    return record
