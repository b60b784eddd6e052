"""The names under which a store keeps results, and the calls that are at work on each."""

import os
import time
from datetime import UTC, datetime
from typing import NamedTuple, Self

from p2pmr.errors import BadInput, UnknownJob
from p2pmr.jobs.calls.records import Caller, Entry
from p2pmr.jobs.calls.results import Results
from p2pmr.jobs.lifecycle.stored_job import StoredJob
from p2pmr.jobs.state.job_records import may_exist, process_space
from p2pmr.jobs.state.records import digest, dump, load
from p2pmr.jobs.stores import Location, Stores, open_stores

INDEX = "maps"
UNFINISHED = "unfinished:"
"""Starts the name that is made up for a call that has none."""
LEASE_SECONDS = 60.0
"""A caller on another host counts as gone after this long without a word."""


class Kept(NamedTuple):
    """What a store keeps under one name."""

    name: str
    results: int
    bytes: int
    updated: datetime | None
    """When the last call that added results began."""


def list_kept(store: Location | None = None) -> list[Kept]:
    """Return what `p2pmr.map` keeps in the store: under each name, and for each interrupted call."""
    stores, found = open_stores(store), []
    for entry in (load(record, Entry) for record in stores.status.scan(INDEX, "name/").values()):
        files = Results(stores, entry.results).saved().values()
        updated = max((datetime.fromtimestamp(saved.time, UTC) for saved in files), default=None)
        sizes = sum(saved.succeeded for saved in files), sum(saved.file.size for saved in files)
        found.append(Kept(entry.name, *sizes, updated))
    return sorted(found)


def remove_kept(name: str, store: Location | None = None) -> None:
    """Delete the results that `p2pmr.map` keeps under a name, so that the next call runs every item."""
    stores = open_stores(store)
    if not (record := stores.status.get(INDEX, _key(name))):
        raise BadInput(f"{stores.url} keeps nothing under the name {name!r}")
    found = Name(stores, load(record, Entry))
    if found.other_calls():
        raise BadInput(f"a call is at work under the name {name!r}; wait for it or interrupt it")
    found.remove()


class Name:
    """One name in a store."""

    def __init__(self, stores: Stores, entry: Entry) -> None:
        self._stores, self.entry, self.results = stores, entry, Results(stores, entry.results)
        self._job, self._noted = "", float("-inf")

    @classmethod
    def join(cls, stores: Stores, name: str, job: str, files_url: bytes, installed: list[str]) -> Self:
        """Find or make a name, and record that this process waits for a job under it."""
        proposed = Entry(name, f"map-{os.urandom(8).hex()}", files_url, installed)
        found = cls(stores, load(stores.status.put_if_absent(INDEX, _key(name), dump(proposed)), Entry))
        found._job = job
        found.renew()
        return found

    def renew(self) -> None:
        if time.monotonic() - self._noted > LEASE_SECONDS / 6:
            self._noted, status = time.monotonic(), self._stores.status
            caller = Caller(process_space(), os.getpid(), status.now() + LEASE_SECONDS)
            status.put(self.results.id, f"caller/{self._job}/", dump(caller))

    def other_calls(self) -> int:
        """Return how many other calls are at work. The jobs of callers that were killed are removed."""
        status, count = self._stores.status, 0
        for key, record in status.scan(self.results.id, "caller/").items():
            job, caller = key.split("/")[1], load(record, Caller)
            has_lapsed = caller.host != process_space() and caller.expires < status.now()
            if has_lapsed or not may_exist(caller.host, caller.pid):
                self._end(job)
            elif job != self._job:
                count += 1
        return count

    def leave(self) -> None:
        """Remove this call's job. The results stay."""
        self._end(self._job)

    def remove(self) -> None:
        """Delete everything. This call counts as at work to the last, so no other takes its results."""
        if self._job:
            self._remove_job(self._job)
        self.results.remove(self.entry.files_url)
        self._stores.status.delete(INDEX, _key(self.entry.name))

    def _end(self, job: str) -> None:
        self._remove_job(job)
        self._stores.status.delete(self.results.id, f"caller/{job}/")

    def _remove_job(self, job: str) -> None:
        try:
            StoredJob(self._stores, job).remove()
        except UnknownJob:  # its pickles are stored before it is
            self._stores.open_files(os.fsdecode(self.entry.files_url)).delete(job)


def _key(name: str) -> str:
    return f"name/{digest(os.fsencode(name)).hex()[:32]}/"
