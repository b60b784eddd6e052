"""The parts of an access log's entry, as patterns for RE2. Importing this loads neither Arrow nor NumPy."""

COLUMNS = ["client", "user", "time", "request", "method", "url", "path", "status", "bytes"]
COLUMNS += ["referer", "agent", "duration"]

QUOTED = r'(?:[^"\\]|\\.)*'
SIZE = r"\d{1,18}|-"
PREFIX = r"(?:<\d+>1 (?:\S+ ){5}(?:-|\[.*?\]) |.*?[^:]: +|\S+ +\| |\S+ std(?:out|err) F )"
"""What syslog, Docker Compose or a container's runtime puts before a line."""

ENTRY = rf'^.*?\[(?P<time>[^\[\]"]+)\] "(?P<request>{QUOTED})" \d\d\d (?P<bytes>{SIZE})(?:\s|$)'
"""The Common Log Format, with any text before the time and after the size."""

HAPROXY = (
    r"(?P<client>\S+):\S+ \[(?P<time>[^\]]+)\] (?P<frontend>\S+) (?P<backend>[^\s/]+)/(?P<server>\S+) "
    r"(?:-?\d+/){4}\+?(?P<milliseconds>-?\d{1,18}) (?P<status>-1|\d\d\d) \+?(?P<bytes>\d{1,18}) \S+ \S+ "
    r'(?P<termination_state>\S{4}) \S+ \d+/\d+ (?:\{[^}]*\} ){0,2}"(?P<request>[^"]*)'
)
"""HAProxy's HTTP log. It cuts a long line short, even within the request."""

ENVOY = (
    r'\[(?P<time>[^\]]+)\] "(?P<request>[^"]*)" (?P<status>\d{1,3}) (?P<response_flags>\S+) '
    r'(?:\S+ \S+ ".*?" )?\d+ (?P<bytes>\d{1,18}) (?P<milliseconds>\d{1,18}) \S+ "[^"]*" "(?P<agent>[^"]*)"'
)
"""Envoy's and Istio's default. Read as the Common Log Format, its flags would be taken for the size."""

_ADDRESS = r"(?:\d+\.\d+\.\d+\.\d+|[0-9a-fA-F]*:[0-9a-fA-F]*:[\w:.%]*|unix:)"
_NAME = r"[\d.-]*[A-Za-z_][\w.-]*"
_FORWARDED = rf"(?:(?:{_ADDRESS}|unknown),? )*"
_IDENT_AND_USER = r"(?:- -|[^\s,]+) (?P<user>.+) $"
FROM_HEAD = [
    rf"^{prefix}{host} {_FORWARDED}{_IDENT_AND_USER}"
    for prefix in (PREFIX, "")
    for host in (
        rf"(?:{_NAME}|[\w.-]+:\d+) (?P<client>{_ADDRESS})",
        r"[\w.-]+:\d+ (?P<client>[\w.-]*\w)",
        r"(?P<client>[^\s,]+)",
    )
]
"""The first of these that matches the text before the time holds. A virtual host may precede the client."""

_METHOD = r"[A-Z][-A-Z]*"
FROM_REQUEST = {
    "method": rf"^(?P<method>{_METHOD}) ",
    "url": rf"^{_METHOD} (?P<url>.+?)(?: HTTP/[0-9.]+)?$",
    "path": rf"^{_METHOD} (?P<path>[^?]+?)(?:\?.*| HTTP/[0-9.]+)?$",
}
FROM_TAIL = {"referer": f'^ "(?P<referer>{QUOTED})"', "agent": f'^ "{QUOTED}" "(?P<agent>{QUOTED})"'}

# A whole number may be seconds, milli- or microseconds, or bytes. nginx's gzip ratio has two decimals.
SECONDS = r"\d{1,6}\.\d{3,}"
_DURATION = rf'"?(?P<duration>{SECONDS})"?(?: |$)'
_UPSTREAM_TIMES = rf'"?(?:-, )*{SECONDS}(?:(?:,| :) (?:-|{SECONDS}))*"?'
_UNLABELLED = rf'^(?: "{QUOTED}"| \d+| -)*? '
LABELLED_DURATION = rf'^(?: (?:[^ "]|"{QUOTED}")+)*? (?:rt|request_time)={_DURATION}'
FIRST_DURATION = _UNLABELLED + _DURATION
SECOND_DURATION = f"{_UNLABELLED}{_UPSTREAM_TIMES} {_DURATION}"
