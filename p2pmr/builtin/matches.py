"""The matches of `grep`, as peers send them and as they are shown. This loads neither Arrow nor NumPy."""

from collections.abc import Iterable, Iterator
from datetime import UTC, timedelta
from itertools import islice
from typing import Any, NamedTuple

from p2pmr.values.times import EPOCH

MAX_MATCH_BYTES = 32 << 20
NO_TIME = 2**63 - 1
"""Sorts after every time."""


class Match(NamedTuple):
    """A matching line. It travels and sorts as a list of these fields, which may end at `text`."""

    time: int
    """0 unless matches are ordered by time."""
    path: str
    start: int
    """Of the split."""
    peer: str
    rank: int
    """Ascends within the split. With context, it is the number of the line."""
    text: bytes
    before: Any = ()
    after: Any = ()


def first(matches: Iterable[Any], limit: int) -> list[Any]:
    """Return the first matches, within `limit` and MAX_MATCH_BYTES.

    The match that crosses the size limit is kept, which makes the cut the same in any order of folding.
    """
    kept, size = [], 0
    for match in islice(matches, limit):
        kept.append(match)
        size += len(match[1]) + len(match[3]) + len(match[5])
        for lines in match[6:]:
            size += len(lines) + sum(map(len, lines))
        if size >= MAX_MATCH_BYTES:
            break
    return kept


def described(match: Match, *, has_time: bool, has_context: bool) -> dict[str, Any]:
    """Return a match as it stands in the value."""
    found: dict[str, Any] = {"peer": match.peer, "path": match.path, "text": _decoded(match.text)}
    if has_time:
        time = None if match.time == NO_TIME else EPOCH + timedelta(microseconds=match.time)
        found["time"] = time and time.replace(tzinfo=UTC).isoformat()
    if has_context:
        found["line"] = match.rank
        found |= {"before": list(map(_decoded, match.before)), "after": list(map(_decoded, match.after))}
    return found


def _decoded(text: bytes) -> str:
    return text.decode(errors="surrogateescape")


def rows_with_context(matches: list[dict[str, Any]]) -> Iterator[list[str]]:
    """Yield each line once, marked as grep does: `12:` matches, `13-` is context, and `--` is a gap.

    A row starts with the time, which only a match has.
    """
    shown = {(match["peer"], match["path"], match["line"]) for match in matches}
    last = None
    for match in matches:
        peer, path, line = match["peer"], match["path"], match["line"]
        texts = [*match["before"], match["text"], *match["after"]]
        for number, text in enumerate(texts, line - len(match["before"])):
            if number != line and (peer, path, number) in shown:
                if number > line:
                    break
                continue
            if last not in (None, (peer, path, number - 1)):
                yield ["", "", "", "--", ""]
            shown.add(last := (peer, path, number))
            time, mark = (match.get("time") or "", ":") if number == line else ("", "-")
            yield [time, peer, path, f"{number}{mark}", text]
