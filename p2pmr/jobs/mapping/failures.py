"""Turns the stored failure of an item into an `ItemError`."""

import pickle
from contextlib import suppress
from typing import Any

from p2pmr.errors import ItemError
from p2pmr.jobs.mapping.submitting import named


def item_error(index: int, item: Any, text: str, error: BaseException | None) -> ItemError:
    separator = "\n" if error is not None and "\n" in text else " "
    return ItemError(f"{named(index, item)} failed:{separator}{text}", index, item, error)


def exception(forms: list[bytes]) -> BaseException | None:
    """Return the first of an exception's forms that can be unpickled here."""
    for form in forms:
        with suppress(Exception):
            if isinstance(found := pickle.loads(form), BaseException):
                return found
            kind, arguments, attributes = found
            error: BaseException = kind.__new__(kind, *arguments)
            error.args = arguments
            vars(error).update(attributes)
            return error
    return None


def to_raise(failed: list[ItemError], results: list[Any]) -> ItemError:
    """Return the first failure as an error of its cause's type too, so that either `except` works."""
    first, cause = failed[0], failed[0].error
    others = f"\n{len(failed):,} of {len(results):,} items failed; this is the first" * (len(failed) > 1)
    error = ItemError.__new__(ItemError)
    # StopIteration would end a loop around the call in silence.
    if isinstance(cause, Exception) and not isinstance(cause, StopIteration | ItemError):
        with suppress(Exception):  # not every type can be extended
            both: Any = type("ItemError", (ItemError, type(cause)), {"__module__": "p2pmr"})
            error = both.__new__(both, *cause.args)
            for name in (name for name in dir(cause) if not name.startswith("__")):
                with suppress(Exception):
                    if not callable(value := getattr(cause, name)):  # such as `args` and `errno`
                        setattr(error, name, value)
    ItemError.__init__(error, f"{first}{others}", first.index, first.item, cause)
    error.results = results
    return error
