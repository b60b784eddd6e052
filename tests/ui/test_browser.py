"""The dashboard in headless Chromium, against real peers and jobs."""

import json
import re
import subprocess
import time

import pytest
from browsing import button, dashboard, rows, run_task
from crowd import Crowd, serving
from playwright.sync_api import Error, expect
from support import P2PMR, TASKS, cli, is_running, started, wait_until

import p2pmr

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"


def test_the_token_leaves_the_address_and_is_needed(blank, ui):
    blank.goto(f"http://{ui.host}/")
    expect(blank.get_by_role("alert")).to_contain_text("open the link")
    blank.goto(ui.link)
    expect(blank.locator(".dot")).to_have_count(8)
    assert ui.token not in blank.url
    blank.reload()
    expect(blank.locator(".dot")).to_have_count(8)


def test_the_browser_itself_refuses_to_make_markup_of_text(browser, ui):
    with browser.new_context() as context:
        page = context.new_page()
        page.goto(ui.link)
        with pytest.raises(Error, match="TrustedHTML"):
            page.evaluate("document.body.innerHTML = '<p>'")


def test_a_limited_caller_sees_its_limit_in_every_view(blank, fleet, tmp_path):
    own, bundle = tmp_path / "db1.toml", tmp_path / "ann.toml"
    cli("credentials", "init")
    cli("credentials", "issue", "db1", "--tag", "role=db", "--out", own)
    peer = fleet.start("db1", "--bundle", own)
    limits = ("--role", "reader", "--on", "role=db")
    cli("credentials", "issue", "ann", *limits, "--join", peer.address, "--out", bundle)
    with dashboard("--bundle", bundle) as ui:
        blank.goto(ui.link)
        expect(blank.get_by_text("Limited to role=db")).to_be_visible()
        assert [row[0] for row in rows(blank, "Members")] == ["db1"]
        blank.get_by_role("link", name="SQL").click()
        blank.reload()
        expect(blank.get_by_text("Limited to role=db")).to_be_visible()


def test_members_come_and_go_and_a_dead_one_is_missing(blank, fleet):
    first = fleet.start("first", "--tag", f"note={MARKUP}")
    with dashboard("--peer", first.address) as ui:
        blank.goto(ui.link)
        expect(blank.locator(".tag")).to_have_text(f"note={MARKUP}")
        expect(blank.get_by_text("Limited to")).to_be_hidden()
        button(blank, "first").focus()
        second = fleet.start("second", "--join", first.address)
        expect(blank.get_by_role("log")).to_contain_text("joinedsecond")
        expect(button(blank, "first")).to_be_focused()
        blank.get_by_role("link", name="Query").click()
        expect(blank.locator(".who")).to_have_text("2 peers would run")
        second.process.kill()
        expect(blank.locator(".who")).to_have_text("1 peer would run; dead: second")
        blank.get_by_role("link", name="Pool").click()
        expect(blank.get_by_role("log")).to_contain_text("deadsecond")
        expect(blank.locator(".dot[data-state=dead]")).to_have_text("second: dead")
        run_task(blank, "count")
        expect(blank.locator(".absent")).to_have_text("missingsecondknown to be dead")
        expect(blank.locator("[data-fate=missing]")).to_contain_text("second")
        expect(blank.locator(".large")).to_have_text("1")
        blank.get_by_role("link", name="Pool").click()
        first.process.kill()
        expect(blank.get_by_role("alert")).to_contain_text(first.address)
        expect(blank.locator(".stale")).to_be_visible()


def test_the_form_comes_from_the_tasks_args(page):
    run_task(page, "typed", word=MARKUP, Target="p1")
    expect(page.locator(".who")).to_have_text("1 peer would run")
    defaults = {"word": MARKUP, "times": "2", "ratio": "0.5", "loud": "false", "mode": "a"}
    assert dict(rows(page, "Value")) == defaults
    page.get_by_label("loud").check()
    page.get_by_label("mode").select_option("b")
    page.get_by_label("times").fill("many")
    button(page, "Run").click()
    expect(page.get_by_role("alert")).to_contain_text("bad argument times")
    page.get_by_label("times").fill(str(2**60 + 1))
    button(page, "Run").click()
    assert dict(rows(page, "Value")) == defaults | {"times": str(2**60 + 1), "loud": "true", "mode": "b"}


def test_a_result_is_a_table_or_a_chart_with_its_tree(page, tmp_path):
    (tmp_path / "a").write_text("to be or not to be to <b>bold</b>\n")
    (tmp_path / "b c").write_text("to\n")
    run_task(page, "wordcount", paths=f"{tmp_path}/a\n{tmp_path}/b c\n")
    assert rows(page, "Value")[:3] == [["to", "4"], ["be", "2"], ["<b>bold</b>", "1"]]
    expect(page.locator(".account")).to_contain_text("8 of 8 peers answered")
    button(page, "word").click()
    assert [word for word, _ in rows(page, "Value")] == ["<b>bold</b>", "be", "not", "or", "to"]
    button(page, "Chart").click()
    widths = [bar.bounding_box()["width"] for bar in page.locator(".bars i").all()]
    assert widths == pytest.approx([widths[-1] * count for count in (4, 2, 1, 1, 1)], abs=2)
    calls = [
        re.fullmatch(r"(p\d)\s+[\d.]+ m?s", text)[1] for text in page.locator(".calls li").all_inner_texts()
    ]
    assert (calls[0], sorted(calls)) == ("p0", [f"p{number}" for number in range(8)])
    expect(page.locator(".edge")).to_have_count(7)


