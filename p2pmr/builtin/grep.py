"""The `grep` task."""

import heapq
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any

import msgspec

import p2pmr
from p2pmr.builtin import ere
from p2pmr.files import Block, Encoding, Exclude, codec_name
from p2pmr.queries.task import CutTable

if TYPE_CHECKING:
    import numpy as np
    import numpy.typing as npt

DEFAULT_LIMIT = 1000
MAX_LIMIT = 1_000_000
MAX_MATCH_BYTES = 32 << 20
_SURELY_SMALL = 200

Match = list[Any]
"""Path, start of the split, peer, rank in that peer's matches, and text. Matches sort in this order."""


class Grep(p2pmr.Task):
    """Find the lines that match a pattern, as grep -E does.

    Every matching line is counted. The first of them, in order of path, are returned.
    """

    name = "grep"
    version = "1"

    class Args(msgspec.Struct, forbid_unknown_fields=True):
        pattern: Annotated[str, msgspec.Meta(description="A POSIX extended regular expression.")]
        paths: p2pmr.Paths
        ignore_case: Annotated[bool, msgspec.Meta(description="Match upper and lower case alike.")] = False
        fixed_strings: Annotated[bool, msgspec.Meta(description="The pattern is plain text.")] = False
        count: Annotated[bool, msgspec.Meta(description="Only count the matching lines.")] = False
        first: Annotated[bool, msgspec.Meta(description="Stop every peer at the first match on any.")] = False
        limit: Annotated[
            Annotated[int, msgspec.Meta(ge=0, le=MAX_LIMIT)] | None,
            msgspec.Meta(
                description="The most lines to return. Without it, more than 1,000 give exit status 1."
            ),
        ] = None
        encoding: Encoding = "utf-8"
        exclude: Exclude = []

        def __post_init__(self) -> None:
            codec_name(self.encoding)
            if self.first and self.count:
                raise p2pmr.BadInput("--first stops before the lines are counted, so it takes no --count")
            if self.first or self.count:
                self.limit = int(self.first)
            compiled(self.pattern, self.ignore_case, self.fixed_strings)

        def most(self) -> int:
            return DEFAULT_LIMIT if self.limit is None else self.limit

    def map(self, ctx: p2pmr.Context) -> dict[str, Any] | p2pmr.Done:
        from p2pmr.builtin.matching import count_matching, matching_rows

        args = ctx.map_arg
        pattern = compiled(args.pattern, args.ignore_case, args.fixed_strings)
        count = 0

        def matches() -> Iterator[Match]:
            nonlocal count
            for block in blocks:
                rows = matching_rows(block.text, pattern)
                ranks = range(count, count + len(rows))
                count += len(rows)
                for rank, (path, start, text) in zip(ranks, _located(block, rows), strict=False):
                    yield [path, start, ctx.peer.name, rank, text]

        blocks = ctx.reader.blocks(args.paths, args.encoding, exclude=args.exclude)
        if args.first and (first := list(islice(matches(), 1))):
            return p2pmr.Done({"count": 1, "matches": first})
        first = _first(matches(), args.most())
        count += sum(count_matching(block.text, pattern) for block in blocks)
        return {"count": count, "matches": first}

    def reduce(self, ctx: p2pmr.Context, acc: dict[str, Any], value: dict[str, Any]) -> dict[str, Any]:
        matches = _first(heapq.merge(acc["matches"], value["matches"]), ctx.map_arg.most())
        return {"count": acc["count"] + value["count"], "matches": matches}

    def finish(self, ctx: p2pmr.Context, acc: dict[str, Any]) -> dict[str, Any]:
        matches = [
            {"peer": peer, "path": path, "text": text.decode(errors="surrogateescape")}
            for path, _, peer, _, text in acc["matches"]
        ]
        if ctx.map_arg.first:
            return {"count": len(matches), "matches": matches, "truncated": bool(matches), "only": "first"}
        value = {"count": acc["count"], "matches": matches, "truncated": len(matches) < acc["count"]}
        if value["truncated"] and len(matches) != ctx.map_arg.limit:
            value["cut_by"] = "default" if len(matches) == ctx.map_arg.most() else "size"
        return value | {"only": "count"} if ctx.map_arg.count else value

    def render(self, value: dict[str, Any]) -> p2pmr.Table | str:
        if value.get("only") == "count":
            return str(value["count"])
        if not value["count"]:
            return "No line matches."
        rows = [[match["peer"], match["path"], match["text"]] for match in value["matches"]]
        note = "1 line matches." if value["count"] == 1 else f"{value['count']:,} lines match."
        if value.get("only") == "first":
            note = "Stopped at the first match; there may be more."
        elif value.get("cut_by") == "size":
            note += f" The first {len(rows):,} fill an answer; `p2pmr job run grep` has no limit."
        elif value["truncated"]:
            note += f" The first {len(rows):,} are shown; see --limit."
        return (CutTable if "cut_by" in value else p2pmr.Table)(["peer", "path", "text"], rows, note)


@lru_cache(maxsize=8)
def compiled(pattern: str, ignore_case: bool, fixed: bool) -> ere.Pattern:
    translated = ere.translate(pattern, ignore_case=ignore_case, fixed=fixed)
    if "{" in pattern or len(translated.exact) > _SURELY_SMALL:  # the check imports Arrow, while peers wait
        from p2pmr.builtin.matching import check

        check(translated)
    return translated


def _located(block: Block, rows: "npt.NDArray[np.intp]") -> Iterator[tuple[str, int, bytes]]:
    """Yield the path, the start of the split and the text of each of `rows`."""
    if not len(rows):
        return
    import numpy as np

    ends = np.flatnonzero(np.frombuffer(block.text, np.uint8) == ord("\n"))
    starts = np.concatenate([[0], ends + 1])[rows]
    for part, start, end in zip(block.owners(rows), starts, ends[rows], strict=True):
        split = block.parts[part][0]
        yield split.file.name, split.start, block.text[start:end]


def _first(matches: Iterable[Match], limit: int) -> list[Match]:
    """Return the first matches, within `limit` and MAX_MATCH_BYTES.

    The match that crosses the size limit is kept, which makes the cut the same in any order of folding.
    """
    kept: list[Match] = []
    size = 0
    for match in matches:
        if len(kept) == limit or size >= MAX_MATCH_BYTES:
            break
        kept.append(match)
        size += len(match[0]) + len(match[2]) + len(match[-1])
    return kept
