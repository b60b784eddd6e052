"""The times of lines and of cells."""

import gzip
import os
import random
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pyarrow as pa
import pytest
from pool_readers import pool_reader

from p2pmr import BadInput
from p2pmr.files import Access, text
from p2pmr.tables.account import Account
from p2pmr.tables.scan import scan
from p2pmr.tables.source import Source
from p2pmr.tables.times import Window, bound, cells, window_of

NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)
SCHEMA = pa.schema({"time": pa.timestamp("us", "UTC")})


def utc(stamp):
    return datetime.fromisoformat(stamp).replace(tzinfo=UTC)


def write(path, lines, written):
    data = "".join(line + "\n" for line in lines).encode()
    path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)
    os.utime(path, (written.timestamp(),) * 2)
    return str(path)


def scanned(paths, peers=1, **options):
    source = Source(**{"format": "lines", "zone": "UTC", **options}, paths=tuple(paths))
    readers = [pool_reader(Access(anywhere=True), index, peers) for index in range(peers)]
    batches = [batch for reader in readers for batch in scan(reader, source, SCHEMA, Account())]
    assert not any(reader.unreadable for reader in readers)
    return [time for batch in batches for time in batch["time"].to_pylist()]


@pytest.fixture
def times(tmp_path):
    """The times of some lines, which must be the same for a divided file and a compressed one."""

    def times(lines, written=NOON + timedelta(hours=1), **options):
        plain, packed = (write(tmp_path / name, lines, written) for name in ("log", "log.gz"))
        whole = scanned([plain], **options)
        assert scanned([plain], 4, **options) == scanned([packed], **options) == whole
        return whole

    return times


FORMS = [
    "%FT%T.%fZ x",
    "%F %T,%f INFO x",
    "I%m%d %T.%f    1 a.go:1] x",
    "E%Y%m%d %T.%f 1 a.cc:1] x",
    "%y/%m/%d %T INFO executor.Executor: x",
    "%y%m%d %H%M%S 148 INFO x",
    "%m-%d %T.%f  1702  2395 D x",
    "%Y%m%d-%-H:%-M:%-S:0|x",
    "[%m.%d %T] x",
    "[%a %b %d %T.%f %Y] [notice] x",
    "%b %e %T host x",
    "<34>1 %FT%T.%f+00:00 host x",
    "\x1b[32m%F %T\x1b[0m x",
    "[%F][%T] x",
    "%F\t%T\tx",
    "date=%F time=%T x",
    "web_1  | %F %T x",
    "INFO  [main] %F %T x",
    "E, [%FT%T.%f #12] x",
    "INFO:root:%F %T x",
    'level=info due=2020-01-01T00:00:00Z ts="%FT%TZ" x',
    '{"a":1,"time":"%FT%T.%fZ"}',
    '::1 - - [%d/%b/%Y:%T +0000] "GET /"',
    "api.log.2020-01-01_00:00:00 %F %T x",
    "1:M %d %b %Y %T.%f * x",
    "%b %d, %Y %I:%M:%S %p x",
    "type=LOGIN msg=audit(EPOCH.000:45): x",
    "- EPOCH 2026.03.01 x",
    "1234567890 %F %T x",
    "%b %e %T 4321 x",
    "%F %T -5 x",
    "%F %T_x",
]


def written_as(form, moment):
    return moment.strftime(form).replace("EPOCH", str(int(moment.timestamp())))


@pytest.mark.parametrize("form", FORMS)
def test_a_date_in_a_message_is_never_the_time_of_its_line(times, form):
    lines, expected = [], []
    for number in range(6):
        moment = NOON + timedelta(seconds=7 * number + 1, microseconds=123456 * number * ("%f" in form))
        under = ["Caused by: it expired on 2031-06-01 00:00:00", "\tat Jan  5 01:02:03"] * (number == 3)
        lines += [written_as(form, moment) + " expires 2031-06-01 00:00:00 +0000" * (number % 2), *under]
        expected += [moment] * (1 + len(under))
    assert times(lines) == expected


