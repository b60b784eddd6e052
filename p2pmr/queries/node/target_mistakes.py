"""Recognises terms of a target that match no peer because of a typo, or of another tool's syntax.

Such a term is often meant to spare a peer, so running without it would reach that very peer.
"""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from difflib import SequenceMatcher

HOW_TO_LEAVE_OUT = "to leave peers out, write `and not`, as in 'web* and not web1'"

_NAME = re.compile(r"\w[\w.:/@-]*")
_OPERATOR = re.compile(r"[!&|;^~\[\]{}\\]|==")
_SYNONYMS = ({"yes", "y", "true", "t", "on", "1"}, {"no", "n", "false", "f", "off", "0"})
_NAME_KEYS = {"name", "host", "hostname", "fqdn", "node", "nodename", "peer", "id", "instance"}
_COMPARED_CHARS = 64


def in_name(term: str, name: str) -> str:
    """Return why no peer could have `name`, which the term stands for and may hold wildcards, or nothing."""
    if _NAME.fullmatch(name.replace("*", "x").replace("?", "x")):
        return ""
    return f"{term[:200]!r} cannot be a peer's name; {HOW_TO_LEAVE_OUT}"


def in_tag(key: str, unquoted: str) -> str:
    """Return what is wrong with a tag that no peer has, or nothing. `unquoted` lacks its quoted parts."""
    if _NAME.fullmatch(key) and not _OPERATOR.search(unquoted):
        return ""
    return (
        "a tag is written KEY=VALUE, or `not KEY=VALUE`, and a value may hold the wildcards * and ?; "
        + HOW_TO_LEAVE_OUT
    )


def is_name_as_tag(key: str, value: str, keys: Collection[str], names: Collection[str]) -> bool:
    """Return whether a tag that no peer has, such as `host=web1`, is meant as a name."""
    return value in names or (key not in keys and key.lower() in _NAME_KEYS)


def name_meant(glob: str, names: Iterable[str], spend: Callable[[int], None]) -> str | None:
    """Return a name of the pool that this wildcard, which matches none, nearly matches."""
    by_stem = {re.sub("[0-9]+", "0", name): name for name in sorted(names, reverse=True)}
    return next((name for name in sorted(by_stem.values()) if _is_near(glob, name, spend)), None)


def tag_meant(
    key: str, value: str, tags: Mapping[str, Collection[str]], spend: Callable[[int], None]
) -> str | None:
    """Return a tag of the pool that is a near miss of this one. `spend` is told the work that it takes.

    Leaving out a tag that nobody has is common, as with `not drained=yes`, so only a near miss is a mistake.
    """
    keys = [key] if key in tags else [each for each in sorted(tags) if _is_near(key, each, spend)]
    near = [(each, real) for each in keys for real in sorted(tags[each]) if _is_near(value, real, spend)]
    if not near and key in tags and ("*" in value or "?" in value):  # as a wildcard of names must match
        near = [(key, min(tags[key]))]
    return "=".join(min(near, key=lambda tag: tag[1].lower() != value.lower())) if near else None


def _is_near(given: str, real: str, spend: Callable[[int], None]) -> bool:
    given, real = given.lower()[:_COMPARED_CHARS], real.lower()[:_COMPARED_CHARS]
    spend(200 + 2 * len(given) * len(real))
    if (plain := given.replace("*", "").replace("?", "")) != given:
        return any(_are_alike(plain, part) for part in (real, real[: len(plain)], real[-len(plain) :]))
    return _are_alike(given, real)


def _are_alike(one: str, other: str) -> bool:
    short, long = sorted((one, other), key=len)
    letters = iter(long)
    is_abbreviation = not short or (short[0] == long[0] and all(letter in letters for letter in short))
    if all({one, other} & words for words in _SYNONYMS):  # opposites, as in `not drained=1` beside 0
        return False
    return (
        is_abbreviation
        or len(long) == 1
        or (len(short) > 1 and short in long)
        or any({one, other} <= words for words in _SYNONYMS)
        or SequenceMatcher(None, one, other).ratio() >= (0.5 if len(long) == 2 else 0.6)
    )
