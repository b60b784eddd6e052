"""A scan that skips blocks gives what a scan with no cache does."""

import gzip
import os
import random
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pytest
from pool_readers import pool_reader

from p2pmr.files import Access, text
from p2pmr.tables import reading
from p2pmr.tables.account import Account
from p2pmr.tables.scan import scan
from p2pmr.tables.source import Source
from p2pmr.tables.times import Window, cache, skipping

START = datetime(2026, 3, 1, tzinfo=UTC)
SCHEMA = pa.schema({"time": pa.timestamp("us", "UTC")})
FORMS = {
    "lines": "%F %T x\n\tat frame\n",
    "entries": "%F %T x\n\tat frame\n",
    "syslog": "%b %e %T host cron[1]: x\n",
    "access": '::1 - - [%d/%b/%Y:%T +0000] "GET / HTTP/1.1" 200 1\n',
    "json": '{"time": "%FT%TZ"}\n',
    "logfmt": "time=%FT%TZ a=1\n",
    "csv": '%FT%TZ,"two\nlines"\n',
}


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch, home):
    monkeypatch.setattr(skipping, "BLOCK_BYTES", 1024)
    monkeypatch.setattr(skipping, "SMALLEST_FILE", 0)
    monkeypatch.setattr(text, "CHUNK_BYTES", 1024)
    monkeypatch.setattr(reading, "CHUNK_BYTES", 1024)  # so that most changes lie past the head


def at(minute):
    return START + timedelta(minutes=minute)


def text_of(minutes, format="lines"):
    return "".join(at(minute).strftime(FORMS[format]) for minute in minutes).encode()


def write(path, data, mode="wb", written=START + timedelta(days=1)):
    with open(path, mode) as file:
        file.write(data)
    os.utime(path, (written.timestamp(),) * 2)
    return path


def ask(path, since=280, until=290, peers=1, **options):
    """Return the minutes inside the window, the account of lines, and the share of rows that was parsed."""
    source, window = (
        Source(paths=(str(path),), **{"format": "lines", "zone": "UTC", **options}),
        (at(since), at(until)),
    )

    def part(index):
        reader, account = pool_reader(Access(anywhere=True), index, peers), Account()
        batches = scan(
            reader, source, SCHEMA, account, window=Window(*(int(end.timestamp()) * 10**6 for end in window))
        )
        return [time for batch in batches for time in batch["time"].to_pylist()], account

    with ThreadPoolExecutor(peers) as pool:
        parts = list(pool.map(part, range(peers)))
    total = Account()
    for _, account in parts:
        total.update(account)
    lines, times = total.report(), [time for times, _ in parts for time in times]
    minutes = [
        (time - START) // timedelta(minutes=1) for time in times if time and window[0] <= time < window[1]
    ]
    return (
        minutes,
        (lines["read"], lines["unusable"], lines["examples"]),
        lines["used"] / max(1, lines["read"]),
    )


@pytest.mark.parametrize("format", FORMS)
@pytest.mark.parametrize("peers", [1, 2])
def test_a_second_scan_skips_and_has_the_same_account(tmp_path, format, peers):
    minutes = [*range(50), 285, *range(50, 500)]
    data = text_of(minutes[:99], format) + b"a,b,c\n" + text_of(minutes[99:], format)
    path = write(tmp_path / "log", b"time,text\n" * (format == "csv") + data)
    first = ask(path, format=format)
    assert first[0][:: 1 + (format == "lines")] == [285, *range(280, 290)]
    second = ask(path, peers=peers, format=format)
    assert second[:2] == first[:2]
    assert second[2] < 0.5 < first[2]


def test_a_log_that_grows_and_is_renamed_is_still_skipped(tmp_path):
    ask(path := write(tmp_path / "log", text_of(range(500), "syslog")), format="syslog")
    write(path, text_of([500, 285], "syslog"), "ab", START + timedelta(days=2))
    minutes, lines, parsed = ask(path.rename(tmp_path / "log.1"), format="syslog")
    assert (minutes, lines[0]) == ([*range(280, 290), 285], 502)
    assert parsed < 0.2


def test_a_compressed_file_is_skipped_whole_also_under_another_name(tmp_path):
    path = write(tmp_path / "log.2.gz", gzip.compress(text_of(range(200))))
    assert ask(path) == ([], (400, {}, {}), 1)
    assert ask(path) == ask(path.rename(tmp_path / "log.3.gz")) == ([], (400, {}, {}), 0)


@pytest.mark.parametrize("format", ["lines", "entries", "access"])
def test_any_change_to_a_file_is_seen(tmp_path, format):
    generator, minutes, path = random.Random(1), list(range(300)), tmp_path / "log"
    for _ in range(12):
        change = generator.choice(["edit", "edit", "append", "edit append", "truncate", "insert"])
        place = generator.randrange(len(minutes))
        if "edit" in change:
            minutes[place] = generator.randrange(280, 290)
        minutes += [generator.randrange(400) for _ in range(20 * ("append" in change))]
        minutes[place:] = {"truncate": [0] * 50, "insert": [283, *minutes[place:]]}.get(
            change, minutes[place:]
        )
        write(path, text_of(minutes, format))  # the inode and the time of modification stay
        found = ask(path, peers=generator.choice([1, 2]), format=format)[0]
        assert found[:: 1 + (format == "lines")] == [minute for minute in minutes if 280 <= minute < 290]


def test_an_edit_above_a_block_changes_the_times_that_it_inherits(tmp_path):
    for minute, count in (0, 0), (285, 1002):
        assert len(ask(write(tmp_path / "log", text_of([minute]) + b"\tat frame\n" * 1000))[0]) == count


def test_other_options_and_another_year_have_other_times(tmp_path):
    path = write(tmp_path / "log", text_of(range(500), "syslog"), written=START + timedelta(days=400))
    assert ask(path)[0] == []
    assert len(ask(write(path, b"", "ab"))[0]) == 10
    assert len(ask(path, -200, -190)[0]) == 0
    assert len(ask(path, -200, -190, zone="+05:00")[0]) == 10


def test_a_damaged_cache_or_a_home_that_cannot_be_written_only_costs_time(tmp_path, home, monkeypatch):
    expected = ask(path := write(tmp_path / "log", text_of(range(300))))
    [stored] = (home / "cache" / "times").iterdir()
    data = stored.read_bytes()
    for damaged in b"", data[:-9], data[:50] + bytes([data[50] ^ 1]) + data[51:]:
        stored.write_bytes(damaged)
        assert ask(path) == expected
    monkeypatch.setenv("P2PMR_HOME", str(path / "home"))
    assert ask(path) == ask(path) == expected


def test_the_cache_is_bounded(tmp_path, home, monkeypatch):
    monkeypatch.setattr(cache, "MAX_FILES", 5)
    for number in range(12):
        ask(write(tmp_path / str(number), text_of([0])))
    assert 0 < len(list((home / "cache" / "times").iterdir())) <= 5
