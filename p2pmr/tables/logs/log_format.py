"""Translates nginx's `log_format` and Apache's `LogFormat` into a pattern. It loads neither Arrow nor NumPy.

Each field becomes a group that is named like nginx's variable for it.
"""

import re
from itertools import pairwise
from typing import NamedTuple

from p2pmr.errors import BadInput
from p2pmr.tables.logs.access_patterns import QUOTED, SIZE

MAX_LENGTH = 4000

COLUMNS = {
    "client": ["remote_addr"],
    "user": ["remote_user"],
    "time": ["time_iso8601", "time_local", "time", "msec"],
    "request": ["request"],
    "method": ["request_method"],
    "url": ["request_uri"],
    "path": ["uri"],
    "status": ["status"],
    "bytes": ["body_bytes_sent", "bytes_sent"],
    "referer": ["http_referer"],
    "agent": ["http_user_agent"],
    "duration": ["request_time", "microseconds", "milliseconds", "seconds"],
}
"""The fields that can give each of an access log's usual columns, the best first."""

INTEGERS = {"body_bytes_sent", "bytes_sent", "bytes_received", "request_length", "content_length", "pid"}
INTEGERS |= {"connection", "connection_requests", "remote_port", "server_port"}
INTEGERS |= {"seconds", "milliseconds", "microseconds"}
DECIMALS = {"request_time", "msec", "gzip_ratio", "connection_time"}
UPSTREAM_TIMES = {"upstream_response_time", "upstream_connect_time", "upstream_header_time"}
NUMBERS = {"status", "upstream_status", *INTEGERS, *DECIMALS, *UPSTREAM_TIMES}

_DECIMAL = r"\d{1,12}(?:\.\d+)?|-"
_SHAPES = dict.fromkeys(INTEGERS, f"{SIZE}|") | dict.fromkeys(DECIMALS, f"{_DECIMAL}|")
_SHAPES |= dict.fromkeys(UPSTREAM_TIMES, f"(?:{_DECIMAL})(?:(?:,| :) (?:{_DECIMAL}))*|")
_SHAPES |= {"upstream_status": r"(?:\d\d\d|-)(?:(?:,| :) (?:\d\d\d|-))*|", "status": r"\d\d\d"}
_SHAPES |= {"time_local": r"\C{6}/\C{4}:\C{8} \C\d{4}", "time_iso8601": r'[^\s"]+'}  # \C is any byte
_SHAPES |= {"is_args": r"\??", "query_string": r'\??[^\s"]*', "scheme": "[a-z]+"}
_HOSTS = {"host", "http_host", "server_name"}
_LISTS = ("upstream_", "http_x_forwarded_for", "proxy_add_x_forwarded_for")
_WITH_SPACES = ("remote_user", "http_user_agent", "http_cookie", "http_accept", "sent_http_", "ssl_client_")

_COMMON = '%h %l %u %t "%r" %>s %b'
_COMBINED = _COMMON + ' "%{Referer}i" "%{User-Agent}i"'
_NICKNAMES = {"common": _COMMON, "combined": _COMBINED, "vhost_combined": "%v:%p " + _COMBINED}
_APACHE = {"a": "remote_addr", "h": "remote_addr", "A": "server_addr", "l": "ident", "u": "remote_user"}
_APACHE |= {"r": "request", "m": "request_method", "U": "uri", "q": "query_string", "H": "server_protocol"}
_APACHE |= {"s": "status", "b": "body_bytes_sent", "B": "body_bytes_sent", "O": "bytes_sent", "P": "pid"}
_APACHE |= {"I": "bytes_received", "S": "bytes_transferred", "D": "microseconds", "T": "seconds"}
_APACHE |= {"v": "server_name", "V": "host", "p": "server_port", "f": "request_filename", "R": "handler"}
_APACHE |= {"k": "keepalive_requests", "L": "log_id", "X": "connection_status", "^FB": "first_byte"}
_APACHE_WITH_NAME = {"i": "http_", "o": "sent_http_", "C": "cookie_", "e": "", "n": "", "x": "", "c": "ssl_"}
_APACHE_VARIANTS = {"{ms}T": "milliseconds", "{us}T": "microseconds", "{remote}p": "remote_port"}
_APACHE_VARIANTS |= {"{c}a": "realip_remote_addr", "{c}h": "realip_remote_addr"}

