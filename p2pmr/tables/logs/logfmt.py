"""Lines of `key=value` pairs, as Go's loggers and Heroku write them."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from p2pmr.errors import BadInput
from p2pmr.files.arrow import pieces
from p2pmr.files.file import File
from p2pmr.tables import strays
from p2pmr.tables.formats import Numbers, Parser, Rows, TextFormat, mask_of
from p2pmr.tables.logs.patterns import UntypedRows, without_noise
from p2pmr.tables.source import Source
from p2pmr.tables.times import TIME_NAMES

MAX_KEYS = 1000

_QUOTE, _EQUALS, _LINE_FEED = b'"=\n'
_KEY = r"^[\pL_@][\pL\d_.@/#:\[\]-]*$"
_TIME_KEY = re.compile(
    rf"(?<!\S)(?:{'|'.join(TIME_NAMES)})=\"?(?:\d{{9}}|[^\s=]*\d[-/:]\w|\w{{3}},? )".encode()
)
_SAMPLE_BYTES = 1 << 12
_ESCAPES = re.compile(rb'(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])+|\\x([0-9a-fA-F]{2})')


class LogfmtRows(UntypedRows):
    """A row is a line with at least one pair and no open quote. Its other words are no columns."""

    def __init__(self, text: bytes, parser: "LogfmtParser") -> None:
        super().__init__(text)
        self.source, self._has_time_key = parser.source, parser.has_time_key
        places, kinds, lines = _marks_outside_quotes(text)
        gaps = np.flatnonzero(kinds != _EQUALS)
        before = np.concatenate([[-1], gaps])[:-1]
        has_sign = gaps - before > 1
        before, after = before[has_sign], gaps[has_sign]
        signs = places[before + 1]
        keys = pieces(text, np.where(before < 0, 0, places[before] + 1), signs).view(pa.string())
        coded = keys.dictionary_encode()
        is_key = mask_of(pc.match_substring_regex(coded.dictionary, _KEY))
        self._keys = {code: key for code, key in enumerate(coded.dictionary.to_pylist()) if is_key[code]}
        is_pair = is_key[codes := coded.indices.to_numpy()] & (lines[after] >= 0)
        self._codes, self._values = codes[is_pair], (signs[is_pair] + 1, places[after[is_pair]])
        is_row = np.bincount(lines[after[is_pair]], minlength=len(self.lines)) > 0
        self.starts, self.bad = np.flatnonzero(is_row), np.flatnonzero(~is_row & self.filled())
        self._rows = (np.cumsum(is_row) - 1)[lines[after[is_pair]]]

    def names(self) -> Sequence[str]:
        if len(codes := np.flatnonzero(np.bincount(self._codes)).tolist()) > MAX_KEYS:
            raise BadInput(
                f"{' '.join(self.source.paths)} has more than {MAX_KEYS:,} different keys, too many for "
                "a table: pick the values with regex_log"
            )
        return [self._keys[code] for code in codes]

    def column(self, name: str) -> pa.Array | None:
        """Of a key that a line repeats, the last value holds."""
        codes = [code for code, key in self._keys.items() if key.lower() == name.lower()]
        if not len(pairs := np.flatnonzero(np.isin(self._codes, codes))):
            return None
        starts, ends = (each[pairs] for each in self._values)
        data = np.frombuffer(self.text, np.uint8)
        is_quoted = (data[starts] == _QUOTE) & (data[ends - 1] == _QUOTE) & (ends - starts > 1)
        values = pieces(self.text, starts + is_quoted, ends - is_quoted)
        if b"\\" in self.text and (has_escape := is_quoted & mask_of(pc.match_substring(values, "\\"))).any():
            plain = [_unescaped(value) for value in values.filter(has_escape).to_pylist()]
            values = pc.replace_with_mask(values, has_escape, pa.array(plain, pa.binary()))
        places = np.full(len(self.starts), -1)
        places[self._rows[pairs]] = np.arange(len(pairs))
        return values.view(pa.string()).take(pa.array(places, mask=places < 0))

    def stamps(self) -> pa.Array | None:
        if not self._has_time_key:
            return None
        found = [cells for cells in map(self.column, TIME_NAMES) if cells is not None]
        return pc.coalesce(*found, pa.nulls(len(self.starts), pa.string()))


def _marks_outside_quotes(text: bytes) -> tuple[Numbers, npt.NDArray[np.uint8], Numbers]:
    """Return the place, byte and line of each gap and equals sign. A line with an open quote is -1."""
    masked = text.replace(b"\\\\", b"__").replace(b'\\"', b"__") if b"\\" in text else text
    codes = np.frombuffer(masked, np.uint8)
    places = np.flatnonzero((codes <= _QUOTE) | (codes == _EQUALS))
    kinds = codes.take(places)
    is_end, quotes = kinds == _LINE_FEED, np.cumsum(kinds == _QUOTE, dtype=np.int32)
    lines = np.cumsum(is_end, dtype=np.int32) - is_end
    before = np.concatenate([[0], quotes[is_end]])
    is_outside = (quotes - before.take(lines)) & 1 == 0
    kept = np.flatnonzero(is_end | (is_outside & ((kinds == 32) | (kinds == 9) | (kinds == _EQUALS))))
    lines = lines.take(kept)
    return places.take(kept), kinds.take(kept), np.where(np.diff(before).take(lines) & 1, -1, lines)


def _unescaped(value: bytes) -> bytes:
    """Return a quoted value without JSON's and Go's escapes. Any other backslash stays."""

    def plain(escape: re.Match[bytes]) -> bytes:
        if escape[1]:
            return bytes([int(escape[1], 16)])
        return str(json.loads(b'"%s"' % escape[0])).encode(errors="surrogatepass")

    original = strays.unescape(value.decode()).encode(errors="surrogateescape")
    return strays.escape(_ESCAPES.sub(plain, original))


@dataclass(frozen=True)
class LogfmtParser(Parser):
    source: Source
    has_time_key: bool
    """If not, the time may stand before the pairs, as syslog and Heroku put it."""

    def parse(self, text: bytes, names: Sequence[str] | None) -> Rows:
        return LogfmtRows(without_noise(text), self)


class Logfmt(TextFormat):
    def settle(self, file: File, head: bytes) -> Parser:
        return LogfmtParser(self.source, bool(_TIME_KEY.search(without_noise(head[:_SAMPLE_BYTES]))))
