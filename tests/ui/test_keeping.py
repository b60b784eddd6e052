"""Links, the history, downloads and the equal command line, in headless Chromium."""

import csv
import io
import json
import os
import shlex
import subprocess

import pytest
from browsing import button, dashboard, follow, rows, run_task, type_command
from playwright.sync_api import expect
from sql_page import ask, editor
from support import P2PMR, ROOT, thorough

from p2pmr.ui import feeds

pytestmark = pytest.mark.slow

AWKWARD = """<img src=x> it's "$HOME" `id` !! \\ & a=b+c #1 100% é😀"""
LITERAL = "'" + AWKWARD.replace("'", "''") + "'"


def downloaded(page, name):
    with page.expect_download() as download:
        button(page, f"Download {name}").click()
    return download.value.path().read_text()


def file_name(page, name="CSV"):
    with page.expect_download() as download:
        button(page, f"Download {name}").click()
    return download.value.suggested_filename


def downloaded_rows(page, name="CSV"):
    return list(csv.reader(io.StringIO(downloaded(page, name))))


def copied(page, name):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    button(page, name).click()
    expect(page.locator(".copied")).to_have_text(name)
    return page.evaluate("navigator.clipboard.readText()")


def pasted(page):
    """What the page's command line prints in a shell whose zone is not the query's."""
    button(page, "Command line").click()
    script = f'p2pmr() {{ {shlex.join(P2PMR)} "$@"; }}\n{copied(page, "Copy")}'
    env = {**os.environ, "TZ": "America/Lima"}
    return subprocess.run(["sh"], input=script, env=env, text=True, capture_output=True, check=True).stdout


def posts_of(page):
    found = []
    page.on("request", lambda request: request.method == "POST" and found.append(request.url))
    return found


def test_a_link_holds_the_query_but_no_token_and_runs_nothing(page, ui):
    query = f"SELECT {LITERAL} AS text,\n  peer FROM peers"
    page.get_by_role("link", name="SQL").click()
    page.get_by_label("Target").fill("p3")
    ask(page, query, zone="Asia/Kathmandu")
    link = copied(page, "Copy link")
    assert link == page.url and ui.token not in link
    page.reload()
    assert rows(page, "Value") == [[AWKWARD, "p3"]]
    with page.context.new_page() as other:
        posts = posts_of(other)
        other.goto(link)
        expect(editor(other)).to_have_value(query)
        expect(other.get_by_label("Time zone")).to_have_value("Asia/Kathmandu")
        expect(other.locator(".who")).to_have_text("1 peer would run")
        assert posts == []
        button(other, "Run").click()
        assert rows(other, "Value") == [[AWKWARD, "p3"]]


def test_a_link_ends_a_refresh_and_what_was_typed_outlives_a_reload(page, ui):
    ask(page, "SELECT 1 AS n")
    page.get_by_label("Refresh").select_option("5 s")
    page.goto(f"http://{ui.host}/#sql?query=SELECT+2")
    expect(editor(page)).to_have_value("SELECT 2")
    expect(page.get_by_label("Refresh")).to_have_value("0")
    expect(page.locator(".outcome")).to_contain_text("Nothing runs until you press Run")
    editor(page).fill("SELECT 3")
    page.reload()
    expect(editor(page)).to_have_value("SELECT 3")


def test_a_shared_link_outlives_signing_in(blank, ui):
    blank.goto(f"http://{ui.host}/#sql?query=SELECT+2")
    expect(blank.get_by_role("alert").first).to_contain_text("open the link that")
    blank.goto(ui.link)
    expect(blank.locator(".who")).to_contain_text("peers would run")
    expect(editor(blank)).to_have_value("SELECT 2")
    assert ui.token not in blank.url


def test_a_refresh_goes_on_after_a_reload(page):
    ask(page, "SELECT uuid()::TEXT AS id")
    page.get_by_label("Refresh").select_option("5 s")
    page.reload()
    expect(page.get_by_label("Refresh")).to_have_value("5")
    expect(page.locator("td")).not_to_have_text(page.locator("td").inner_text())


def test_a_link_fills_in_any_tasks_form_and_says_what_does_not_fit(page):
    run_task(page, "typed", word=AWKWARD, Target="p1")
    assert rows(page, "Value")[0] == ["word", AWKWARD]
    with page.context.new_page() as other:
        posts = posts_of(other)
        other.goto(f"{page.url}&arg.loud=false&arg.mode=z&arg.gone=1")
        expect(other.get_by_label("word")).to_have_value(AWKWARD)
        expect(other.get_by_label("Target")).to_have_value("p1")
        expect(other.get_by_role("alert")).to_have_text("The form has no place for mode: z, gone: 1.")
        assert posts == []