_DIRECTIVE = re.compile(
    r"%(?:%|(?P<side>[<>]?)[!\d,]*[<>]?(?P<key>(?:\{(?P<name>[^}]*)\})?(?P<letter>\^..|.)))"
)
_VARIABLE = re.compile(r"\$(?:\{(\w+)\}|(\w+))", re.ASCII)
_WORD = re.compile(r"""#.*|'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)"|([^\s;]+)""")
_ESCAPES = {"t": "\t", '"': '"', "'": "'", "\\": "\\", "n": "", "r": "", "\n": ""}


class Field(NamedTuple):
    name: str
    shape: str | None = None
    is_quoted: bool = False


class LogFormat(NamedTuple):
    pattern: str
    own_names: tuple[str, ...]
    """The columns beside those that every access log has."""
    parts: tuple[str | Field, ...] = ()
    """The fields and the texts between them, if those texts show where each field ends."""


def translate(log_format: str) -> LogFormat:
    """Return what a format says. It may be the whole directive, as it stands in the configuration."""
    if len(log_format) > MAX_LENGTH:
        raise BadInput(f"a log_format may have at most {MAX_LENGTH:,} characters")
    template = _template(log_format)
    is_nginx = bool(_VARIABLE.search(template))
    parts = [part for part in (_nginx_parts if is_nginx else _apache_parts)(template) if part]
    names = [part.name for part in parts if isinstance(part, Field)]
    if not names:
        raise BadInput(f"the log_format {log_format!r} has no field, such as nginx's $status or Apache's %>s")
    pattern, in_quotes, seen = "", False, set()
    for place, (part, following) in enumerate(pairwise([*parts, ""])):
        if isinstance(part, str):
            pattern += re.sub(r"[\\^$.|?*+()\[\]{}]", r"\\\g<0>", part)
            in_quotes ^= part.count('"') % 2 == 1
        else:
            opening = "(?:" if part.name in seen else f"(?P<{part.name}>"
            pattern += f"{opening}{part.shape or _shape(part.name, following, in_quotes)})"
            seen.add(part.name)
            parts[place] = part._replace(is_quoted=in_quotes)
    # Apache has no names for its fields, so those that give a usual column need no second one.
    usual = {*COLUMNS} if is_nginx else {*COLUMNS, *(each for some in COLUMNS.values() for each in some)}
    own_names = tuple(name for name in dict.fromkeys(names) if name not in usual)
    is_divided = all(
        isinstance(part, str) or _ends_at(part, after) for part, after in pairwise([*parts, " "])
    )
    return LogFormat(pattern + " *$", own_names, tuple(parts) if is_divided else ())


def second_names(log_format: str | None) -> list[str]:
    """Return the variables that one of the usual columns shows too."""
    own = translate(log_format).own_names if log_format else ()
    choices = (some for column, some in COLUMNS.items() if column != "path")  # $uri may have been rewritten
    return [name for some in choices for name in [each for each in some if each in own][:1]]


def _ends_at(field: Field, following: str | Field) -> bool:
    """Say whether a field's text seldom holds the first character of what follows it."""
    return isinstance(following, str) and following[0] in ' "]|\t,;)' and not field.shape


