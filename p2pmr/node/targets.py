"""Which peers a query is for: `web[01-20],db1,role=cache` is the union of its terms."""

import math
import re
from itertools import product
from typing import NamedTuple

from p2pmr.errors import BadInput
from p2pmr.node.table import Member

MAX_NAMES = 100_000
_COMMA_OUTSIDE_BRACKETS = re.compile(r"(?:\[[^\[\]]*\]|[^,])+")
_RANGE = re.compile(r"(\d{1,18})(?:-(\d{1,18}))?")


class Target(NamedTuple):
    names: frozenset[str]
    tags: frozenset[tuple[str, str]]

    def matches(self, member: Member) -> bool:
        return member.name in self.names or not self.tags.isdisjoint(member.tags)


def parse(text: str) -> Target:
    names: set[str] = set()
    tags = set()
    for term in map(str.strip, _COMMA_OUTSIDE_BRACKETS.findall(text)):
        key, is_tag, value = term.partition("=")
        if is_tag:
            tags.add((key, value))
        elif term:
            names.update(_expand(term, MAX_NAMES - len(names)))
    return Target(frozenset(names), frozenset(tags))


def _expand(term: str, room: int) -> list[str]:
    pieces = re.split(r"\[([^\[\]]*)\]", term)
    literals, brackets = pieces[::2], [_ranges(piece) for piece in pieces[1::2]]
    if any("[" in literal or "]" in literal for literal in literals):
        raise BadInput(f"unbalanced brackets in the target {term!r}")
    if math.prod(sum(len(numbers) for numbers, _ in ranges) for ranges in brackets) > room:
        raise BadInput(f"a target may name at most {MAX_NAMES:,} peers")
    choices = [[str(n).zfill(width) for numbers, width in ranges for n in numbers] for ranges in brackets]
    return ["".join(map(str.__add__, literals, (*chosen, ""))) for chosen in product(*choices)]


def _ranges(text: str) -> list[tuple[range, int]]:
    """Each range of one bracket, with the width to pad its numbers to."""
    ranges = []
    for piece in text.split(","):
        match = _RANGE.fullmatch(piece.strip())
        if not match or not (numbers := range(int(match[1]), int(match[2] or match[1]) + 1)):
            raise BadInput(f"[{text}] in the target is not a range such as [01-20] or [1,3-5]")
        ranges.append((numbers, len(match[1])))
    return ranges