def test_a_linked_command_waits_for_run_and_leaves_the_address(page, ui, tmp_path):
    arguments = f"arg.shell=true&arg.stdin=unread&arg.command=echo+>>{tmp_path}/secret"
    page.goto(f"http://{ui.host}/#query?task=exec&on=p1&gen_arg=null&{arguments}")
    expect(page.get_by_label("command", exact=True)).to_have_value(f"echo >>{tmp_path}/secret")
    expect(page.get_by_label("stdin", exact=True)).to_be_visible()
    expect(page.get_by_label("gen_arg")).to_be_visible()
    expect(page.locator(".who")).to_have_text("1 peer would run")
    button(page, "Run").click()
    expect(page.locator("h2 .badge")).to_have_text("succeeded")
    assert (tmp_path / "secret").read_text() == "\n"
    assert "secret" not in page.url


def test_the_history_outlives_the_dashboard_but_for_commands(blank, pool):
    entries = blank.locator(".history a")
    with dashboard("--peer", pool.addresses[0]) as ui:
        ui.fetch("/api/history", method="DELETE")
        blank.goto(ui.link)
        ask(blank, f"SELECT {LITERAL} AS text")
        type_command(blank, "echo secret", "p1")
        button(blank, "Run").click()
        expect(blank.locator("h2 .badge")).to_have_text("succeeded")
        blank.get_by_label("command", exact=True).fill("other")
        run_task(blank, "count")
        blank.get_by_role("link", name="History").click()
        expect(entries.locator("strong")).to_have_text(["count", "exec", "sql"])
        entries.nth(1).click()
        expect(blank.get_by_label("command", exact=True)).to_have_value("echo secret")
        blank.evaluate("sessionStorage.clear()")
        blank.goto("about:blank")
    with dashboard("--peer", pool.addresses[0], "--listen", ui.host) as ui:
        blank.goto(ui.link)
        blank.get_by_role("link", name="History").click()
        expect(entries.locator("strong")).to_have_text(["count", "sql"])
        button(blank, "Remove").first.click()
        expect(entries.locator("strong")).to_have_text(["sql"])
        entries.click()
        expect(editor(blank)).to_have_value(f"SELECT {LITERAL} AS text")


def test_downloads_are_whole_and_exact_and_csv_holds_no_formula(page):
    exact = f"{2**100 + 1} AS big, -0.10000000000000000001 AS share, TIMESTAMPTZ '2026-03-01 12:00:00Z' AS t"
    ask(page, f"""SELECT unnest(range(2500)) AS n, '=1+1' AS "@sum", {exact}""", zone="Asia/Kathmandu")
    head, *found = downloaded_rows(page)
    assert head == ["n", "'@sum", "big", "share", "t"]
    rest = ["'=1+1", str(2**100 + 1), "-0.10000000000000000001", "2026-03-01 17:45:00+05:45"]
    assert found == [[str(n), *rest] for n in range(2500)]
    whole = json.loads(downloaded(page, "JSON"))
    assert len(whole["value"]["rows"]) == 2500
    last = [2499, "=1+1", 2**100 + 1, {"$decimal": rest[2]}, "2026-03-01T17:45:00+05:45"]
    assert whole["value"]["rows"][-1] == last


def test_a_tasks_download_has_the_rows_that_the_page_leaves_out(page, tmp_path):
    (tmp_path / "words").write_text(" ".join(f"=w{n}" for n in range(2500)))
    run_task(page, "wordcount", paths=f"{tmp_path}/words")
    assert sorted(downloaded_rows(page)[1:]) == sorted([f"'=w{n}", "1"] for n in range(2500))
    assert json.loads(downloaded(page, "JSON"))["value"] == {f"=w{n}": 1 for n in range(2500)}


def test_a_tasks_items_download_as_lines(blank):
    with dashboard("--local", 1, "--tasks", ROOT / "tests/helpers/emitting_tasks.py") as ui:
        blank.goto(ui.link)
        run_task(blank, "greet")
        assert downloaded_rows(blank, "lines")[-1][:3] == ["p0", "line", '{"from": "p0"}']


def test_a_followed_log_downloads_with_all_its_lines_at_full_length(page, tmp_path):
    (log := tmp_path / "app.log").touch()
    follow(page, "hit", log, "p1")
    expect(page.get_by_label("Timeout")).to_have_attribute("placeholder", "7 days")
    texts = ["hit " + "é" * 20_000, *(f"hit {n}" for n in range(3000))]
    log.write_text("".join(f"{text}\n" for text in texts))
    expect(page.get_by_text("2,000 of 3,001 lines")).to_be_visible()
    button(page, "Stop").click()
    assert [text for _, kind, text, _ in downloaded_rows(page) if kind == "line"] == texts
    assert "incomplete" not in file_name(page)
    whole = json.loads(downloaded(page, "JSON"))
    assert [line["text"] for line in whole["lines"] if line["kind"] == "line"] == texts
    assert (whole["value"], whole["lines_left_out"]) == ({"count": 3001}, 0)
    page.get_by_label("follow", exact=True).uncheck()
    expect(page.get_by_label("Timeout")).to_have_attribute("placeholder", "60")


