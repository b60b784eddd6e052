"""Libraries that are installed only on request."""

from collections.abc import Iterator
from contextlib import contextmanager

from p2pmr.errors import BadInput


@contextmanager
def needing(extra: str, feature: str) -> Iterator[None]:
    """Around the imports of an extra."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise BadInput(f"{feature} needs {error.name}: pip install 'p2pmr[{extra}]'") from None
