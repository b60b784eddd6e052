"""Access logs: the usual forms with no help, and any other by its server's format string."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from p2pmr.files.file import File
from p2pmr.tables import strays
from p2pmr.tables.formats import TIMESTAMP, Parser, Rows, TextFormat
from p2pmr.tables.logs import access_patterns as patterns
from p2pmr.tables.logs import log_format, requests
from p2pmr.tables.logs.common_log import CommonRows
from p2pmr.tables.logs.format_fields import FieldRows
from p2pmr.tables.logs.patterns import group, null_if, without_noise
from p2pmr.tables.logs.words import word_of
from p2pmr.tables.regexes import check_pattern, group_names
from p2pmr.tables.source import Source

_TYPES = dict.fromkeys(["status", "bytes", "upstream_status", *log_format.INTEGERS], pa.int64())
_TYPES |= dict.fromkeys(["duration", *log_format.DECIMALS, *log_format.UPSTREAM_TIMES], pa.float64())
_TYPES |= {"time": TIMESTAMP}
_PER_SECOND = {"milliseconds": 1e3, "microseconds": 1e6}
_HAPROXY = log_format.LogFormat(patterns.HAPROXY, ("frontend", "backend", "server", "termination_state"))
_ENVOY = log_format.LogFormat(patterns.ENVOY, ("response_flags",))

_ENVOY_SIGN = re.compile(rb'Z\] "[^"\n]*" \d{1,3} [-A-Z,]+ (?:\d+ \d+ \d+ |\S+ \S+ ")')
_COMMON_SIGN = re.compile(rb'" \d\d\d [-\d]')
_HAPROXY_SIGN = re.compile(rb"/-?\d+/-?\d+/-?\d+/\+?-?\d+ (?:-1|\d\d\d) ")
_TWO_TIMES = re.compile(rb'" "?(\d{1,6}\.\d{3})"? "?(\d{1,6}\.\d{3})\b')
_SAMPLE_BYTES = 1 << 16


def _field(name: str) -> pa.Field:
    return pa.field(name, _TYPES.get(name, pa.string()))


class FormatRows(FieldRows):
    """Entries whose pattern has groups that are named like the usual columns, or like nginx's variables."""

    def __init__(self, text: bytes, format: log_format.LogFormat, names: Sequence[str] | None) -> None:
        self._own, self._fields = format.own_names, group_names(format.pattern)
        wanted = None if names is None else [field for name in names for field in self._sources(name)]
        super().__init__(text, format, wanted)

    def _sources(self, name: str) -> list[str]:
        """Return the groups that a column is made from."""
        choices = [name, *log_format.COLUMNS.get(name, ())]
        if name in patterns.FROM_REQUEST:  # nginx's $uri is the path after any rewriting
            choices[1:1] = ["request", "request_uri"] if name == "path" else ["request"]
        found = next(([each] for each in choices if each in self._fields), [])
        if name == "url" and not found:
            return [each for each in ("uri", "is_args", "args", "query_string") if each in self._fields]
        return found

    def names(self) -> Sequence[str]:
        return [*patterns.COLUMNS, *self._own]

    def type_of(self, name: str) -> pa.Field:
        return _field(name)

    def stamps(self) -> pa.Array:
        cells = self.column("time")
        return pa.nulls(len(self.starts), pa.string()) if cells is None else cells

    def column(self, name: str) -> pa.Array | None:
        if not (sources := self._sources(name)):
            return word_of(self, name)
        cells = self.field(sources[0])
        match name, sources[0]:
            case (("method" | "url" | "path"), "request"):
                return requests.part_of(cells, name)
            case "path", "request_uri":
                return group(cells, ["^(?P<path>[^?]+)"], name)
            case "url", "uri":
                return self._url(cells, sources[-1])
            case "bytes", _:
                return pc.if_else(pc.equal(cells, "-"), "0", cells)
            case "duration", unit if unit in _PER_SECOND:
                counts = null_if(cells, "-", "", "-1").cast(pa.float64())
                return pc.divide(counts, _PER_SECOND[unit]).cast(pa.string())
        return null_if(cells, "-", "", "-1") if name in _TYPES else cells

    def _url(self, paths: pa.Array, query_field: str) -> pa.Array:
        if query_field not in ("args", "query_string"):
            return paths
        query = null_if(pc.ascii_ltrim(self.field(query_field), "?"), "", "-")
        return pc.coalesce(pc.binary_join_element_wise(paths, query, "?"), paths)

    def typed(self, name: str, type: pa.DataType) -> pa.Array | None:
        """Where nginx tried several upstream servers, give the sum of their times and the last status."""
        cells = self.column(name)
        if cells is not None and name == "upstream_status":
            cells = group(cells, [r"(?P<last>\d+)$"], "last")
        if cells is not None and name in log_format.UPSTREAM_TIMES:
            tries = pc.split_pattern_regex(cells, "(?:,| :) ")
            times = null_if(tries.flatten(), "-").cast(pa.float64()).fill_null(0)
            sums = np.bincount(pc.list_parent_indices(tries), times, len(cells)).round(6)
            cells = pc.if_else(cells.is_valid(), sums, None)
        return None if cells is None else cells.cast(type)


@dataclass(frozen=True)
class FormatParser(Parser):
    format: log_format.LogFormat

    def parse(self, text: bytes, names: Sequence[str] | None) -> Rows:
        return FormatRows(without_noise(text), self.format, names)


@dataclass(frozen=True)
class CommonParser(Parser):
    upstream_first: bool
    """Whether the upstream server's time stands before the request's own."""

    def parse(self, text: bytes, names: Sequence[str] | None) -> Rows:
        second = [patterns.SECOND_DURATION] * self.upstream_first
        return CommonRows(without_noise(text), [patterns.LABELLED_DURATION, *second, patterns.FIRST_DURATION])


def _is_upstream_first(sample: bytes) -> bool:
    """Say whether the second of two times is mostly the longer. A request outlasts its upstream's part."""
    pairs = [(float(first), float(second)) for first, second in _TWO_TIMES.findall(sample)]
    return sum((second > first) - (second < first) for first, second in pairs) > 0


class Access(TextFormat):
    time_column = "time"
    other_columns = _HAPROXY.own_names + _ENVOY.own_names

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        given = None
        if source.log_format is not None:
            given = log_format.translate(strays.escape_text(source.log_format))
            check_pattern(given.pattern, given=source.log_format)
        self._given = given and FormatParser(given)
        self.schema = pa.schema(map(_field, [*patterns.COLUMNS, *(given.own_names if given else ())]))

    def settle(self, file: File, head: bytes) -> Parser:
        if self._given:
            return self._given
        if not _COMMON_SIGN.search(head) and _HAPROXY_SIGN.search(head):
            return FormatParser(_HAPROXY)
        if _ENVOY_SIGN.search(sample := head[:_SAMPLE_BYTES]):
            return FormatParser(_ENVOY)
        return CommonParser(_is_upstream_first(sample))