def test_a_full_recording_drops_its_oldest_lines_and_counts_them():
    recording = feeds.Recording(most_bytes=25_000)
    for letter in "abcde":
        recording.add(feeds.Line("p1", "line", letter * 10_000))
    assert ([line.text[0] for line in recording.lines], recording.dropped) == (["d", "e"], 3)


@thorough
def test_a_download_that_lacks_the_first_lines_says_so(page, tmp_path):
    (log := tmp_path / "app.log").touch()
    follow(page, "hit", log, "p1")
    count = feeds.MAX_RECORDED_BYTES // 10**5 + 10
    log.write_text(f"hit {'x' * 10**5}\n" * count + "hit last\n")
    expect(page.locator(".feed .line").last).to_contain_text("hit last")
    button(page, "Stop").click()
    expect(page.get_by_text("A download has only the last")).to_be_visible()
    assert file_name(page).endswith("-incomplete.csv")


def test_the_file_of_an_incomplete_answer_says_so(page):
    run_task(page, "misbehave", map_arg=json.dumps({"peer": "p5", "how": "raises"}))
    assert file_name(page).endswith("-incomplete.csv")


def test_a_grep_that_left_out_lines_is_incomplete(page, tmp_path):
    (tmp_path / "app.log").write_text("hit\n" * 1001)
    run_task(page, "grep", pattern="hit", paths=f"{tmp_path}/app.log")
    expect(page.locator("h2 .badge")).to_have_text("incomplete")
    expect(page.locator(".takeaway")).to_contain_text("The JSON has all of it")
    assert file_name(page).endswith("-incomplete.csv")


@pytest.mark.parametrize(("most", "is_cut"), [("10", True), ("1000", False)])
def test_the_file_of_a_command_says_whether_its_output_was_cut(page, most, is_cut):
    run_task(page, "exec", command="seq\n100", max_output=most, Target="p1")
    assert file_name(page).endswith("-incomplete.csv") == is_cut


def test_the_command_line_of_sql_gives_the_same_rows(page):
    page.get_by_role("link", name="SQL").click()
    page.get_by_label("Target").fill("p[1-3] and not p2")
    time = "TIMESTAMPTZ '2026-03-01 12:00:00' AS t"
    ask(
        page, f"-- first\nSELECT peer, {LITERAL} AS text, {time} FROM peers ORDER BY 1", zone="Asia/Kathmandu"
    )
    expected = [[peer, AWKWARD, "2026-03-01 12:00:00+05:45"] for peer in ("p1", "p3")]
    assert rows(page, "Value") == expected
    assert [line.split() for line in pasted(page).splitlines()[1:]] == [" ".join(r).split() for r in expected]


def test_parameters_are_asked_for_and_go_with_the_link_and_the_command_line(page):
    params = page.get_by_label("Parameters")
    ask(page, "SELECT $n + 1 AS n, $word AS word")
    expect(page.get_by_role("alert")).to_contain_text("no value was given for the parameter $n, $word")
    params.fill("n=5")
    button(page, "Run").click()
    expect(page.get_by_role("alert")).to_contain_text("params")
    params.fill(given := json.dumps({"n": 2**60, "word": "it's"}))
    button(page, "Run").click()
    assert rows(page, "Value") == [[str(2**60 + 1), "it's"]]
    assert pasted(page).split() == ["n", "word", str(2**60 + 1), "it's"]
    link = page.url
    ask(page, "SELECT 'why? $5' AS text")
    expect(page.locator("td")).to_have_text("why? $5")
    expect(params).to_be_hidden()
    page.reload()
    page.goto(link)
    expect(params).to_have_value(given)


@pytest.mark.parametrize("word", [AWKWARD, "--json", """it's "a" != *"""])
def test_the_command_line_of_a_task_gives_the_same_value(page, word):
    run_task(page, "typed", word=word, times=str(2**60 + 1), Target="p1")
    shown = rows(page, "Value")
    assert shown[:2] == [["word", word], ["times", str(2**60 + 1)]]
    assert [line.split(maxsplit=1) for line in pasted(page).splitlines()][-len(shown) :] == shown


def test_a_command_line_holds_no_control_character(ui):
    form = {"task": "sql", "fields": {"query": "SELECT '\x1b[201~\x03'"}}
    assert "control character" in ui.api("command-line", form, status=400)["error"]


def test_a_command_is_downloaded_and_its_command_line_does_the_same(page, tmp_path):
    type_command(page, f"echo =$P2PMR_PEER_NAME\necho {shlex.quote(AWKWARD)} >>{tmp_path}/ran", "p1")
    button(page, "Run").click()
    assert downloaded_rows(page)[1][:4] == ["p1", "exited", "0", "'=p1\n"]
    assert "=p1" in pasted(page)
    assert (tmp_path / "ran").read_text() == f"{AWKWARD}\n" * 2
