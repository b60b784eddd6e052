"""Help and errors name the form's fields, and users' own text stays as it is."""

import re
import time

import pytest
from browsing import button, open_job, run_task, type_command
from playwright.sync_api import expect

import p2pmr
from p2pmr.ui import wording
from p2pmr.ui.forms import Form


def test_no_help_in_the_menu_names_a_flag(page, ui):
    for task in ui.api("tasks"):
        for text in (task["help"].split("\n\n")[0], *(field["help"] for field in task["fields"] or ())):
            assert not re.search(r"--\w|exit status|Repeats", text), task["name"]
    page.get_by_role("link", name="Query").click()
    page.get_by_label("Task", exact=True).select_option("grep")
    expect(page.get_by_text("Of “since” and “until”. Else “zone”, or yours.")).to_be_attached()


@pytest.mark.parametrize(
    ("task", "typed", "message", "expected"),
    [
        (
            "grep",
            {"pattern": "--until"},
            "end it with --timeout, not --until",
            "end it with “Timeout”, not “until”",
        ),
        ("grep", {}, "give --by-time --limit 1", "give “by_time” “limit” 1"),
        (
            "top",
            {},
            "give --header or --no-header, or --format",
            "give “header” true or “header” false, or “format”",
        ),
        ("sql", {}, "give --zone, or see --explain", "give the option zone, or see “explain”"),
        (
            "sql",
            {},
            "Give --decimal point or --decimal comma",
            "Give decimal := 'point' or decimal := 'comma'",
        ),
        ("grep", {}, "it needs --data-dir", None),
        ("grep", {}, "bad pattern '( --since'", None),
        ("grep", {}, "ValueError: --since is my word", None),
        ("grep", {"paths": "a.log\n--since"}, "no such file: --since", None),
        ("grep", {"paths": "a --zone b"}, "a --zone b: give --zone", "a --zone b: give “zone”"),
    ],
)
def test_flags_become_fields(client, task, typed, message, expected):
    reworded = wording.of_task(client.tasks(task)[0], Form(task, typed))
    assert reworded(message) == (expected or message)


@pytest.mark.slow
def test_errors_and_notes_name_fields_and_the_pattern_and_the_lines_stay(page, tmp_path):
    (tmp_path / "log").write_text("try --since\n" * 1001)
    run_task(page, "grep", pattern="--since", paths=f"{tmp_path}/log", Target="p1")
    expect(page.locator(".result")).to_contain_text("The first 1,000 are shown; see “limit”.")
    expect(page.locator("tbody tr").first).to_contain_text("try --since")
    page.get_by_text("Options").click()
    page.get_by_label("since", exact=True).fill("2026-02-01")
    page.get_by_label("until", exact=True).fill("2026-01-01")
    button(page, "Run").click()
    expect(page.get_by_role("alert")).to_contain_text("“since” 2026-02-01 is not before “until” 2026-01-01")


def test_sql_names_the_options_of_its_tables(ui, tmp_path):
    (tmp_path / "a.csv").write_text("name,day\nx,01/03/2026\n")
    form = {"task": "sql", "on": "p1", "fields": {"query": f"from '{tmp_path}/a.csv' -- by --since"}}
    said = ui.fetch("/api/queries/dates", form)[1]
    assert "date_order := 'dmy'" in said and "--date" not in said


def test_a_commands_output_keeps_its_flags_where_the_diff_names_a_field(page):
    type_command(page, "echo see --max-output --timeout; seq 100; echo $P2PMR_PEER_NAME; seq 100", "p1,p2")
    page.get_by_label("max_output").fill("80")
    button(page, "Run").click()
    button(page, "Run on 2 peers").click()
    expect(page.get_by_label("Differences")).to_contain_text("they differ after the cut; see “max_output”")
    expect(page.get_by_label("Output", exact=True).first).to_contain_text("see --max-output --timeout")


@pytest.mark.slow
def test_a_jobs_error_names_its_option_and_its_log_stays(page, store, tmp_path):
    class Hangs(p2pmr.Job):
        def mapper(self, key, number):
            print("my --task-timeout")
            yield time.sleep(60), 1

    job = p2pmr.submit_job(
        Hangs, items=[1], output=tmp_path / "out", store=store, attempts=1, task_timeout=0.5
    )
    with pytest.raises(p2pmr.JobFailed):
        job.resume(1)
    open_job(page, job)
    expect(page.get_by_label("Error")).to_contain_text(
        re.compile("see the job's “task_timeout”.*my --task-timeout", re.S)
    )
