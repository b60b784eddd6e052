"""Bounds the requests and the unfolded values that the computations on one peer hold together."""

from msgspec.structs import replace

from p2pmr.queries.node.computation import Computations
from p2pmr.queries.node.coverage import Part, failed
from p2pmr.queries.node.messages import Reply, Request

MAX_COMPUTATIONS = 4096
MAX_QUERY_BYTES = 256 << 20
"""The limit on the arguments of all the requests in flight on one peer."""
MAX_HELD_BYTES = 2 << 30
"""The limit on the values that wait to be folded on one peer: about the largest from each of 8 children."""
SMALL_BYTES = 64 << 10
"""Anything smaller is not added up, as the limit on the number of requests bounds it."""


def is_full(computations: Computations, size: int) -> bool:
    """Return whether there is no room for another request of this size."""
    if size > SMALL_BYTES:
        size += sum(size_of(each.request) for each in computations.values())
    return len(computations) >= MAX_COMPUTATIONS or size > MAX_QUERY_BYTES


def size_of(request: Request) -> int:
    survey = (request.survey and request.survey.value) or b""
    return len(request.query) + len(request.gen_arg) + len(request.terms.again) + len(survey)


def reply_within_memory(computations: Computations, reply: Reply, me: str) -> Reply:
    if len(reply.parts) == 1 and len(reply.parts[0].value or b"") <= SMALL_BYTES:
        return reply
    return replace(reply, parts=tuple(part_within_memory(computations, part, me) for part in reply.parts))


def part_within_memory(computations: Computations, part: Part, me: str) -> Part:
    """Return the part, or if there is no room for its value, the failures of its peers."""
    size = len(part.value or b"")
    if size <= SMALL_BYTES or size + sum(e.held_bytes() for e in computations.values()) <= MAX_HELD_BYTES:
        return part
    why = f"overloaded: {me} holds {MAX_HELD_BYTES >> 20} MiB of other values that wait to be folded"
    return Part(None, part.coverage.without_value(failed(part.coverage.answered, why)))
