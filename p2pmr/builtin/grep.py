"""The `grep` task."""

import heapq
import time
from functools import lru_cache
from typing import TYPE_CHECKING, Annotated, Any, Literal

import msgspec
from msgspec import Meta

import p2pmr
from p2pmr.builtin import ere
from p2pmr.builtin.matches import Match, described, first, rows_with_context
from p2pmr.files.reader import Exclude
from p2pmr.files.text import Encoding, codec_name
from p2pmr.queries.task import CutTable

if TYPE_CHECKING:
    from p2pmr.tables.times import Window

DEFAULT_LIMIT = 1000
MAX_LIMIT = 1_000_000
MAX_CONTEXT = 1000
_SURELY_SMALL = 200
_NOT_WHILE_FOLLOWING = {
    "count": "the count would never be final",
    "first": "it goes on until it is stopped; in a shell, pipe the lines to `head -1`",
    "limit": "it goes on until it is stopped; in a shell, pipe the lines to `head`",
    "until": "end it with --timeout",
    "by_time": "lines are shown as they come; sort the past with --since and --by-time alone",
}


def _short(letter: str, description: str) -> Meta:
    return Meta(description=description, extra_json_schema={"short": letter})


class Grep(p2pmr.Task):
    """Find the lines that match a pattern, as grep -E does.

    Every matching line is counted. The first of them, in order of path or of time, are returned.
    """

    name = "grep"
    version = "1"

    class Args(msgspec.Struct, forbid_unknown_fields=True):
        pattern: Annotated[str, Meta(description="A POSIX extended regular expression.")]
        paths: p2pmr.Paths
        ignore_case: Annotated[bool, _short("i", "Match upper and lower case alike.")] = False
        fixed_strings: Annotated[bool, _short("F", "The pattern is plain text.")] = False
        count: Annotated[bool, _short("c", "Only count the matching lines.")] = False
        first: Annotated[bool, Meta(description="Stop every peer at the first match on any.")] = False
        limit: Annotated[
            Annotated[int, Meta(ge=0, le=MAX_LIMIT)] | None,
            Meta(description="The most lines to return. Without it, past 1,000 the answer is incomplete."),
        ] = None
        encoding: Encoding = "utf-8"
        exclude: Exclude = []
        since: Annotated[str | None, Meta(description="Only lines from then on: 15m, 2d or a time.")] = None
        until: Annotated[str | None, Meta(description="Only lines before then.")] = None
        zone: Annotated[str | None, Meta(description="Of stamps that name none. Else each peer's own.")] = (
            None
        )
        query_zone: Annotated[
            str | None, Meta(description="Of --since and --until. Else --zone, or yours.")
        ] = None
        date_order: Annotated[
            Literal["dmy", "mdy", "ymd"] | None, Meta(description="How to read dates such as 01/03/2026.")
        ] = None
        context: Annotated[
            int, Meta(ge=0, le=MAX_CONTEXT), _short("C", "Also show this many lines around each match.")
        ] = 0
        by_time: Annotated[bool, Meta(description="Merge the matches of all files in order of time.")] = False
        follow: Annotated[bool, _short("f", "Show new matching lines as they come, as tail -F does.")] = False
        invert_match: Annotated[bool, _short("v", "Take the lines that do not match.")] = False

        def __post_init__(self) -> None:
            codec_name(self.encoding)
            if self.follow:
                self._check_for_following()
            if self.first and self.count:
                raise p2pmr.BadInput("--first stops before the lines are counted, so it takes no --count")
            if self.first and self.by_time:
                raise p2pmr.BadInput("--first takes any match; for the earliest, give --by-time --limit 1")
            self.window()
            if self.first or self.count:
                self.limit = int(self.first)
            compiled(self.pattern, self.ignore_case, self.fixed_strings)

        def _check_for_following(self) -> None:
            for name, why in _NOT_WHILE_FOLLOWING.items():
                if (given := getattr(self, name)) is not None and given is not False:
                    raise p2pmr.BadInput(f"--follow takes no --{name.replace('_', '-')}: {why}")
            if b"\n".decode(self.encoding, "replace") != "\n":
                raise p2pmr.BadInput(f"--follow cannot read {self.encoding}, whose line ends are not ASCII")

        def window(self) -> "Window | None":
            """Return the times to search, by this machine's clock."""
            if self.since is None and self.until is None and self.zone is None:
                return None
            from p2pmr.tables.times import window_of, zone_named

            zone = zone_named(self.zone)
            return window_of(self.since, self.until, zone_named(self.query_zone) or zone, time.time())

        def most(self) -> int:
            return DEFAULT_LIMIT if self.limit is None else self.limit

    def map(self, ctx: p2pmr.Context) -> dict[str, Any] | p2pmr.Done:
        args = ctx.map_arg
        pattern = compiled(args.pattern, args.ignore_case, args.fixed_strings)
        pattern = pattern._replace(is_inverted=args.invert_match)
        if args.follow:
            from p2pmr.builtin.following import follow

            return {"count": follow(ctx, pattern), "matches": [], "no_time": 0}
        from p2pmr.builtin.searching import Search

        search = Search(ctx.reader, args, pattern, ctx.peer.name, args.window())
        matches = search.matches()
        value = {"count": search.count, "matches": matches, "no_time": search.no_time}
        return p2pmr.Done(value) if args.first and matches else value

    def reduce(self, ctx: p2pmr.Context, acc: dict[str, Any], value: dict[str, Any]) -> dict[str, Any]:
        matches = first(heapq.merge(acc["matches"], value["matches"]), ctx.map_arg.most())
        return {name: acc[name] + value[name] for name in ("count", "no_time")} | {"matches": matches}

    def finish(self, ctx: p2pmr.Context, acc: dict[str, Any]) -> dict[str, Any]:
        args = ctx.map_arg
        if args.follow:
            return {"count": acc["count"], "matches": [], "truncated": False}
        matches = [
            described(Match(*match), has_time=args.by_time, has_context=args.context > 0)
            for match in acc["matches"]
        ]
        if args.first and matches:
            return {"count": 1, "matches": matches, "truncated": True, "only": "first"}
        value = {"count": acc["count"], "matches": matches, "truncated": len(matches) < acc["count"]}
        if acc["no_time"]:
            value["no_time"] = acc["no_time"]
        if value["truncated"] and len(matches) != ctx.map_arg.limit:
            value["cut_by"] = "default" if len(matches) == ctx.map_arg.most() else "size"
        return value | {"only": "count" if args.count else "first"} if args.count or args.first else value

    def render(self, value: dict[str, Any]) -> p2pmr.Table | str:
        matches, note = value["matches"], _note(value)
        if not (matches or value["count"] or "no_time" in value) and value.get("only") != "count":
            return note
        if value.get("only") == "count" and "no_time" not in value:
            return str(value["count"])
        kind = CutTable if "cut_by" in value or "no_time" in value else p2pmr.Table
        timed = ["time"] if matches and "time" in matches[0] else []
        if matches and "line" in matches[0]:
            rows = [row if timed else row[1:] for row in rows_with_context(matches)]
            return kind([*timed, "peer", "path", "line", "text"], rows, note)
        columns = [*timed, "peer", "path", "text"]
        return kind(columns, [[match[name] for name in columns] for match in matches], note)


def _note(value: dict[str, Any]) -> str:
    count, shown = value["count"], len(value["matches"])
    note = {0: "No line matches.", 1: "1 line matches."}.get(count, f"{count:,} lines match.")
    if value.get("only") == "first" and count:
        note = "Stopped at the first match; there may be more."
    elif value.get("cut_by") == "size":
        note += f" The first {shown:,} fill an answer; `p2pmr job run grep` has no limit."
    elif value["truncated"] and "only" not in value:
        note += f" The first {shown:,} are shown; see --limit."
    if "no_time" in value:
        note += f" Left out {value['no_time']:,} with no readable stamp on or above the line."
    return note


@lru_cache(maxsize=8)
def compiled(pattern: str, ignore_case: bool, fixed: bool) -> ere.Pattern:
    translated = ere.translate(pattern, ignore_case=ignore_case, fixed=fixed)
    if "{" in pattern or len(translated.exact) > _SURELY_SMALL:  # the check imports Arrow, while peers wait
        from p2pmr.builtin.matching import check

        check(translated)
    return translated
