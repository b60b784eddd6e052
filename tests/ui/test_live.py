"""Lines as they come: of commands, of followed logs and of tasks that emit items."""

import contextlib
import json
import random
import uuid

import psutil
import pytest
from browsing import button, dashboard, follow, run_task, type_command
from playwright.sync_api import expect
from support import ROOT, wait_until

from p2pmr.queries.peer.detached import records
from p2pmr.ui import feeds, streams

pytestmark = pytest.mark.slow

EMITTING = ROOT / "tests/helpers/emitting_tasks.py"


def lines(page, kind="line"):
    return page.locator(f".feed [data-kind={kind}]")


def append(path, text):
    with path.open("a") as log:
        log.write(text)


def test_a_commands_lines_come_as_it_runs_and_once_each_after_a_reload(page, tmp_path):
    script = (
        f"cd {tmp_path}; echo '<img src=x> one'\n[ $P2PMR_PEER_NAME = p1 ] && exit 0\n"
        "printf 'half '; until [ -e go ]; do sleep 0.1; done\necho two; echo --since >&2; printf last; exit 3"
    )
    type_command(page, script, "p1,p2")
    button(page, "Run").click()
    button(page, "Run on 2 peers").click()
    for _ in range(2):
        expect(page.locator(".account")).to_have_text("1 running, 1 exited with 0")
        expect(lines(page)).to_have_count(2)
        assert sorted(lines(page).all_inner_texts()) == ["p1 <img src=x> one", "p2 <img src=x> one"]
        page.reload()
    (tmp_path / "go").touch()
    expect(page.locator(".group h3")).to_have_text(["p2 exited with 3", "p1 exited with 0"])
    expect(lines(page)).to_have_count(4)
    assert lines(page).all_inner_texts()[2:] == ["p2 half two", "p2 last"]
    expect(lines(page, "stderr")).to_have_text("p2 --since")
    expect(page.get_by_label("Output", exact=True).first).to_have_text("<img src=x> one half two last")


def test_what_a_peer_has_cut_of_a_command_is_named_as_a_gap(page):
    run_task(page, "exec", command="seq\n10000\n19999", max_output="120", Target="p1")
    expect(lines(page)).to_have_text([f"p1 {n}" for n in (*range(10000, 10010), *range(19990, 20000))])
    expect(lines(page, "gap")).to_contain_text("59,880 bytes of its stdout were cut")


@pytest.mark.parametrize("limit", [0, 1, 7, 100, 10_000])
def test_the_pieces_of_a_kept_stream_lie_at_their_offsets(limit):
    marker = b"\n[p2pmr: 5 bytes were cut here]\n"
    whole, excerpt = marker + random.Random(limit).randbytes(1000) + marker, records.Excerpt(limit)
    excerpt.add(whole)
    pieces = records.pieces(*excerpt.kept())
    assert [whole[offset : offset + len(data)] for offset, data in pieces] == [data for _, data in pieces]
    assert sum(len(data) for _, data in pieces) == min(limit, len(whole))
    assert pieces[-1][0] + len(pieces[-1][1]) == len(whole)


def test_following_pauses_on_scrolling_keeps_the_latest_of_a_flood_and_stops(page, tmp_path):
    (log := tmp_path / "app.log").write_text("hit before\n")
    follow(page, "hit|--since", log, "p1")
    append(log, "miss\n<img src=x> --since \x1b[2J\n" + "".join(f"hit {n}\n" for n in range(99)))
    expect(lines(page)).to_have_count(100)
    expect(lines(page).first).to_have_text(rf"p1 {log} <img src=x> --since \x1b[2J")
    expect(lines(page).last).to_be_in_viewport()
    page.get_by_role("log", name="Lines").evaluate("list => list.scrollTop = 0")
    expect(page.get_by_text("Paused; 0 new lines")).to_be_visible()
    append(log, "".join(f"hit {n}\n" for n in range(99, 20_099)))
    expect(page.get_by_text("Paused; 20,000 new lines")).to_be_visible()
    assert lines(page).count() == 100
    button(page, "Resume").click()
    expect(lines(page).last).to_have_text(f"p1 {log} hit 20098")
    assert lines(page).count() == feeds.MAX_LINES
    expect(page.locator(".skipped")).to_have_text("18,000 earlier lines not shown")
    button(page, "Stop").click()
    expect(page.locator(".large")).to_have_text("20,100 lines matched")
    expect(page.locator("h2 .badge")).to_have_text("complete")
    assert lines(page).count() == feeds.MAX_LINES


def test_following_names_a_lost_peer_and_any_task_shows_its_items(blank, fleet, tmp_path):
    def start(name, *options):
        (tmp_path / name).mkdir()
        (tmp_path / name / "app.log").touch()
        return fleet.start(name, "--data-dir", tmp_path / name, "--tasks", EMITTING, *options)

    first = start("first")
    second = start("second", "--join", first.address)
    with dashboard("--peer", first.address) as ui:
        blank.goto(ui.link)
        run_task(blank, "greet", Target="second")
        expect(lines(blank)).to_have_text([r"second hello\x1b[2J", 'second {"from": "second"}'])
        follow(blank, "hit", "app.log")
        second.process.kill()
        expect(lines(blank, "lost")).to_contain_text("second dropped out")
        append(tmp_path / "first/app.log", "hit\n" * 3000)
        expect(blank.get_by_text("2,000 of 3,000 lines")).to_be_visible()
        expect(blank.locator(".absent")).to_contain_text("lostsecond")
        button(blank, "Stop").click()
        expect(blank.locator("h2 .badge")).to_have_text("incomplete")


def test_a_closed_page_frees_its_follow_and_only_a_few_may_follow(ui, pool, tmp_path):
    def holders():
        everyone = psutil.Process().children(recursive=True)
        return sum(is_holding(process) for process in everyone)

    def is_holding(process):
        try:
            return str(log) in (each.path for each in process.open_files())
        except psutil.Error:
            return False

    (log := tmp_path / "app.log").touch()
    form = {
        "task": "grep",
        "on": "p1",
        "map_arg": json.dumps({"pattern": "a", "paths": [str(log)], "follow": True}),
    }
    ids = [uuid.uuid4().hex for _ in range(streams.MAX_FOLLOWS)]
    with contextlib.ExitStack() as pages:
        for id in ids:
            pages.enter_context(ui.send(f"/api/queries/{id}", form))
        wait_until(lambda: all(ui.api(f"lines/{id}")["total"] for id in ids))
        assert holders()
        assert "stop one of them" in ui.api(f"queries/{uuid.uuid4().hex}", form, 400)["error"]
    wait_until(lambda: not holders() and not any(ui.api(f"queries/{id}") for id in ids))


def test_feeds_are_bounded_in_lines_characters_and_number():
    kept = feeds.Feeds()
    transcript = feeds.Transcript(kept.open("first"))
    transcript.add("p", "stdout", 0, b"x\n" * 100_000 + b"end\n")
    found = kept.after("first", 0)
    assert (found["total"], len(found["lines"]), found["lines"][-1][2]) == (100_001, feeds.MAX_LINES, "end")
    for _ in range(100):
        transcript.feed.add("p", "line", "y" * 10**6)
    assert 0 < len(json.dumps(kept.after("first", 0))) < 1.1 * feeds.MAX_CHARS
    for number in range(feeds.MAX_FEEDS + 1):
        kept.open(str(number)).add("p", "line", "z")
    assert (kept.after("first", 0)["lines"], kept.after("first", 0)["total"]) == ([], 100_101)