def test_a_long_form_keeps_run_in_view_and_every_bar_is_drawn_alike(page, tmp_path):
    (tmp_path / "numbers").write_text("1\n2\n2\n2\n3\n")
    run_task(page, "histogram", paths=f"{tmp_path}/numbers", Target="p0")
    filled = [row for row in rows(page, "Value") if row[2] != "0"]
    assert page.locator(".drawn").count() == len(filled) == 3
    page.get_by_text("Options").click()
    expect(button(page, "Run")).to_be_in_viewport()
    expect(page.get_by_text("1 peer would run")).to_be_in_viewport()


def test_a_grouped_question_has_a_row_for_each_group(page, tmp_path):
    (tmp_path / "log").write_text("".join(f"2026-03-01T12:0{n}:00Z {who}\n" for n, who in ["0a", "0a", "1b"]))
    page.get_by_role("link", name="Query").click()
    page.get_by_label("Task", exact=True).select_option("top")
    page.get_by_text("Options").click()
    for label, text in {"paths": f"{tmp_path}/log", "group_by": "2", "every": "1m"}.items():
        page.get_by_label(label, exact=True).fill(text)
    button(page, "Run").click()
    expected = [["2026-03-01T12:00:00Z", "a", "2"], ["2026-03-01T12:01:00Z", "b", "1"]]
    assert [row[:3] for row in rows(page, "Value")] == expected
    assert page.locator(".drawn").count() == 2


def test_a_failed_peer_is_named_with_its_traceback(page):
    run_task(page, "misbehave", map_arg=json.dumps({"peer": "p5", "how": "raises"}))
    page.locator(".absent summary").click()
    expect(page.get_by_label("Error")).to_contain_text("in raises")
    expect(page.locator("[data-fate=failed]")).to_contain_text(re.compile("p5.*KeyError"))
    assert len(rows(page, "Value")) == 7


def test_a_long_query_shows_progress_and_stops(page, tmp_path):
    run_task(page, "hold", map_arg=json.dumps({"folder": str(tmp_path), "slow": ["p4"]}))
    expect(page.locator(".progress")).to_have_text("7 of 8 peers")
    page.get_by_role("link", name="Pool").click()
    page.get_by_role("link", name="Query").click()
    wait_until(lambda: "p4" in started(tmp_path))
    button(page, "Stop").click()
    expect(page.locator(".absent")).to_have_text("missingp4the query was stopped")
    assert len(rows(page, "Value")) == 7
    wait_until(lambda: not is_running(int(started(tmp_path)["p4"][0])))


def test_the_timeout_holds(page, tmp_path):
    run_task(page, "hold", map_arg=json.dumps({"folder": str(tmp_path)}), Target="p0", **{"Timeout (s)": "1"})
    expect(page.locator(".outcome")).to_contain_text("out of time")


def test_a_task_that_the_entry_peer_lacks_is_run_by_name(blank, fleet):
    first = fleet.start("first")
    fleet.start("second", "--join", first.address, "--tasks", TASKS)
    with dashboard("--peer", first.address) as ui:
        blank.goto(ui.link)
        blank.get_by_role("link", name="Query").click()
        blank.get_by_label("Task", exact=True).select_option(label="another task…")
        blank.get_by_label("Task name").fill("typed")
        blank.keyboard.press("Tab")
        blank.get_by_label("word").fill("far")
        expect(blank.locator(".who")).to_have_text("1 peer would run; unable: first")
        button(blank, "Run").click()
        assert rows(blank, "Value")[0] == ["word", "far"]


def test_the_keyboard_is_enough(page):
    def tab_to(target):
        expect(target).to_be_visible()
        for _ in range(40):
            page.keyboard.press("Tab")
            if target.evaluate("element => element === document.activeElement"):
                return page.keyboard.press("Enter")
        pytest.fail(f"{target} cannot be reached")

    tab_to(button(page, "p2"))
    tab_to(page.get_by_role("link", name="Run a task on it"))
    expect(page.locator(".who")).to_have_text("1 peer would run")
    expect(page.locator(".help")).to_contain_text("Count")
    tab_to(button(page, "Run"))
    expect(page.locator(".large")).to_have_text("1")
    tab_to(button(page, "p0"))
    expect(page.locator(".calls li")).to_have_count(1)
    expect(button(page, "p0")).to_be_focused()
    page.get_by_label("Target").select_text()
    page.keyboard.type("p1,p2,p3")
    page.keyboard.press("Control+Enter")
    expect(page.locator(".large")).to_have_text("3")


