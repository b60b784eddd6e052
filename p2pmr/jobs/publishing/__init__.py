"""Publishing a job's output, whole or not at all, to a folder or an object store."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager

from p2pmr.errors import StoreError
from p2pmr.files import urls
from p2pmr.jobs.publishing.publish import Output, Progress
from p2pmr.jobs.publishing.publish_folder import FolderOutput


def open_output(location: str | bytes, progress: Progress = lambda _: None) -> Output:
    """Return the output at a path or URL. `progress` hears of uploads and copies in an object store."""
    if urls.scheme_of(location):
        from p2pmr.jobs.publishing.publish_objects import ObjectOutput  # slow to import

        return ObjectOutput(os.fsdecode(location), progress)
    return FolderOutput(os.fsdecode(location))


@contextmanager
def using_output(location: bytes, *, tidying: bool = False) -> Iterator[Output]:
    """Yield the output, and turn OSError into StoreError. When `tidying`, a lost bucket is no error."""
    output = open_output(location)
    try:
        yield output
    except OSError as error:
        if not (tidying and error.errno == errno.ENXIO):
            raise StoreError(f"cannot use the output {output.location}: {error.strerror}") from None
