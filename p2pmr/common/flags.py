"""Finds the flags that a message names, so that each interface can spell them in its own way.

Messages name options as the command line does, since a worker or a peer that writes one cannot know who will
read it.
"""

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

_QUOTED_OR_FLAG = re.compile(
    r"""(?<!\w)(?:`[^`]*`|'[^'\n]*'|"[^"\n]*")
    | (?<![^\s(])--(?P<flag>[a-z]+(?:-[a-z]+)*)(?![\w/=-]|\.\w)
      (?:\ (?P<value>'[^'\n]*'|[\w/](?:[^\s,;()]*[^\s,;:.()])?(?:\.\.\.)?)
        (?=(?P<last>$|[,;.)\n]|\ or\ )?))?""",
    re.VERBOSE,
)
_USERS_TEXT = re.compile(r"Traceback \(most recent|It last printed:|\b\w+(?:Error|Exception): ")


class Flag(NamedTuple):
    name: str
    """With underscores, and without the dashes in front."""
    word: str
    """The word after it, which may be its value, or ""."""
    ends_clause: bool
    """Whether the clause ends with that word."""

    @property
    def rest(self) -> str:
        return f" {self.word}" * bool(self.word)


def respelled(message: str, spell: Callable[[Flag], str | None], typed: Iterable[str] = ()) -> str:
    """Return a message in which `spell` has replaced each flag and its word, unless it returned None.

    Quoted text stays as it is, as do the `typed` texts, and all from a user's exception or output on.
    """
    end = found.start() if (found := _USERS_TEXT.search(message)) else len(message)
    kept = [each.span() for text in typed for each in re.finditer(re.escape(text), message)]

    def replace(match: re.Match[str]) -> str:
        if not match["flag"] or any(start <= match.start() < stop for start, stop in kept):
            return match[0]
        flag = Flag(match["flag"].replace("-", "_"), match["value"] or "", match["last"] is not None)
        return spell(flag) or match[0]

    return _QUOTED_OR_FLAG.sub(replace, message[:end]) + message[end:]