def _shape(name: str, following: str | Field, in_quotes: bool) -> str:
    """Return the pattern of a field's text, given what follows it."""
    if name in _SHAPES:
        return _SHAPES[name]
    if isinstance(following, Field):
        return r'[^\s"/]*' if name in _HOSTS else r'[^"?]*' if name == "uri" else r'[^\s"]*?'
    if in_quotes:
        return QUOTED if following.startswith('"') else QUOTED + "?"
    stop = rf"\x{{{ord(following[0]):x}}}" if following else " "
    if name.startswith(_LISTS):
        return f"[^{stop}]*?(?:(?:,| :) [^{stop}]*?)*"
    if following.startswith(":"):  # an IPv6 address has colons of its own
        return r"\S*"
    if name == "request" or name.startswith(_WITH_SPACES):
        return ".*?"
    return f"[^{stop}]*" if following else ".*" if name.startswith("http_") else r"[^ ]*"


def _template(text: str) -> str:
    """Return the format itself, without the directive, the name and the quotes around it."""
    text = text.strip()
    if text in _NICKNAMES:
        return _NICKNAMES[text]
    words = [word for word in _WORD.finditer(text.replace("\\\n", "")) if word.lastindex]
    quoted = [word[1] or word[2] or "" for word in words if word.lastindex != 3]
    bare = "".join(word[3] or "" for word in words)
    is_directive = text.lower().startswith(("log_format", "logformat", "customlog"))
    if is_directive and text.startswith("log_format"):
        text = "".join(word[word.lastindex or 0] for word in words[2:] if not word[0].startswith("escape="))
    elif is_directive:
        text = next((each for each in reversed(quoted) if _DIRECTIVE.search(each)), "")
    elif (
        quoted
        and not re.search("[$%]", bare)
        and (len(quoted) == 1 or all(word[2] is None for word in words))
    ):
        is_field = text[0] == text[-1] == '"' and re.fullmatch(r"\$\w+|%\S+", quoted[0])
        text = text if is_field else "".join(quoted)
    return re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[0]), text, flags=re.DOTALL)


def _nginx_parts(template: str) -> list[str | Field]:
    pieces = _VARIABLE.sub(lambda variable: f"\0{variable[1] or variable[2]}\0", template).split("\0")
    return [Field(piece.lower()) if place % 2 else piece for place, piece in enumerate(pieces)]


def _apache_parts(template: str) -> list[str | Field]:
    parts: list[str | Field] = []
    end = 0
    for directive in _DIRECTIVE.finditer(template):
        parts.append(template[end : directive.start()])
        parts += _apache_fields(directive)
        end = directive.end()
    return _with_one_time([*parts, template[end:]])


def _apache_fields(directive: re.Match[str]) -> list[str | Field]:
    name, letter = directive["name"], directive["letter"]
    if directive[0] == "%%":
        return ["%"]
    if letter == "t":
        return ["[", Field("time_local"), "]"] if not name else [Field("time", _time_shape(name))]
    if name and letter in _APACHE_WITH_NAME:
        return [Field(_APACHE_WITH_NAME[letter] + re.sub(r"[^a-z0-9]", "_", name.lower()))]
    if known := _APACHE_VARIANTS.get(directive["key"]) or _APACHE.get(letter):
        return [Field("original_status" if known == "status" and directive["side"] == "<" else known)]
    raise BadInput(f"the log_format has {directive[0]}, which is no field of Apache's")


def _time_shape(form: str) -> str:
    """Return a pattern for what `%{form}t` writes, which has as many words as `form`."""
    if re.fullmatch(r"(?:begin:|end:)?[mu]?sec(?:_frac)?", form):
        return r"\d+"
    return " +".join([r'[^\s"]+?'] * len(form.replace("%c", "a b d T Y").split()))


def _with_one_time(parts: list[str | Field]) -> list[str | Field]:
    """Join a time that is written in pieces, as in `%{%d/%b/%Y %T}t.%{msec_frac}t %{%z}t`."""
    joined: list[str | Field] = []
    for part in parts:
        match [*joined[-2:], part]:
            case [Field("time", first), "" | "." | "," | " " as gap, Field("time", second)]:
                joined[-2:] = [Field("time", f"{first}{gap.replace('.', '[.]')}{second}")]
            case _:
                joined.append(part)
    return joined
