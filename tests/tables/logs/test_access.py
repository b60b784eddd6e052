import random
from datetime import UTC, datetime

import numpy as np
import pytest

from p2pmr.errors import BadInput
from p2pmr.tables.logs.byte_text import ByteText
from p2pmr.tables.registry import format_of
from p2pmr.tables.source import Source

NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)
STAMP = "[01/Mar/2026:12:00:00 +0000]"


def entry(head="10.0.0.1 - -", request="GET /a?b HTTP/1.1", tail=""):
    return f'{head} {STAMP} "{request}" 200 512{tail}\n'


def test_the_usual_forms_need_no_help(read):
    table = read(
        "access",
        rf"""::1 - jo do {STAMP} "GET /a b?q=\"x\" HTTP/1.1" 500 - "-" "Bot \"9\" 1.0"
example.org:80 10.0.0.1 - - [01/Mar/2026:13:00:00 +0100] "POST /c HTTP/2.0" 200 7

10.0.0.2 - - {STAMP} "\x16\x03" 400 12345678901 "http://r/" "-" 0.250
10.0.0.1 - - {STAMP} "GET /cut
""",
    )
    assert table.columns == {
        "client": ["::1", "10.0.0.1", "10.0.0.2"],
        "user": ["jo do", "-", "-"],
        "time": [NOON] * 3,
        "request": [r"GET /a b?q=\"x\" HTTP/1.1", "POST /c HTTP/2.0", r"\x16\x03"],
        "method": ["GET", "POST", None],
        "url": [r"/a b?q=\"x\"", "/c", None],
        "path": ["/a b", "/c", None],
        "status": [500, 200, 400],
        "bytes": [0, 7, 12345678901],
        "referer": ["-", None, "http://r/"],
        "agent": [r"Bot \"9\" 1.0", None, "-"],
        "duration": [None, None, 0.25],
    }
    assert table.lines == {
        "read": 4,
        "used": 3,
        "filtered": 0,
        "unusable": {"malformed": 1},
        "examples": {"malformed": f'10.0.0.1 - - {STAMP} "GET /cut'},
    }


def test_the_client_is_the_address_that_connected(read):
    heads = {
        "shop.example.com 1.2.3.4 - -": ("1.2.3.4", "-"),
        "shop:443 ::1 - Ann Lee": ("::1", "Ann Lee"),
        "10.0.0.5:80 pc.example.org - -": ("pc.example.org", "-"),
        "pc.example.org - Ann Lee": ("pc.example.org", "Ann Lee"),
        "1.2.3.4 ident ann": ("1.2.3.4", "ann"),
        "2001:db8:: - ann": ("2001:db8::", "ann"),
        "unix: - -": ("unix:", "-"),
        "10.0.0.1 198.51.100.7 - -": ("10.0.0.1", "-"),
        "10.0.0.1 198.51.100.7, 192.0.2.9 - ann": ("10.0.0.1", "ann"),
        "10.0.0.1 - - -": ("10.0.0.1", "-"),
        "9.9.9.9, 10.0.0.1 - -": (None, None),
        "2026-03-01T12:00:00.3+00:00 lb1 haproxy[220]: 1.2.3.4 - -": ("1.2.3.4", "-"),
        "Mar  1 12:00:00 web1 nginx: shop 1.2.3.4 - ann": ("1.2.3.4", "ann"),
        '<190>1 2026-03-01T12:00:00Z web1 nginx 7 - [a b="c"] 1.2.3.4 - -': ("1.2.3.4", "-"),
        "web-1  | 1.2.3.4 - -": ("1.2.3.4", "-"),
    }
    table = read("access", "".join(map(entry, heads)), "client user time status")
    assert table.rows == [(*expected, NOON, 200) for expected in heads.values()]


def test_a_duration_is_in_seconds(read):
    tails = {
        ' "-" "curl" 0.250': 0.25,
        " 0.2500": 0.25,
        ' "-" "curl" 0.250 0.200': 0.25,
        ' "-" "curl" "-" 0.250 0.100, 0.100 .': 0.25,
        ' "-" "curl" 0.250 -': 0.25,
        ' "-" "curl" "10.0.0.9" "0.250"': 0.25,
        ' "-" "curl" 81 0.250 [web-80] [] 10.1.0.7:80 5 0.200 200 0f3a': 0.25,
        ' "-" " rt=9.000 " host="a b" rt=0.250 up="x" 0.200': 0.25,
        ' "-" "curl" 0.200 rt=0.250': 0.25,
    }
    for last in ["250000", "2.75", "1772366400.123", "rt=1.500ms", "rt=15", 'gzip="on" 0.300']:
        tails[f' "-" "curl" {last}'] = None
    tails |= dict.fromkeys([' "-" " rt=9.000 "', r' "-" "cut short\" 9.000', "", ' "-" "7"'])
    table = read("access", "".join(entry(tail=tail) for tail in tails), "duration")
    assert table.columns["duration"] == list(tails.values())


