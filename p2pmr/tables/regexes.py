"""Checks patterns for RE2, which takes linear time, and edits their groups. Arrow loads on first use."""

import re
from functools import lru_cache

from p2pmr.errors import BadInput

MAX_PATTERN_LENGTH = 10_000

TOKEN = re.compile(
    r"\\Q.*?(?:\\E|$)|\\.|\[\^?+\]?+(?:\\.|\[:\^?\w+:\]|[^]])*+\]|(?P<opens>\((?:\?P?<(?P<name>\w+)>|(?!\?)))",
    re.DOTALL,
)
"""Finds what `opens` a group, with its `name`, and steps over the parentheses that do not."""


def check_pattern(pattern: str, given: str = "") -> None:
    """Raise BadInput unless RE2 takes the pattern. `given` is the user's, if this one was made from it."""
    if len(given := given or pattern) > MAX_PATTERN_LENGTH:
        raise BadInput(f"a pattern may have at most {MAX_PATTERN_LENGTH:,} characters")
    try:
        is_found(pattern, "")
    except ValueError as error:
        raise BadInput(f"bad pattern {given!r}: {str(error).partition(': ')[2]}") from None


def is_found(pattern: str, text: str) -> bool:
    """Return whether the pattern matches anywhere in the text."""
    import pyarrow as pa  # only now: the peers' own imports wait for the check of the arguments
    import pyarrow.compute as pc

    encoded = pattern.encode(errors="surrogatepass")
    return bool(pc.match_substring_regex(pa.array([text.encode(errors="replace")], pa.string()), encoded)[0])


@lru_cache(maxsize=64)
def group_names(pattern: str) -> list[str]:
    return [token["name"] for token in TOKEN.finditer(pattern) if token["name"]]


@lru_cache(maxsize=64)
def with_groups(pattern: str, kept: tuple[str, ...]) -> str:
    """Return the pattern with no groups but these. RE2 is several times faster with few."""

    def opening(token: re.Match[str]) -> str:
        return f"(?P<{token['name']}>" if token["name"] in kept else "(?:" if token["opens"] else token[0]

    return TOKEN.sub(opening, pattern)