def test_small_files_that_are_read_together_keep_their_own_forms(tmp_path):
    forms = [form for form in [*FORMS, "%F %T x", "%F %T +0100 x", "%F %T x"] for _ in range(2)]
    moments = [NOON + timedelta(seconds=second) for second in (1, 2, 3)]
    for first in ("%F %T x", "%b %e %T host x", '::1 - - [%d/%b/%Y:%T +0000] "GET /"'):
        paths = [
            write(tmp_path / f"{number:03}", [written_as(form, each) for each in moments], moments[-1])
            for number, form in enumerate([first, *forms])
        ]
        late = [timedelta(hours="+0100" in form) for form in [first, *forms]]
        assert scanned(paths) == [moment - each for each in late for moment in moments]


def test_a_long_trace_keeps_its_time_across_blocks(times, monkeypatch):
    monkeypatch.setattr(text, "CHUNK_BYTES", 1000)
    lines = ["no time yet", "2026-03-01 12:00:00 failed", *["\tat frame"] * 3000, "2026-02-30 12:00:00", "x"]
    assert times(lines) == [None, *[NOON] * 3001, None, None]


def test_a_file_with_a_few_dates_in_its_text_has_no_times(times):
    assert set(times(["plain text"] * 20 + ["see you on 2026-03-01 12:00:00"])) == {None}


def test_a_date_that_starts_a_line_under_a_prefixed_stamp_is_text(times):
    lines = ["INFO 2026-03-01 12:00:00 rows:", "2020-01-01 00:00:00 a", "INFO 2026-03-01 12:00:00 x"]
    assert times(lines) == [NOON] * 3


def test_two_programs_may_write_to_one_file(times):
    moments = [NOON + timedelta(seconds=second) for second in range(30)]
    forms = ['::1 - - [%d/%b/%Y:%T +0000] "GET /"'] * 4 + ["%Y/%m/%d %T [error] x"]
    assert times([each.strftime(forms[each.second % 5]) for each in moments]) == moments
    forms = ["%b %e %T host cron[1]: x", "%FT%T.%f+00:00 host cron[1]: x"]
    assert times([each.strftime(forms[each.second > 20]) for each in moments]) == moments


@pytest.mark.parametrize("form", ["%F %T x", "%b %e %T x", "%F %T %Z x", '{"time": "%F %T"}'])
@pytest.mark.parametrize(("first", "last"), [(-90, 90), (-30, 30), (0, 60), (20, 90), (-50, 0)])
def test_the_order_of_lines_settles_the_repeated_hour(times, form, first, last):
    turn, zone = utc("2026-11-01 06:00"), ZoneInfo("America/New_York")
    moments = [turn + timedelta(minutes=minute) for minute in range(first, last)]
    lines = [each.astimezone(zone).strftime(form) for each in moments]
    options = {"format": "regex", "pattern": '"(?P<time>2[^"]+)"'} if "{" in form else {}
    assert times(lines, moments[-1], zone=zone.key, **options) == moments


def test_a_line_that_is_seconds_late_turns_no_hour(times):
    clocks = ["01:30:05", "01:30:01", "01:59:59", "01:00:00", "01:59:58", "01:00:02"]
    found = times([f"2026-11-01 {clock}" for clock in clocks], zone="America/New_York")
    assert [each.hour for each in found] == [5, 5, 5, 6, 5, 6]


@pytest.mark.parametrize(
    ("days", "written"),
    [
        ("2025-12-31 2026-01-01 2025-12-31 2026-01-01", "2026-01-02"),
        ("2025-12-30 2025-12-31 2026-01-01", "2026-12-30"),
        ("2025-03-01 2025-03-05 2025-03-10", "2026-03-05"),
        ("2023-11-05 2024-02-29 2024-11-01 2025-06-01 2025-11-20 2026-01-02", "2026-01-03"),
        ("2026-03-08 2026-03-09 2026-03-01 2026-03-02", "2026-03-10"),
    ],
)
def test_the_order_of_lines_settles_the_year(times, days, written):
    moments = [utc(day) for day in days.split()]
    assert times([each.strftime("%b %e %T x") for each in moments], utc(written)) == moments


