"""Values: the one place that validates, encodes and renders data.

A value is None, bool, int, float, Decimal, str, bytes, a date, datetime, time or timedelta, a list, dict,
Counter or set, or a numeric NumPy array. Task code only ever sees values that went through `encode` and
`decode`, so it cannot tell which crossed the wire.
"""

from p2pmr.values.binary_form import (
    MAX_ARGUMENT_BYTES,
    MAX_VALUE_BYTES,
    NONE,
    copied,
    decode,
    encode,
    encoder,
)
from p2pmr.values.display import cell, printable, tabulate
from p2pmr.values.json_form import from_json, to_json, to_text
from p2pmr.values.kinds import MAX_DEPTH, READERS, standard

__all__ = [
    "MAX_ARGUMENT_BYTES",
    "MAX_DEPTH",
    "MAX_VALUE_BYTES",
    "NONE",
    "READERS",
    "cell",
    "copied",
    "decode",
    "encode",
    "encoder",
    "from_json",
    "printable",
    "standard",
    "tabulate",
    "to_json",
    "to_text",
]