def test_the_upstream_s_time_may_stand_first(read):
    def durations(*tails):
        text = "".join(entry(tail=f' "-" "curl" {tail}') for tail in tails)
        return read("access", text, "duration").columns["duration"]

    assert durations("0.2000", '"-" 0.200 0.250', "- 0.001", "0.100, 0.100 0.300") == [0.2, 0.25, 0.001, 0.3]
    assert durations('"-" 0.250 0.200', '"-" 0.001 -', '"1.2.3.4" 0.250 0.200') == [0.25, 0.001, 0.25]


def test_colours_and_a_crash_s_zeros_are_no_part_of_a_field(read):
    text = entry(request="\x1b[33mGET /a HTTP/1.1\x1b[0m") + "\0" * 99 + entry()
    assert read("access", text, "client path").rows == [("10.0.0.1", "/a")] * 2


@pytest.mark.parametrize("details", ["", 'via_upstream - "-" '])
def test_envoy_s_flags_are_not_the_size(read, details):
    line = f'[2026-03-01T12:00:00.000Z] "GET /a HTTP/2" 200 - {details}7 512 250 249 "-" "curl" "id" "a" "b"'
    columns = "time path status bytes duration agent response_flags"
    assert read("access", line, columns).rows == [(NOON, "/a", 200, 512, 0.25, "curl", "-")]


EXTENDED = """$remote_addr - $remote_user [$time_local] "$request" $status $body_bytes_sent "$http_referer" \
"$host $http_user_agent" $upstream_addr $upstream_status $upstream_response_time"""


@pytest.mark.parametrize(
    ("log_format", "tails"),
    [
        (None, ["", ' "-" "c d" 0.250', ' "r" "c" "x" 12.250 0.100']),
        (EXTENDED, [' "-" "h c d" a:80 200 0.250', ' "r" "h c" - - -', ' "" "h c" a, b 502, 200 0.1, 0.2']),
    ],
    ids=["usual", "given"],
)
def test_plain_entries_give_the_fields_that_the_patterns_do(monkeypatch, log_format, tails):
    chance, lines = random.Random(1), []
    for _ in range(20_000):
        line = entry(tail=chance.choice(tails))[:-1]
        for _ in range(chance.randrange(3)):
            start = chance.randrange(len(line))
            new = "".join(chance.choices(' -?aG"\\,:.\t0é', k=chance.randrange(3)))
            line = line[:start] + new + line[start + chance.choice([0, 1, 1, 2, 99]) :] or "x"
        lines.append(line + "\n")
    format = format_of(Source(format="access", log_format=log_format))

    names = [name for name in format.schema.names if not (log_format and name == "duration")]

    def parsed():
        rows = format.settle(None, b"").parse("".join(lines).encode(), None)
        fields = zip(*(rows.column(name).to_pylist() for name in names), strict=True)
        return dict(zip(rows.starts.tolist(), fields, strict=True)), rows.bad.tolist()

    quick = parsed()
    monkeypatch.setattr(ByteText, "has", lambda self, places, text: np.zeros(len(places), bool))
    exact = parsed()
    assert [lines[number] for number in set(quick[1]) ^ set(exact[1])] == []
    assert 5_000 < len(exact[0]) < 19_000
    for number, fields in exact[0].items():
        assert quick[0][number] == fields, lines[number]


def test_haproxy_s_http_log(read):
    start = "Mar  1 12:00:01 lb haproxy[14]: "
    table = read(
        "access",
        f"""{start}Proxy web started.
{start}10.0.1.2:33317 [01/Mar/2026:12:00:00.000] in~ app/s1 10/0/30/69/109 200 2750 - - ---- 1/1/1/1/0 0/0 \
{{a.eu|x y}} {{}} "GET /i?x HTTP/1.1" 0/0/0/0/0 a.eu/TLSv1.3/AES
::1:4 [01/Mar/2026:12:00:00.000] in in/<NOSRV> -1/-1/-1/-1/+2 -1 +0 - - CR-- 1/1/0/0/0 0/0 "<BADREQ>"
""",
        "client time path status bytes duration backend server termination_state",
    )
    assert table.rows == [
        ("10.0.1.2", NOON, "/i", 200, 2750, 0.109, "app", "s1", "----"),
        ("::1", NOON, None, None, 0, 0.002, "in", "<NOSRV>", "CR--"),
    ]
    assert table.lines["unusable"] == {"malformed": 1}


