import gzip
from datetime import UTC, datetime, timedelta

import pytest

from p2pmr.errors import BadInput
from p2pmr.files import text as text_module
from p2pmr.tables import reading, strays
from p2pmr.tables.registry import format_of
from p2pmr.tables.source import Source

NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    "start",
    [
        "Mar  1 12:00:00",
        "<38>Mar 01 12:00:00",
        "Mar 01 12:00:00.000000",
        "2026-03-01T13:00:00.000000+01:00",
        "2026-03-01T13:00:00+0100",
        "Sun 2026-03-01 12:00:00 UTC",
        "1772366400.000000",
    ],
)
def test_syslog_s_forms(read, start):
    lines = {
        "web1 sshd[12]: Failed: for root": ("web1", "sshd", 12, "Failed: for root"),
        "web1 kernel: [1.5] up": ("web1", "kernel", None, "[1.5] up"),
        "web1 postfix/smtpd[7]:": ("web1", "postfix/smtpd", 7, ""),
        "web1 app[5] sent as: 5424": ("web1", "app", 5, "sent as: 5424"),
        "cron[3]: job: done": (None, "cron", 3, "job: done"),
        "mac Chrome Helper[9] (x[1]): hello": ("mac", "Chrome Helper", 9, "hello"),
        "web1 last message repeated 2 times": ("web1", None, None, "last message repeated 2 times"),
        "web1 app[4]: one\n      two\n      \tthree": ("web1", "app", 4, "one\ntwo\n\tthree"),
    }
    text = "-- Boot 3f --\n" + "".join(f"{start} {line}\n" for line in lines) + "rubbish\n"
    table = read("syslog", text, "time host program pid message", peers=(1, 9))
    assert table.rows == [(NOON, *fields) for fields in lines.values()]
    assert (table.lines["filtered"], table.lines["unusable"]) == (1, {"malformed": 1})
    assert len(read("syslog", text).types) == (7 if "<" in start else 5)


def test_rfc_5424(read):
    text = '<165>1 2026-03-01T12:00:00Z h app 8 ID4 [a b="\\"] c"][d] \ufeffhi [x]\n<0>1 - - - - - -\n'
    assert read("syslog", text).rows == [
        (NOON, "h", "app", 8, "hi [x]", "local4", "notice", "ID4", '[a b="\\"] c"][d]'),
        (None, None, None, None, "", "kern", "emerg", None, None),
    ]


def test_logfmt(read):
    text = r"""level=info msg="a \"b\" c=d\n\u00e9\\" n=1 url=/a?b=c id=007
panic: no pairs here
level=warn msg="left open n=5
bare Level=error  n=2.5 msg= n=3.5 dir="C:\Users"
"""
    table = read("logfmt", text)
    assert table.columns == {
        "Level": ["info", "error"],
        "msg": ['a "b" c=d\né\\', ""],
        "n": [1, 3.5],
        "url": ["/a?b=c", None],
        "id": ["007", None],
        "dir": [None, r"C:\Users"],
    }
    assert table.lines["unusable"] == {"malformed": 2}


def test_logfmt_s_stamps_are_in_the_given_zone_and_may_be_coloured(read):
    text = '\x1b[36mts\x1b[0m="2026-03-01 13:00:00" n=1'
    assert read("logfmt", text, zone="Europe/Paris").rows == [(NOON, 1)]


def test_logfmt_with_too_many_keys_is_refused(read):
    with pytest.raises(BadInput, match="more than 1,000 different keys"):
        read("logfmt", "".join(f"k{number}=1\n" for number in range(1001)))


def test_a_group_named_time_must_hold_one(read):
    with pytest.raises(BadInput, match="holds '5', which is no date"):
        read("regex", "took 5ms", pattern=r"(?P<time>\d+)ms")