@pytest.mark.parametrize("name", ["PST", "PDT", "CST"])
def test_an_abbreviation_of_several_zones_is_not_guessed_at(times, name):
    with pytest.raises(BadInput, match=f"which zone {name} means: name it, as in --zone"):
        times([f"2026-03-01 12:00:00 {name} x"])


def test_small_files_that_are_read_together_refuse_it_too(tmp_path):
    paths = [write(tmp_path / name, [f"2026-03-01 12:00:00 {name} x"], NOON) for name in ("CET", "ICT")]
    with pytest.raises(BadInput, match="ICT: it is not sure which zone ICT means"):
        scanned(paths)


@pytest.mark.parametrize("form", ["%F %T {} x", "%F %T{} x", "%a %b %e %T {} %Y x", "[%d-%b-%Y %T {}] x"])
@pytest.mark.parametrize(
    ("name", "zone", "hour"),
    [("EAT", "Africa/Nairobi", 9), ("ICT", "Asia/Bangkok", 5), ("COT", "-05:00", 17)],
)
def test_a_rare_abbreviation_needs_its_zone(times, form, name, zone, hour):
    lines = [NOON.strftime(form.format(name))]
    for other in ("UTC", "Europe/Paris"):
        with pytest.raises(BadInput, match=f"which zone {name} means: name it, as in --zone"):
            times(lines, zone=other)
    assert times(lines, zone=zone) == [NOON.replace(hour=hour)]


def test_a_word_is_a_zone_only_where_no_other_word_can_stand(times):
    assert times(["Sun Mar  1 12:00:00 GET 2026 x"], zone="Asia/Tbilisi") == [NOON.replace(hour=8)]
    for word in ("GET", "POST", "AUDIT", "CRIT"):
        assert times([f"2026-03-01 12:00:00 {word} 2026"]) == times([f"Mar  1 12:00:00 {word} x"]) == [NOON]


@pytest.mark.parametrize("peers", [1, 4])
def test_a_year_that_the_samples_of_a_large_file_miss_is_refused(tmp_path, peers):
    def busy(day, count):
        return [utc(day) + timedelta(seconds=number) for number in range(count)]

    moments = [*busy("2025-02-27", 9000), utc("2025-09-01"), utc("2026-01-01"), *busy("2026-03-01", 6000)]
    path = write(tmp_path / "log", [each.strftime("%b %e %T host cron: a line") for each in moments], NOON)
    with pytest.raises(BadInput, match=r"about a year passes .* split the file"):
        scanned([path], peers)
    stray = [*busy("2026-02-27", 9000), utc("2025-09-01"), *busy("2026-02-27 02:30", 6000)]
    path = write(tmp_path / "log", [each.strftime("%b %e %T host cron: a line") for each in stray], NOON)
    assert scanned([path], peers) == stray


def test_a_year_that_passes_between_two_samples_is_counted(times):
    def busy(day):
        return [utc(day) + timedelta(seconds=number) for number in range(9000)]

    moments = [*busy("2025-02-01"), utc("2025-09-01"), utc("2026-01-01"), *busy("2026-03-01")[:6000]]
    assert times([each.strftime("%b %e %T host cron: a line") for each in moments], moments[-1]) == moments


def test_years_are_counted_through_a_large_file(times):
    moments = [NOON - timedelta(hours=2 * number) for number in reversed(range(12_000))]
    assert times([each.strftime("%b %e %T host cron: a line") for each in moments]) == moments


