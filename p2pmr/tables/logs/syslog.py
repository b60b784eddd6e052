"""The lines of syslog: RFC 3164 and 5424, what rsyslog writes, and what journalctl prints."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from p2pmr.files.file import File
from p2pmr.tables.formats import TIMESTAMP, Parser, Rows, TextFormat, mask_of, taken
from p2pmr.tables.logs.entries import EntryParser, EntryRows
from p2pmr.tables.logs.patterns import extract, null_if, without_noise
from p2pmr.tables.logs.words import word_of
from p2pmr.tables.numbers import bytes_of

_PRIORITY = r"<(?P<priority>\d{1,3})>"
_TIMES = [
    r"[A-Za-z]{3} +\d\d? (?:\d{4} )?\d\d:\d\d:\d\d(?:\.\d+)?(?: (?:19|20)\d\d)?",
    r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d (?:[A-Z]{2,4}T|UTC|MSK|[+-]\d+)",
    r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d[^ ]*",
    r"\d{9,10}\.\d{6}",
]
_SINCE_BOOT = r"\[ *\d+\.\d+(?: <[ \d.*]*>)? *\]"
_START = rf"(?s)^(?:{_PRIORITY})?(?:(?:[A-Z][a-z][a-z] )??(?P<time>{'|'.join(_TIMES)})|{_SINCE_BOOT}) +"
_HOST = r"(?P<host>[^ ]*[^ :]) +"
_PID = r"\[(?P<pid>\d{1,18})\]"
_REST = r"\C*"  # any bytes, which RE2 takes at once, while it steps through any characters
_MESSAGE = rf"(?: (?P<message>{_REST}))?$"
_DATA = r'(?:\[(?:[^\]"]|"(?:[^"\\]|\\.)*")*\])+'
_PATTERNS = [
    rf"{_START}(?:{_HOST})?(?P<program>[^ :\[]+)(?:{_PID}|\[[^ \]]*\])?:{_MESSAGE}",
    rf"{_START}{_HOST}(?P<program>[^ :\[]+){_PID} (?P<message>[^(]{_REST})$",  # rsyslog's form of RFC 5424
    rf"(?s)^(?:\d+ )?(?:{_PRIORITY})?1 (?P<time>\d{{4}}-[^ ]+|-) (?P<host>[^ ]+) (?P<program>[^ ]+) "
    rf"(?:(?P<pid>\d{{1,18}})|[^ ]+) (?P<msgid>[^ ]+) (?P<structured_data>-|{_DATA})"
    rf"(?:  ?\x{{feff}}?(?P<message>{_REST}))?$",
    # macOS has spaces in programs' names, and a service in brackets after them.
    rf"{_START}{_HOST}(?P<program>[^:\[]{{1,64}}){_PID}(?: \(.*?\))?: ?(?P<message>{_REST})$",
    rf"{_START}(?P<host>[^ ]+){_MESSAGE}",
]
_JOURNAL_NOTE = r"^-- .* --$"
_FACILITIES = ["kern", "user", "mail", "daemon", "auth", "syslog", "lpr", "news", "uucp", "cron", "authpriv"]
_FACILITIES += ["ftp", "ntp", "audit", "alert", "clock", *(f"local{number}" for number in range(8))]
_SEVERITIES = ["emerg", "alert", "crit", "err", "warning", "notice", "info", "debug"]
_OF_PRIORITY = {
    "facility": [facility for facility in _FACILITIES for _ in _SEVERITIES],
    "severity": _SEVERITIES * len(_FACILITIES),
}


class SyslogRows(EntryRows):
    """An indented line continues the message above it, as journalctl prints a message of several lines."""

    def __init__(self, text: bytes, parser: EntryParser, names: Sequence[str] | None) -> None:
        super().__init__(text, parser)
        groups = names and ["priority" if name in _OF_PRIORITY else name for name in names]
        matched, found = extract(self._entries, _PATTERNS, groups)
        is_note = mask_of(pc.match_substring_regex(self._entries.filter(~matched), _JOURNAL_NOTE))
        self.filtered, self.bad = self.starts[~matched][is_note], self.starts[~matched][~is_note]
        rows = matched.nonzero()[0]
        self.starts, self._entries = self.starts[rows], taken(self._entries, rows)
        self._groups = {name: taken(cells, rows) for name, cells in found.items()}

    def names(self) -> Sequence[str]:
        """Beside the usual columns, those that these lines have a value for."""
        others = Syslog.other_columns
        found = (name for name in others if (cells := self.column(name)) and cells.null_count < len(cells))
        return [*Syslog.schema.names, *found]

    def column(self, name: str) -> pa.Array | None:
        if (cells := self._groups.get("priority" if name in _OF_PRIORITY else name)) is None:
            return word_of(self, name)
        if name == "message":
            return pc.replace_substring_regex(cells, r"\n +", "\n") if b"\n" in bytes_of(cells) else cells
        cells = null_if(cells, "", "-")
        if name not in _OF_PRIORITY:
            return cells
        numbers, words = cells.cast(pa.int64()), _OF_PRIORITY[name]
        return pa.array(words).take(pc.if_else(pc.less(numbers, len(words)), numbers, None))

    def stamps(self) -> pa.Array:
        return self.column("time") or pa.nulls(len(self.starts), pa.string())


class SyslogParser(EntryParser):
    def parse(self, text: bytes, names: Sequence[str] | None) -> Rows:
        return SyslogRows(without_noise(text), self, names)


class Syslog(TextFormat):
    time_column = "time"
    other_columns = (*_OF_PRIORITY, "msgid", "structured_data")
    schema = pa.schema(
        {"time": TIMESTAMP, "host": "string", "program": "string", "pid": "int64", "message": "string"}
    )

    def settle(self, file: File, head: bytes) -> Parser:
        return SyslogParser()