def test_a_pattern_s_groups_are_typed_and_other_lines_are_filtered(read):
    text = "2026-03-01 12:00:00 ann took 5ms\n  bob took 7.5ms (slow)\n2026-03-01 12:00:01 idle\n"
    table = read("regex", text, pattern=r"(?P<who>\w+) (took) (?<ms>[\d.]+)ms(?: \((?P<note>\w+)\))?")
    assert table.rows == [(NOON, "ann", 5, None), (NOON, "bob", 7.5, "slow")]
    assert (table.lines["filtered"], table.lines["unusable"]) == (1, {})
    table = read("regex", "2020-01-01 00:00:00 due 1772366400\n", pattern=r"due (?P<time>\d+)")
    assert table.rows == [(NOON,)]
    assert (table := read("regex", "other\n", pattern="(?P<a>x)")).lines["filtered"] == 1
    assert not table.unreadable


@pytest.mark.parametrize(
    ("pattern", "message"),
    [("(?P<a>", "bad pattern"), (r"(\d+)", "named group"), ("(?P<a>.)(?P<A>.)", "same name")],
)
def test_a_bad_pattern_is_refused(pattern, message):
    with pytest.raises(BadInput, match=message):
        format_of(Source(format="regex", pattern=pattern))


def test_words_are_those_of_awk(read):
    assert read("words", " a\tb  c\n \nd\n", "1 2 -1").rows == [("a", "b", "c"), ("d", None, "d")]


@pytest.fixture
def small_blocks(monkeypatch):
    for module in (text_module, reading):
        monkeypatch.setattr(module, "CHUNK_BYTES", 256)


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("pack", [str, lambda text: gzip.compress(text.encode())], ids=["plain", "gzip"])
def test_an_entry_is_whole_wherever_blocks_and_peers_divide_it(read, pack):
    entries = [(None, "  the end of an earlier entry")]
    for second, depth in enumerate([0, 3, 0, 0, 60, 1, 0, 30]):
        trace = "\nTraceback of 2020-01-01 00:00:00\n" * bool(depth) + "\n\tat Main.java" * depth
        entries.append((NOON + timedelta(seconds=second), f"2026-03-01 12:00:0{second} ERROR{trace}"))
    text = pack("".join(f"{text}\n\n" for _, text in entries))
    table = read("entries", text, peers=(1, 2, 7, 23))
    assert (table.rows, table.lines["read"]) == (entries, len(entries))
    lines = [(time, line) for time, text in entries for line in text.split("\n") if line]
    assert read("lines", text, peers=(1, 2, 7)).rows == lines


def test_an_entry_ends_with_its_file(read):
    files = dict.fromkeys("ab", "rest\n2026-03-01 12:00:00 x\n y\n") | {"c": "no stamp\n here\nor here"}
    expected = [(None, "rest"), (NOON, "2026-03-01 12:00:00 x\n y")] * 2
    assert read("entries", files).rows == [*expected, (None, "no stamp\n here"), (None, "or here")]


def test_a_file_of_only_malformed_lines_is_named(read, tmp_path):
    files = {"a": "x=1\n", "b": "rubbish\n" * 50, "c": "rubbish\n" * 50 + "x=2\n", "d": "\n"}
    table = read("logfmt", files, "x filename", peers=(5, 1))
    assert table.rows == [(1, str(tmp_path / "a")), (2, str(tmp_path / "c"))]
    assert table.unreadable == [
        f"no line of {tmp_path / 'b'} is in the format logfmt; one of them is: rubbish"
    ]
    assert table.lines["unusable"] == {"malformed": 100}


def test_different_stray_bytes_stay_different(read):
    lines = [b"caf\xe9", b"caf\xe8", "café".encode(), rb"caf\xe9", strays.escape(b"caf\xe9"), b"\xed\xa0\x80"]
    texts = read("lines", b"\n".join(lines), "text").columns["text"]
    assert len(set(texts)) == len(lines)
    assert [strays.unescape(text).encode(errors="surrogateescape") for text in texts] == lines
