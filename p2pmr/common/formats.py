"""Checks the format version of what p2pmr has stored."""

from p2pmr.errors import BadInput, Error


def check_version(what: object, found: object, newest: int, error: type[Error] = BadInput) -> None:
    """Raise `error` unless the version `found` is one from 1 to `newest`, all of which stay readable."""
    if found not in range(1, newest + 1):
        raise error(f"{what} has format {found!r}, and this p2pmr reads up to {newest}; upgrade p2pmr")
