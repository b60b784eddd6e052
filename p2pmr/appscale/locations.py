"""The named inputs and outputs of the AppScale calls, and the rules by which none harms another."""

import errno
import os
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import quote, unquote

from p2pmr.errors import BadInput, StoreError, UnknownJob
from p2pmr.files import urls
from p2pmr.files.listing import matches
from p2pmr.files.patterns import unreadable
from p2pmr.jobs import inputs
from p2pmr.jobs.lifecycle.stored_job import StoredJob
from p2pmr.jobs.publishing import open_output, publish
from p2pmr.jobs.state.records import digest, dump, load
from p2pmr.jobs.stores import Stores

_TABLE, _FOLDER, _COPIES = "appscale", "appscale-v1", "appscale-copies-v1"


class Started(NamedTuple):
    """The stored record of a call of `runMRJob`."""

    job: str
    nodes: int
    on: str
    """Empty if it was not started in a pool."""
    options: bytes
    copy: str = ""
    """The folder with its own copy of the input, if it has one."""


def as_bytes(data: str | bytes) -> bytes:
    if not isinstance(data, str | bytes):
        raise BadInput(f"the data must be a string or bytes, not {type(data).__name__}")
    return data.encode(errors="surrogateescape") if isinstance(data, str) else data


def key_of(location: str) -> str:
    if not isinstance(location, str):
        raise BadInput(f"a location must be a string, not {type(location).__name__}")
    if urls.scheme_of(location):
        return str(urls.parse(location))
    parts = [part for part in location.split("/") if part not in ("", ".")]
    if not parts or ".." in parts:
        raise BadInput(f"{location!r} is not a location: give a name such as 'input' or 'runs/1'")
    return "/".join(quote(as_bytes(part), safe="") for part in parts)


def root(stores: Stores) -> str:
    return stores.default_files if stores.is_shared else stores.url


def path_of(stores: Stores, location: str) -> str:
    return _place(stores, key_of(location))


def _place(stores: Stores, key: str) -> str:
    return key if urls.scheme_of(key) else f"{root(stores)}/{_FOLDER}/{key}"


def _is_whole_output(path: str) -> bool:
    return bool(inputs.disk().exists(f"{path}/{publish.SUCCESS}"))


def _running_at(stores: Stores, key: str) -> bool:
    """Return whether a running job is yet to write this output."""
    with suppress(UnknownJob):
        if record := started_at(stores, key):
            return StoredJob(stores, record.job).phase().state == "running"
    return False


def _check_outside_outputs(stores: Stores, location: str) -> None:
    """Raise if the location lies in an output, where it would be read as a part or be deleted."""
    key = key_of(location)
    while key := key.rpartition("/")[0]:
        if _running_at(stores, key) or (started_at(stores, key) and _is_whole_output(_place(stores, key))):
            raise BadInput(f"{location!r} lies in the output {unquote(key)!r}; choose another name")


def check_replaceable(stores: Stores, location: str, *, is_known: bool) -> None:
    """Raise unless the location is empty or holds only an earlier output."""
    _check_outside_outputs(stores, location)
    output, inside = open_output(path_of(stores, location)), key_of(location) + "/"
    output.check_usable()
    held = output.entries()
    if is_known or publish.SUCCESS in held:
        held = [name for name in held if not publish.OF_A_JOB.fullmatch(name)]
    held += [
        key.removeprefix(inside) for key in stores.status.keys(_TABLE, inside) if _running_at(stores, key)
    ]
    if held:
        raise BadInput(
            f"the output {location!r} holds {unquote(min(held))!r}, which the job would delete; "
            "choose another output"
        )


def copy_of_input(stores: Stores, location: str, output: str) -> str:
    """Copy the input so that `putMRInput` cannot change it under the job, and return the folder.

    URLs and outputs may be large, so for those it copies nothing and returns "".
    """
    source = path_of(stores, location)
    if urls.scheme_of(location) or (started_at(stores, key_of(location)) and _is_whole_output(source)):
        return ""
    found = {}
    for real, path in matches(inputs.disk(), [source], [[os.getcwd()]]):
        try:
            with inputs.disk().open(real) as stream:
                found[key_of(location) + path.removeprefix(source)] = stream.read()
        except OSError as error:
            raise unreadable(path, error) from None
    # By content, so that the same call again finds the same job, and resumes it.
    folder = f"{_COPIES}/{digest([key_of(output), found]).hex()[:32]}"
    for name, content in found.items():
        if not inputs.disk().exists(f"{root(stores)}/{folder}/{name}"):
            stores.open_files(root(stores)).put(f"{folder}/{name}", [content])
    return folder


def started_at(stores: Stores, key: str) -> Started | None:
    record = stores.status.get(_TABLE, key)
    return None if record is None else load(record, Started)


def note(stores: Stores, output: str, record: Started) -> None:
    stores.status.put(_TABLE, key_of(output), dump(record))


def put(stores: Stores, location: str, content: bytes) -> None:
    _check_outside_outputs(stores, location)
    if inputs.disk().isdir(path_of(stores, location)) or _running_at(stores, key_of(location)):
        raise BadInput(f"{location!r} is an output, or holds other locations; choose another name")
    try:
        if urls.scheme_of(location):
            from p2pmr.files.cloud.objects import bucket_of

            bucket_of(url := urls.parse(location)).put(url.key, content)
        else:
            stores.open_files(root(stores)).put(f"{_FOLDER}/{key_of(location)}", [content])
    except (StoreError, OSError) as error:
        raise BadInput(f"cannot store {location!r}: {getattr(error, 'strerror', error)}") from None


def check_stored(stores: Stores, location: str) -> None:
    source = path_of(stores, location)
    try:
        inputs.disk().info(source)
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ENXIO):
            raise BadInput(f"nothing is stored at {location!r}; call putMRInput first") from None
        raise unreadable(source, error) from None
