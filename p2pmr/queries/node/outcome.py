"""Defines the outcome of a call of task code. A task's process sends it, and the node takes it as it is."""

from msgspec import Struct

from p2pmr.files.shared.input_reports import Inputs


class Outcome(Struct, frozen=True, gc=False, array_like=True, omit_defaults=True):
    """How a call ended: with a value, an error, or neither if out of time. A map may give both."""

    value: bytes | None = None
    error: str = ""
    final: bool = False
    used_share: bool = False
    routes: tuple[tuple[tuple[str, ...], bytes], ...] = ()
    notes: tuple[str, ...] = ()
    inputs: Inputs | None = None
    kept: bytes = b""
    """What a survey leaves for the map on the same peer."""
    again: bytes = b""
    """The value of an `Again` from `finish`."""
    is_bad_argument: bool = False
    """The error is the caller's."""
    emitted: int = 0
    """The bytes of a map's items, which the node counts."""
    is_worded: bool = False
    """`finish` wrote the error for the caller, so it is shown as it is."""
    folded: int = 1
    """How many of a reduce's incoming values are in `value`, from the first on."""


OUT_OF_TIME = Outcome()
