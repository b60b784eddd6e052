"""Makes a file or a folder appear whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def drafting(path: Path, *, replace: bool = True) -> Iterator[Path]:
    """Yield a hidden name beside `path`, and move what the block makes there to `path`.

    Without `replace`, a file that is there already stays. A folder never replaces one that holds anything:
    that raises OSError. The draft is gone afterwards, whatever happens.
    """
    draft = path.with_name(f".{path.name}.{os.urandom(6).hex()}")
    try:
        yield draft
        if replace:
            draft.rename(path)
        else:
            with suppress(FileExistsError):
                os.link(draft, path)
    finally:
        with suppress(OSError):
            if draft.is_dir():
                import shutil  # slow to import, and every command loads this module

                shutil.rmtree(draft, ignore_errors=True)
            else:
                draft.unlink()
