"""What the dashboard keeps, and what it follows, in headless Chromium."""

import signal
import subprocess
import time

import pytest
from browsing import button, dashboard, open_job, rows, run_task
from crowd import Crowd, serving
from playwright.sync_api import expect
from support import P2PMR, THOROUGH

import p2pmr

pytestmark = pytest.mark.slow


def test_only_what_the_page_can_run_is_offered(page):
    run_task(page, "sql", query="select 6 * 7 as n -- a comment\n, 1 as m")
    assert rows(page, "Value") == [["42", "1"]]
    offered = page.get_by_label("Task", exact=True).locator("option").all_inner_texts()
    assert [name for name in offered if name.startswith(("exec", "copy", "fetch"))] == ["exec"]
    for task, field in {"sql": "output", "exec": "live"}.items():
        page.get_by_label("Task", exact=True).select_option(task)
        assert page.get_by_label(field, exact=True).count() == 0


def test_top_is_charted_by_the_measure_that_ranks(page, tmp_path):
    (tmp_path / "log").write_text("a 1\na 3\nb 9\n")
    page.get_by_role("link", name="Query").click()
    page.get_by_label("Task", exact=True).select_option("top")
    page.get_by_text("Options").click()
    for label, text in {"paths": f"{tmp_path}/log", "column": "1", "by": "2"}.items():
        page.get_by_label(label, exact=True).fill(text)
    button(page, "Run").click()
    button(page, "Chart").click()
    expect(page.locator(".bars .numeric")).to_have_text(["9", "2"])


def test_arguments_target_and_result_are_kept(page):
    button(page, "p2").click()
    page.get_by_role("link", name="Run a task on it").click()
    run_task(page, "typed", word="mine", Target="p1")
    expect(page.locator(".asked")).to_have_text("word: mine · on p1")
    page.get_by_label("Task", exact=True).select_option("count")
    run_task(page, "typed", times="many")
    expect(page.get_by_role("alert")).to_contain_text("bad argument times")
    assert rows(page, "Value")[0] == ["word", "mine"]
    page.get_by_role("link", name="Pool").click()
    page.go_back()
    page.reload()
    expect(page.get_by_label("word")).to_have_value("mine")
    expect(page.get_by_label("Target")).to_have_value("p1")
    assert rows(page, "Value")[0] == ["word", "mine"]


def test_the_filter_takes_a_target(blank, fleet):
    first = fleet.start("first", "--tag", "role=web")
    fleet.start("second", "--join", first.address, "--tag", "role=web-canary")
    with dashboard("--peer", first.address) as ui:
        blank.goto(ui.link)
        expect(blank.locator(".dot")).to_have_count(2)
        for target, name in {"role=web": "first", "role=web* and not first": "second"}.items():
            blank.get_by_label("Filter members").fill(target)
            expect(blank.locator("tbody button")).to_have_text([name])


def test_long_names_with_a_common_start_are_told_apart(blank):
    crowd = Crowd(4)
    crowd.names[:] = [f"web-prod-{zone}-{n}.example.org" for zone in ("eu", "us") for n in ("01", "02")]
    with serving(crowd) as options, dashboard(*options) as ui:
        blank.goto(ui.link)
        expect(blank.locator("text.name")).to_have_count(4)
        labels = sorted(blank.locator("text.name").all_text_contents())
        assert labels == ["…eu…01…", "…eu…02…", "…us…01…", "…us…02…"]


def test_an_earlier_link_signs_nobody_out(page, ui):
    expect(page.locator(".dot")).to_have_count(8)
    with page.context.new_page() as second:
        second.goto(f"http://{ui.host}/#token=earlier")
        expect(second.locator(".dot")).to_have_count(8)
    run_task(page, "count")
    expect(page.locator(".large")).to_have_text("8")


