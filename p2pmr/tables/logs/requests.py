"""The method, URL and path in a request such as `GET /a?b HTTP/1.1`."""

from functools import partial

import numpy as np
import pyarrow as pa

from p2pmr.tables.logs.access_patterns import FROM_REQUEST
from p2pmr.tables.logs.byte_text import ByteText, Span
from p2pmr.tables.logs.patterns import group
from p2pmr.tables.numbers import bytes_of, offsets_of


def part_at(text: ByteText, requests: Span, name: str) -> pa.Array:
    """Return one part of the requests at these places, or null where a request has no method."""
    start, end = requests
    space = start + text.run(start, b"AZ", 8)
    is_plain, span = (space > start) & (space < end) & text.has(space, b" "), (start, space)
    if name != "method":
        protocol = np.maximum(end - len(" HTTP/1.1"), 0)
        is_plain &= text.has(protocol, b" HTTP/") & text.has(protocol + 7, b".")
        for digit in (protocol + 6, protocol + 8):
            is_plain &= text.codes.take(digit) - np.uint8(48) < 10
        span = space + 1, np.minimum(protocol, text.next_of(b"?", space)) if name == "path" else protocol
        is_plain &= span[1] > span[0]
    return text.field(is_plain, span, requests, partial(group, patterns=[FROM_REQUEST[name]], name=name))


def part_of(requests: pa.Array, name: str) -> pa.Array:
    """Return one part of these requests."""
    offsets = offsets_of(requests).astype(np.intp)
    offsets -= offsets[0]
    return part_at(ByteText(bytes_of(requests)), (offsets[:-1], offsets[1:]), name)