NGINX = '$remote_addr [$time_local] "$request" $status $body_bytes_sent $request_time'


@pytest.mark.parametrize(
    "log_format",
    [
        NGINX,
        f"'{NGINX}'",
        f"log_format timed escape=default '{NGINX}';",
        """log_format  main  '$remote_addr [$time_local] "$request" '  # it's the start
                             '$status ${body_bytes_sent} $request_time';""",
        """'$remote_addr [$time_local] "$request" '\n '$status $body_bytes_sent $request_time';""",
        'log_format x "$remote_addr [$time_local] \\"$request\\" $status $bytes_sent $request_time";',
    ],
)
def test_nginx_s_format_as_people_paste_it(read, log_format):
    line = f'::1 {STAMP} "GET /a?b HTTP/1.1" 404 5 1.500\n'
    columns = "client time method url path status bytes duration agent request_time"
    table = read(
        "access", f"{line}rubbish\nMar  1 12:00:00 web nginx: {line}", columns, log_format=log_format
    )
    assert table.rows == [("::1", NOON, "GET", "/a?b", "/a", 404, 5, 1.5, None, 1.5)] * 2
    assert table.lines["unusable"] == {"malformed": 1}


APACHE = r"%v:%p %h %u %t \"%r\" %>s %b \"%{User-agent}i\" %{X-Id}o %D"


@pytest.mark.parametrize(
    "log_format",
    [
        APACHE,
        APACHE.replace("\\", ""),
        f'"{APACHE}"',
        f'"{APACHE}" timed',
        f'LogFormat "{APACHE}" timed'.replace("%b ", "%b \\\n"),
        f'CustomLog "logs/access log" "{APACHE}"',
    ],
)
def test_apache_s_format_as_people_paste_it(read, log_format):
    line = rf'shop:80 1.2.3.4 Ann Lee {STAMP} "GET /a HTTP/1.1" 304 - "Bot \"9\"" x7 250'
    columns = "server_name server_port client user time status bytes agent sent_http_x_id duration"
    expected = ("shop", 80, "1.2.3.4", "Ann Lee", NOON, 304, 0, r"Bot \"9\"", "x7", 0.00025)
    assert read("access", line, columns, log_format=log_format).rows == [expected]


@pytest.mark.parametrize(
    ("log_format", "line", "expected"),
    [
        (
            "$http_x_forwarded_for $remote_addr $upstream_addr $upstream_status $upstream_response_time",
            "1.1.1.1, 2.2.2.2 3.3.3.3 a:80, b:80 : c:80 502, - : 200 0.100, - : 0.200",
            {"http_x_forwarded_for": "1.1.1.1, 2.2.2.2", "client": "3.3.3.3", "upstream_status": 200}
            | {"upstream_addr": "a:80, b:80 : c:80", "upstream_response_time": 0.3},
        ),
        ("$status $upstream_response_time", "200 -", {"upstream_response_time": None}),
        (
            r"$msec\t$request_method\t$scheme://$host$uri$is_args$args\t$http_user_agent",
            "1772366400.000\tGET\thttps://a.org/b?c=d\tBot 9",
            {"time": NOON, "host": "a.org", "url": "/b?c=d", "path": "/b", "agent": "Bot 9"},
        ),
        (
            """log_format j escape=json '{"t":"$time_iso8601","u":"$request_uri","s":$status}';""",
            r'{"t":"2026-03-01T13:00:00+01:00","u":"/a?\"","s":200}',
            {"time": NOON, "path": "/a", "status": 200},
        ),
        (
            "[%{%d/%b/%Y %T}t.%{msec_frac}t %{%z}t] %m %U%q %{ms}T 100%%",
            "[01/Mar/2026 13:00:00.000 +0100] GET /a?b 20 100%",
            {"time": NOON, "url": "/a?b", "path": "/a", "duration": 0.02},
        ),
        ("$remote_addr:$remote_port", "::1:80", {"client": "::1", "remote_port": 80}),
        ("combined", entry(tail=' "r" "c"'), {"referer": "r", "bytes": 512}),
    ],
)
def test_fields_of_a_format(read, log_format, line, expected):
    assert read("access", line, " ".join(expected), log_format=log_format).rows == [tuple(expected.values())]


@pytest.mark.parametrize(
    ("log_format", "message"),
    [("main", "has no field"), ("%h %Z", "%Z"), ("$a " * 2000, "at most")],
    ids=range(3),
)
def test_a_bad_format_is_refused(log_format, message):
    with pytest.raises(BadInput, match=message):
        format_of(Source(format="access", log_format=log_format))


def test_a_field_may_be_named_by_its_word(read):
    assert read("access", "x\n\n" + entry(tail=" 17"), "9 -1 99").rows == [("200", "17", None)]