def test_a_stopped_store_is_noticed_and_does_not_hold_up_the_end(blank, redis_server):
    with dashboard("--store", redis_server.url) as ui:
        blank.goto(ui.link)
        blank.get_by_role("link", name="Jobs").click()
        expect(blank.get_by_text("The store has no jobs")).to_be_visible()
        redis_server.process.send_signal(signal.SIGSTOP)
        expect(blank.get_by_role("alert")).to_contain_text("overdue")
        expect(blank.locator(".stale")).to_be_visible()
        if THOROUGH:
            blank.wait_for_timeout(30_000)  # long enough for retries to back off
        redis_server.process.send_signal(signal.SIGCONT)
        expect(blank.locator(".stale, .complaint:visible")).to_have_count(0)
        redis_server.kill()
        expect(blank.get_by_role("alert")).to_contain_text("overdue")


def test_a_waiting_job_keeps_the_selection_and_then_its_hot_partition_stands_out(page, store, tmp_path):
    gate, line = tmp_path / "go", "http://shop.example.com:8080,alice@example.com,42"

    class Hot(p2pmr.Job):
        def mapper(self, key, number):
            yield from ((f"key {n}", 1) for n in range(50))

        def reducer(self, key, ones):
            if key == "key 0":
                print("at the hot key")
            while key == "key 0" and not gate.exists():
                time.sleep(0.02)
            yield key, line

    job = p2pmr.submit_job(Hot, items=[1], output=tmp_path / "out", store=store, reducers=2)
    page.get_by_role("link", name="Jobs").click()
    expect(page.locator("tr", has_text=job.id)).to_contain_text("no workers")
    open_job(page, job)
    page.locator(".hint").select_text()
    about = page.locator(".card > p.note").first
    expect(about).not_to_have_text(about.inner_text())
    assert f"p2pmr job resume {job.id}" in page.evaluate("String(getSelection())")
    with subprocess.Popen([*P2PMR, "worker", "--until-idle", "--workers", "2", "--store", store]):
        try:
            expect(page.locator(".skew", has_text="Time by partition")).to_contain_text("(running)")
            expect(page.locator(".skew", has_text="Time by partition").locator(".outlier")).to_have_count(1)
            expect(page.locator(".skew", has_text="Records by partition")).to_contain_text("Not counted")
            button(page, "Logs").click()
            expect(page.get_by_label("Logs")).to_contain_text("at the hot key")  # its task still runs
        finally:
            gate.touch()
        button(page, "Output").click()
        expect(page.get_by_label("Output")).to_contain_text(line)


def test_a_hot_partition_that_failed_stands_out(page, store, tmp_path):
    class Hot(p2pmr.Job):
        def mapper(self, key, number):
            yield from ((f"key {n}", 1) for n in range(50))

        def reducer(self, key, ones):
            while key == "key 0":
                time.sleep(0.02)
            yield key, 1

    options = {"store": store, "reducers": 2, "attempts": 1, "task_timeout": 4}
    job = p2pmr.submit_job(Hot, items=[1], output=tmp_path / "out", **options)
    with pytest.raises(p2pmr.JobFailed):
        job.resume(2)
    open_job(page, job)
    expect(page.locator(".skew", has_text="Time by partition")).to_contain_text("(failed)")
    expect(page.locator(".skew", has_text="Time by partition").locator(".outlier")).to_have_count(1)


def test_logs_follow_a_resume_that_ends_between_two_looks(page, store, tmp_path):
    class Broken(p2pmr.Job):
        def mapper(self, key, number):
            raise ValueError("try " + ("two" if (tmp_path / "again").exists() else "one"))

    job = p2pmr.submit_job(Broken, items=[1], output=tmp_path / "out", store=store, attempts=1)
    with pytest.raises(p2pmr.JobFailed):
        job.resume(1)
    open_job(page, job)
    button(page, "Logs").click()
    expect(page.get_by_label("Logs")).to_contain_text("ValueError: try one")
    page.evaluate("Object.defineProperty(document, 'hidden', { value: true, configurable: true })")
    (tmp_path / "again").touch()
    with pytest.raises(p2pmr.JobFailed):
        job.resume(1)
    page.evaluate("delete document.hidden")
    expect(page.get_by_label("Logs")).to_contain_text("ValueError: try two")