def test_the_theme_follows_the_system_until_one_is_chosen(page):
    def is_dark():
        return int(page.evaluate("getComputedStyle(document.body).backgroundColor")[4:].split(",")[0]) < 128

    assert not is_dark()
    page.emulate_media(color_scheme="dark")
    assert is_dark()
    button(page, "Theme: system").click()
    page.reload()
    expect(button(page, "Theme: light")).to_be_visible()
    assert not is_dark()


def test_a_job_is_watched_from_its_start_to_its_output(page, store, tmp_path):
    gate = tmp_path / "go"

    class Lopsided(p2pmr.Job):
        def mapper(self, key, number):
            while number == 3 and not gate.exists():
                time.sleep(0.02)
            print("<img src=x> saw", number)
            self.increment_counter("<img src=x>", "seen")
            yield from [("<img src=x>", 1)] * 10

        def reducer(self, key, ones):
            yield key, sum(ones)

    job = p2pmr.submit_job(Lopsided, items=range(4), output=tmp_path / "out", store=store, reducers=4)
    page.get_by_role("link", name="Jobs").click()
    page.get_by_role("link", name=job.id).click()
    expect(page.locator(".hint")).to_contain_text("No worker")
    with subprocess.Popen([*P2PMR, "worker", "--until-idle", "--store", store]):
        try:
            expect(page.locator(".phase").first).to_contain_text("3 of 4 tasks")
            expect(page.get_by_role("region", name="Workers")).to_be_visible()
            button(page, "Logs").click()
            expect(page.get_by_label("Logs")).to_contain_text("<img src=x> saw 2")
            button(page, "Output").click()
            expect(page.locator(".empty")).to_contain_text("once it is done")
        finally:
            gate.touch()
        expect(page.get_by_label("Output")).to_have_text("<img src=x>\t40")
    button(page, "Progress").click()
    expect(page.locator(".skew", has_text="Records by partition")).to_contain_text("4.0\u00d7 the mean")
    assert rows(page, "Counters") == [["<img src=x>", "seen", "4"]]


def test_a_job_is_cancelled_and_a_failed_one_says_why(page, store, tmp_path):
    class Broken(p2pmr.Job):
        def mapper(self, key, number):
            raise ValueError("<img src=x>")

    job = p2pmr.submit_job(Broken, items=[1], output=tmp_path / "out", store=store, attempts=1)
    page.get_by_role("link", name="Jobs").click()
    page.get_by_role("link", name=job.id).click()
    page.once("dialog", lambda dialog: dialog.accept())
    button(page, "Cancel job").click()
    expect(page.locator("h2 .badge")).to_have_text("cancelled")
    with pytest.raises(p2pmr.JobFailed):
        job.resume(1)
    expect(page.get_by_label("Error")).to_contain_text("ValueError: <img src=x>")
    assert rows(page, "Attempts that did not count")[0][2] == "failed"
    job.remove()
    expect(page.get_by_role("alert")).to_contain_text("no job")
    expect(page.locator("h2 .badge")).to_be_hidden()


def test_a_partial_job_says_what_its_output_lacks(page, store, tmp_path):
    class Halves(p2pmr.Job):
        def mapper(self, key, number):
            yield "share", 60 // number

    with pytest.raises(p2pmr.JobPartial) as raised:
        p2pmr.run_job(Halves, items=[2, 0], output=tmp_path / "out", store=store, attempts=1, keep_going=True)
    page.get_by_role("link", name="Jobs").click()
    page.get_by_role("link", name=raised.value.job.id).click()
    expect(page.locator("h2 .badge")).to_have_text("partial")
    expect(page.get_by_label("Error")).to_contain_text("ZeroDivisionError")
    button(page, "Output").click()
    expect(page.locator(".hint")).to_contain_text("This output is partial")
    expect(page.locator("pre").last).to_contain_text("share\t30")
    raised.value.job.remove()


def test_a_thousand_members_are_all_drawn_and_can_be_found(blank):
    crowd = Crowd(1000)
    crowd.names[500] = MARKUP
    with serving(crowd) as options, dashboard(*options) as ui:
        blank.goto(ui.link)
        expect(blank.locator(".dot")).to_have_count(1000)
        assert len(rows(blank, "Members")) == 100
        button(blank, "Next").click()
        assert rows(blank, "Members")[0][0] == "p99"
        crowd.dead = {"p777"}
        expect(blank.locator("text.name")).to_have_text("p777")
        blank.get_by_label("Filter members").fill("dead")
        assert [row[0] for row in rows(blank, "Members")] == ["p777"]
        run_task(blank, "list")
        expect(blank.locator(".edge")).to_have_count(999)
        expect(blank.locator("[data-fate=missing]")).to_contain_text(re.compile("p777.*no reply"))
        assert blank.locator(".calls li").count() < 60
