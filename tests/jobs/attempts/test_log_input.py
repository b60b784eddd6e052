"""A log's typed rows as a job gets them."""

from datetime import UTC, datetime

import pytest
from job_helpers import echo, job_with, output_of, write

import p2pmr


def rows_of(text, **options):
    job = job_with(mapper=echo)
    return [row for _, row in output_of(job, inputs=write("app.log", text), **options)]


def test_an_access_log_in_a_format_of_its_own():
    text = b'1.2.3.4 [01/Mar/2026:12:00:00 +0100] "GET /caf\xe9 HTTP/1.1" 404 0.250\n'
    (row,) = rows_of(text, log_format='$remote_addr [$time_local] "$request" $status $request_time')
    assert row["time"] == datetime(2026, 3, 1, 11, tzinfo=UTC)
    assert (row["status"], row["duration"], row["path"], row["user"]) == (404, 0.25, "/caf\udce9", None)


@pytest.mark.parametrize("split_size", [50, 1 << 20])
def test_entries_stay_whole_in_any_split(split_size):
    entries = [f"2026-03-01 12:00:{n:02} error {n}" + "\n  at a line" * n for n in range(9)]
    rows = rows_of("\n".join(entries), input_format="entries", zone="+02:00", split_size=split_size)
    assert [(row["time"].hour, row["time"].second, row["text"]) for row in rows] == [
        (10, n, entry) for n, entry in enumerate(entries)
    ]


@pytest.mark.parametrize("split_size", [45, 100, 170, 1 << 20])
def test_a_bad_line_is_named_by_its_number_in_the_file(split_size):
    message = "2026-03-01T12:00:00Z web sshd[7]: hello\n  and\n  more\n  lines\n"
    text = message * 3 + "rubbish\n" + message
    with pytest.raises(p2pmr.BadInput, match=r"app.log, line 13: not in the format syslog \('rubbish'\)"):
        rows_of(text, input_format="syslog", split_size=split_size)
    rows = rows_of(text, input_format="syslog", split_size=split_size, skip_bad_records=True)
    assert [row["pid"] for row in rows] == [7] * 4


def test_a_pattern_gives_one_type_to_each_column_in_all_tasks_and_counts_other_lines():
    def batch_mapper(batch):
        yield [str(batch.schema.field("n").type)] * len(batch), batch["n"]

    job = job_with(
        batch_mapper=batch_mapper, aggregate="sum", input_format="regex", log_pattern=r"took (?P<n>\S+)"
    )
    result = p2pmr.run_inline(job, inputs=write("a.log", "took 1\nidle\n" * 9 + "took 0.5\n"), split_size=20)
    assert result.output == [("double", 9.5)] and result.counters == {"p2pmr": {"filtered lines": 9}}


@pytest.mark.parametrize("options", [{"input_format": "access"}, {"input_format": "logfmt"}])
def test_a_job_gets_only_the_columns_that_it_names(options):
    line = '1.2.3.4 - - [01/Mar/2026:12:00:00 +0000] "GET / HTTP/1.1" 200 5 "-" "-" status=200 n=1\n'
    given = {"inputs": write("a.log", line), **options}
    assert output_of(job_with(mapper=echo, log_columns=["status"]), **given) == [(None, {"status": 200})]
    with pytest.raises(p2pmr.BadInput, match=r"no column 'stat'; it has .*status"):
        output_of(job_with(mapper=echo, log_columns=["stat"]), **given)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"input_format": "regex"}, "needs `log_pattern`"),
        ({"input_format": "csv", "zone": "UTC"}, "only for the input format access"),
        ({"input_format": "syslog", "zone": "Mars"}, "unknown zone"),
        ({"input_format": "syslog", "lines_per_task": 1}, "does not apply"),
    ],
)
def test_options_that_do_not_fit_are_refused(options, message):
    with pytest.raises(p2pmr.BadInput, match=message):
        rows_of("x\n", **options)
