"""A job's records together with the places of its data: the output, the files and the scratch folder."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from p2pmr.errors import StoreError
from p2pmr.jobs.publishing import open_output, publish
from p2pmr.jobs.state.job_records import JobRecords
from p2pmr.jobs.stores import Files


class JobData(JobRecords):
    @property
    def may_run_elsewhere(self) -> bool:
        """Whether the job's workers may see other folders than its submitter does."""
        return self.stores.is_shared or self._status.get(self.id, "spread") is not None

    @contextmanager
    def using_output(self, *, tidying: bool = False) -> Iterator[publish.Output]:
        """Yield the output, and turn OSError into StoreError. When `tidying`, a lost bucket is no error."""
        try:
            yield self.output
        except OSError as error:
            if not (tidying and error.errno == errno.ENXIO):  # its whole bucket is gone
                raise StoreError(f"cannot use the output {self.output.location}: {error.strerror}") from None

    @cached_property
    def output(self) -> publish.Output:
        return open_output(self.spec.output)

    @cached_property
    def files(self) -> Files:
        return self.stores.open_files(os.fsdecode(self.spec.files_url))

    @property
    def scratch(self) -> Path:
        return self.stores.scratch / self.id