def test_a_host_with_a_wrong_clock_moves_no_other_line_to_another_year(times):
    moments = [NOON + timedelta(seconds=n) - timedelta(days=50 * (n % 9 == 4)) for n in range(30)]
    assert times([each.strftime("%b %e %T x") for each in moments], utc("2026-04-01")) == moments


@pytest.mark.parametrize(
    ("name", "zone", "hour"),
    [
        ("PST", "Asia/Manila", 4),
        ("PST", "America/Los_Angeles", 20),
        ("EST", "UTC", 17),
        ("CST", "Asia/Shanghai", 4),
        ("CST", "America/Chicago", 18),
    ],
)
def test_an_abbreviation_means_what_it_does_in_the_zone(times, name, zone, hour):
    assert times([f"2026-03-01 12:00:00 {name} x"], zone=zone) == [NOON.replace(hour=hour)]


@pytest.mark.parametrize("tail", [" UTC:10.0.0.1(5432):x", "UTC x", " +0000: x", " GMT+0 x"])
def test_a_zone_is_read_whatever_follows_it(times, tail):
    assert times([f"2026-03-01 12:00:00{tail}"], zone="Asia/Tokyo") == [NOON]


def test_day_and_month_are_told_apart_by_the_whole_file(times):
    lines = ["01/03/2026 12:00:00 x"] * 5000
    assert times([*lines, "13/03/2026 12:00:00 x"])[0] == NOON
    assert times([*lines, "03/13/2026 12:00:00 x"])[0] == NOON.replace(month=1, day=3)
    assert times(lines, date_order="dmy")[0] == NOON
    with pytest.raises(BadInput, match=r"'01/03/2026 12:00:00.*--date-order dmy or mdy"):
        times(lines)


@pytest.mark.parametrize("cell", ["2026-03-01", "2026/03/01", "1 Mar 2026", "01-MAR-2026", "March 1, 2026"])
def test_dates_in_cells(cell):
    column = pa.array([cell, None])
    assert cells.type_of(column) == pa.date32()
    assert cells.read_dates(column).to_pylist() == [date(2026, 3, 1), None]


@pytest.mark.parametrize(
    "cell", ["1.2.26", "1772366400", "Mar 1 12:00", "2026-02-30", "2026-03-01 x", "10.0.1"]
)
def test_cells_that_only_look_like_dates(cell):
    assert cells.type_of(pa.array([cell])) is None


def test_a_column_with_two_readings_or_none_names_a_cell():
    assert cells.date_order([pa.array(["01/03/2026"]), pa.array(["25/03/2026"])], "due") == "dmy"
    for column in ["01/03/2026"], ["13/03/2026", "03/13/2026"]:
        with pytest.raises(BadInput, match=f"due: the date '{column[0]}'.*--date-order"):
            cells.date_order([pa.array(column)], "due")


def test_cells_agree_with_python_in_any_year_and_zone():
    zone, generator = ZoneInfo("Australia/Lord_Howe"), random.Random(1)
    walls = [datetime(1900, 1, 1) + timedelta(days=generator.uniform(0, 70_000)) for _ in range(2000)]
    walls += [datetime(2026, month, 3) + timedelta(minutes=7 * n) for month in (4, 10) for n in range(600)]
    found = cells.read_times(pa.array([str(wall) for wall in walls]), zone).to_pylist()
    assert found == [wall.replace(tzinfo=zone).astimezone(UTC) for wall in walls]


def test_bounds():
    noon = int(NOON.timestamp())
    for text_given in ["2026-03-01T13:00+01:00", "1 Mar 2026 12:00", f"@{noon}", "Mar 1 12:00", "1h30m"]:
        assert bound(text_given, UTC, noon + 5400.5) == noon * 10**6
    assert window_of("2026-03-01T12:00:00.25Z", None, None, 0) == Window(noon * 10**6 + 250_000, None)
    for text_given in ["01/03/2026", "2026-02-30", "", "2026-03-01 12:00 IST"]:
        with pytest.raises(BadInput, match="is not a time"):
            bound(text_given, UTC, noon)
