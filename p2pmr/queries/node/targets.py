"""Selects the peers that a target names, such as `role=web and not web[01-04],canary*`.

A term is a name with ranges or wildcards, or a tag. A comma makes a list of terms, and binds tightest.
Then come `not`, `and` and `or`.
"""

import fnmatch
import math
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cached_property
from itertools import product
from typing import NamedTuple

from p2pmr.common.names import KEYWORDS
from p2pmr.errors import BadInput
from p2pmr.queries.node import target_mistakes
from p2pmr.queries.node.table import Member

MAX_NAMES = 100_000
MAX_CHARS = 128
MAX_TERMS = 20_000
MAX_TEXT_CHARS = 4 << 20
MAX_DEPTH = 32
MAX_STEPS = 10_000_000
"""The limit on comparisons of names. The peer's event loop waits for them, under a second in all."""
_TOKEN = re.compile(r"""(?:"[^"]*"|'[^']*'|\[[^\[\]]*\]|[^\s(),"'])++|\S""")
_QUOTED = re.compile(r""""([^"]*)"|'([^']*)'""")
_BRACKET = re.compile(r"\[([^\[\]]*)\]")
_RANGE = re.compile(r"([0-9]{1,18})(?:-([0-9]{1,18}))?")


class Selection(NamedTuple):
    members: list[Member]
    unknown: list[str]
    """Peers that the target asks for by name, and that the pool does not have."""


def select(text: str, members: Sequence[Member]) -> Selection:
    """Return the members of the whole pool that the target selects. Raise BadInput if it looks mistaken."""
    parser = _Parser(text, members)
    chosen = parser.whole()
    # Running anyway would reach the very peer that a misspelling was meant to spare.
    unpadded = {_without_padding(name) for name in parser.known}
    for term, names in parser.excluded:
        absent = names - parser.known - parser.wanted
        if absent == names or not unpadded.isdisjoint(map(_without_padding, absent)):
            raise BadInput(f"the target leaves out {term!r}, but the pool has no {min(absent)!r}")
    if chosen & parser.known:  # the other terms would hide that a misspelt one matched nobody
        for term in parser.unmatched:
            parser.refuse_near_miss(term)
    return Selection(
        [member for member in members if member.name in chosen], sorted(chosen & parser.wanted - parser.known)
    )


def includes(text: str, member: Member) -> bool:
    """Return whether the target selects this peer. That depends on no other, so a peer can tell by itself."""
    return bool(among(text, [member]))


def among(text: str, members: Sequence[Member]) -> list[Member]:
    """Return those of these members that the target selects, without looking for mistakes."""
    chosen = _Parser(text, members, strict=False).whole()
    return [member for member in members if member.name in chosen]


