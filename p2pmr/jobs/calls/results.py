"""The stored results of `p2pmr.map`: those of one name, or of one call until it ends.

They lie outside any job. Workers add files of them as they go, each with a record in the status store.
"""

import os
from collections.abc import Callable, Iterator, Mapping
from functools import cache

from p2pmr.jobs.calls.child import RESULT
from p2pmr.jobs.calls.records import Saved, Versions
from p2pmr.jobs.programs.opened_files import changed_since
from p2pmr.jobs.state.records import Blob, Opened, Spec, dump, load
from p2pmr.jobs.stores import Stores
from p2pmr.jobs.transfers import checksum

_PIECE_BYTES = 4 << 20


class Results:
    def __init__(self, stores: Stores, id: str) -> None:
        self.stores, self.id = stores, id
        self._files = cache(lambda url: stores.open_files(os.fsdecode(url)))

    def save(
        self,
        spec: Spec,
        task: int,
        code: Versions,
        answers: Mapping[bytes, bytes],
        tick: Callable[[], object],
    ) -> None:
        """Store some answers of a task, by key. `tick` is called during a long upload."""
        data, name = memoryview(dump(answers)), os.urandom(8).hex()
        succeeded = sum(answer[:1] == RESULT for answer in answers.values())
        folder = self.id if succeeded else self._failures(spec.id)
        file = Blob(f"{folder}/{name}", len(data), checksum(data))

        def pieces() -> Iterator[memoryview]:
            for start in range(0, len(data), _PIECE_BYTES):
                if start:
                    tick()
                yield data[start : start + _PIECE_BYTES]

        self._files(spec.files_url).put(file.name, pieces())
        saved = Saved(
            job=spec.id,
            files_url=spec.files_url,
            file=file,
            code=code,
            succeeded=succeeded,
            failed=len(answers) - succeeded,
            time=spec.created,
        )
        self.stores.status.put(self.id, f"saved/{spec.id}/{task}/{name}/", dump(saved))

    def note_opened(self, job: str, files: list[Opened]) -> None:
        if files:
            self.stores.status.put(self.id, f"opened/{job}/{os.urandom(6).hex()}/", dump(files))

    def changed_file(self, job: str, began: float, *, quickly: bool = False) -> str:
        """Return a file that the function read in one job and that has changed since, if there is one.

        `quickly` reads only the files that were touched after the job began.
        """
        records = self.stores.status.scan(self.id, f"opened/{job}/").values()
        files = [file for record in records for file in load(record, list[Opened])]
        return changed_since([file for file in files if not quickly or _touched(file.path) > began], began)

    def saved(self, prefix: str = "") -> dict[str, Saved]:
        """Return the record of each file: of all, or of those under "JOB/" or "JOB/TASK/"."""
        found = self.stores.status.scan(self.id, f"saved/{prefix}")
        return {key: load(record, Saved) for key, record in found.items()}

    def answers(self, saved: Saved) -> dict[bytes, bytes]:
        """Return a file's answers by key. A damaged file has none, so its items are run again."""
        data = self._files(saved.files_url).read(saved.file.name, 0, saved.file.size)
        return load(data, dict[bytes, bytes]) if data and checksum(data) == saved.file.checksum else {}

    def drop_failures(self, job: str) -> None:
        """Delete the job's files that hold no result."""
        failed = {key: saved.files_url for key, saved in self.saved(f"{job}/").items() if not saved.succeeded}
        for key in failed:
            self.stores.status.delete(self.id, key)
        for url in set(failed.values()):
            self._files(url).delete(self._failures(job))

    def remove(self, files_url: bytes) -> None:
        for url in {files_url, *(saved.files_url for saved in self.saved().values())}:
            self._files(url).delete_wholly(self.id)
        self.stores.status.delete(self.id, "")

    def _failures(self, job: str) -> str:
        """Return the folder of a job's files that hold no result. A file store deletes only whole folders."""
        return f"{self.id}/failed-{job}"


def _touched(path: bytes) -> float:
    try:
        return max(os.stat(path).st_ctime, os.lstat(path).st_ctime)
    except OSError:
        return 0.0