class _Parser:
    """Parses a target by recursive descent. Each rule returns the set of names that it selects.

    Only a strict parser, which has the whole pool, looks for mistakes and for names that the pool lacks.
    A peer that the pool lacks might have any tags, so no tag rules it out.
    """

    def __init__(self, text: str, members: Sequence[Member], strict: bool = True) -> None:
        self._text, self._members, self._strict = text, members, strict
        if len(text) > MAX_TEXT_CHARS:
            raise BadInput(f"a target may have at most {MAX_TEXT_CHARS:,} characters")
        self._tokens = _TOKEN.findall(text)[::-1]
        if len(self._tokens) > 2 * MAX_TERMS:
            raise BadInput(f"a target may have at most {MAX_TERMS:,} terms")
        self.known = {member.name for member in members}
        self._steps = 0
        self._expanded: dict[str, set[str]] = {}
        room = MAX_NAMES
        for token in self._tokens:
            if "=" not in token and token not in KEYWORDS and token not in "(),":
                self._expanded[token] = set(expand(_unquote(token), room))
                room -= len(self._expanded[token])
        named = (name for names in self._expanded.values() for name in names if not _is_glob(name))
        self._non_members = set(named) - self.known if strict else set()
        self._everyone = self.known | self._non_members
        self.wanted: set[str] = set()
        self.excluded: list[tuple[str, set[str]]] = []
        self.unmatched: list[str] = []
        """The tags and wildcards that ask for peers, and match none."""

    def whole(self) -> set[str]:
        chosen = self._either(False, 0) if self._tokens else set()
        if self._tokens:
            raise self._misplaced("a comma, `and` or `or`", self._tokens[-1])
        return chosen

    def refuse_near_miss(self, token: str) -> None:
        """Raise BadInput if this tag or wildcard, which matches no peer, is close to one that would."""
        if "=" in token:
            key, _, pattern = _unquote(token).partition("=")
            if meant := target_mistakes.tag_meant(key, pattern, self._tags, self._spend):
                raise self._error(f"no peer has {token[:200]}; did you mean {meant}?")
        else:
            self._spend(10 * len(self.known))
            if meant := target_mistakes.name_meant(min(self._expanded[token]), self.known, self._spend):
                raise self._error(f"no peer matches {token[:200]}; did you mean peers such as {meant}?")

    def _either(self, negated: bool, depth: int) -> set[str]:
        chosen = self._both(negated, depth)
        while self._take("or"):
            chosen |= self._both(negated, depth)
        return chosen

    def _both(self, negated: bool, depth: int) -> set[str]:
        chosen = self._list(negated, depth)
        while self._take("and"):
            chosen &= self._list(negated, depth)
        return chosen

    def _list(self, negated: bool, depth: int) -> set[str]:
        if depth > MAX_DEPTH:
            raise self._error(f"it nests more than {MAX_DEPTH} levels")
        if self._take("not"):
            self._spend(len(self._everyone))
            return self._everyone - self._list(not negated, depth + 1)
        terms, chosen = self._tokens[-1:], self._term(negated, depth)
        while self._take(",") and self._tokens:
            terms.append(self._tokens[-1])
            chosen |= self._term(negated, depth)
        if self._strict and len(terms) > 1:
            self._check_list(terms)
        return chosen

    def _check_list(self, terms: list[str]) -> None:
        """Refuse a list of different tags: Kubernetes and Prometheus would read its commas as `and`."""
        by_key = {_unquote(term).partition("=")[0]: term for term in terms if "=" in term}
        if by_key:
            by_key |= {
                term: f"{term}=*" for term in terms if term in self._non_members and term in self._tags
            }
        if len(by_key) > 1:
            one, other, *_ = by_key.values()
            raise self._error(
                f"a comma between different tags is ambiguous; write `{one} and {other}` for peers "
                f"with both, or `{one} or {other}` for peers with either"
            )

    def _term(self, negated: bool, depth: int) -> set[str]:
        if self._take("("):
            chosen = self._either(negated, depth + 1)
            if not self._take(")"):
                raise self._error("a parenthesis is not closed")
        elif (token := self._tokens.pop() if self._tokens else "") in KEYWORDS or token in "),":
            raise self._misplaced("a name or a tag", token)
        else:
            chosen = self._tagged(token, negated) if "=" in token else self._named(token, negated)
        self._spend(len(chosen))
        return chosen

    def _tagged(self, token: str, negated: bool) -> set[str]:
        key, _, pattern = _unquote(token).partition("=")
        holders = self._tags.get(key, {})
        tagged = {name for value in self._matching(pattern, holders) for name in holders[value]}
        if self._strict and not tagged:
            if mistake := target_mistakes.in_tag(key, _QUOTED.sub("", token)):
                raise self._error(mistake)
            if target_mistakes.is_name_as_tag(key, pattern, self._tags, self.known if negated else ()):
                raise self._error(f"no peer has the tag {token[:200]}; write a name alone: {pattern[:200]}")
            if negated:
                self.refuse_near_miss(token)
            else:
                self.unmatched.append(token)
        return tagged if negated else tagged | self._non_members

    def _named(self, token: str, negated: bool) -> set[str]:
        names = self._expanded[token]
        globs = [name for name in names if _is_glob(name)]
        chosen = names.difference(globs)
        matched = {name for glob in globs for name in self._matching(glob, self._everyone)}
        # A host's own name, which a peer takes by default, may hold any character.
        is_absent = self._strict and self.known.isdisjoint(chosen | matched)
        if is_absent and (mistake := target_mistakes.in_name(token, min(names))):
            raise self._error(mistake)
        if not negated:
            self.wanted |= chosen
            if is_absent and globs and not matched:
                self.unmatched.append(token)
        elif not globs:
            self.excluded.append((token, names))
        elif self._strict and not matched:
            raise BadInput(f"the target leaves out {token!r}, but no peer of the pool matches that")
        return chosen | matched

    @cached_property
    def _tags(self) -> dict[str, dict[str, list[str]]]:
        """The peers' names, by the key and then the value of each tag."""
        tags = defaultdict[str, dict[str, list[str]]](dict)
        for member in self._members:
            for key, value in member.tags:
                tags[key].setdefault(value, []).append(member.name)
        return dict(tags)

    def _matching(self, glob: str, texts: Collection[str]) -> list[str]:
        if not _is_glob(glob):
            return [glob] if glob in texts else []
        self._spend(1000 + 100 * len(glob) + 3 * len(texts) + len(glob) * sum(map(len, texts)) // 50)
        # The translation never backtracks past a `*`.
        return list(filter(re.compile(fnmatch.translate(glob.replace("[", "[[]"))).match, texts))

    def _spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > MAX_STEPS:
            raise self._error("it has too many wildcards or terms for a pool of this size")

    def _take(self, token: str) -> bool:
        return self._tokens[-1:] == [token] and bool(self._tokens.pop())

    def _misplaced(self, expected: str, token: str) -> BadInput:
        where = f"before {token[:200]!r}" if token else "at the end"
        return self._error(f"expected {expected} {where}; {target_mistakes.HOW_TO_LEAVE_OUT}")

    def _error(self, why: str) -> BadInput:
        return BadInput(f"bad target {self._text[:200]!r}: {why}")


def _without_padding(name: str) -> str:
    return re.sub(r"(?<![0-9])0+(?=[0-9])", "", name)


def _is_glob(text: str) -> bool:
    return "*" in text or "?" in text


def _unquote(token: str) -> str:
    if token in "\"'":
        raise BadInput("a quote in the target is not closed")
    return _QUOTED.sub(lambda match: match[1] or match[2] or "", token)


def expand(term: str, room: int) -> list[str]:
    """Return the names that a term with ranges stands for. Raises BadInput if there are over `room`."""
    pieces = _BRACKET.split(term)
    literals, brackets = pieces[::2], [_ranges(piece) for piece in pieces[1::2]]
    if any("[" in literal or "]" in literal for literal in literals):
        raise BadInput(f"unbalanced brackets in the target {term[:200]!r}")
    if (
        sum(map(len, literals)) + sum(max(max(len(str(r[-1])), w) for r, w in each) for each in brackets)
        > MAX_CHARS
    ):
        raise BadInput(f"a name in the target is longer than {MAX_CHARS} characters")
    if math.prod(sum(len(numbers) for numbers, _ in ranges) for ranges in brackets) > room:
        raise BadInput(f"a target may name at most {MAX_NAMES:,} peers")
    choices = [[str(n).zfill(width) for numbers, width in ranges for n in numbers] for ranges in brackets]
    return ["".join(map(str.__add__, literals, (*chosen, ""))) for chosen in product(*choices)]


def _ranges(text: str) -> list[tuple[range, int]]:
    """Return each range in one pair of brackets, with the width to pad its numbers to."""
    ranges = []
    for piece in text.split(","):
        match = _RANGE.fullmatch(piece.strip())
        if not match or not (numbers := range(int(match[1]), int(match[2] or match[1]) + 1)):
            raise BadInput(
                f"[{text[:200]}] in the target is not a range such as [01-20] or [1,3-5]; "
                + target_mistakes.HOW_TO_LEAVE_OUT
            )
        ranges.append((numbers, len(match[1])))
    return ranges
