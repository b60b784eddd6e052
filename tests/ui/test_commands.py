"""Commands in the dashboard, in headless Chromium."""

import pytest
from browsing import button, run_task, type_command
from playwright.sync_api import expect
from support import wait_until

pytestmark = pytest.mark.slow


def expect_state(page, state):
    expect(page.locator("h2 .badge")).to_have_text(state)


def test_two_lines_are_two_commands_and_the_page_asks_first(page, tmp_path):
    (tmp_path / "app.conf").write_text("kept\n")
    text = f"rm -f {tmp_path}/old.tmp\ncat {tmp_path}/app.conf\necho >> {tmp_path}/ran"
    type_command(page, text, "p1,p2")
    button(page, "Run").click()
    assert page.get_by_role("dialog").locator("pre").inner_text() == text
    expect(page.get_by_role("dialog")).to_contain_text("On p[1-2]")
    button(page, "Cancel").click()
    button(page, "Run").click()
    button(page, "Run on 2 peers").click()
    expect_state(page, "succeeded")
    expect(page.get_by_label("Output", exact=True)).to_have_text("kept")
    assert (tmp_path / "ran").read_text() == "\n\n"


def test_a_double_click_runs_once_also_if_the_command_ends_between_the_clicks(page, tmp_path):
    type_command(page, f"echo >> {tmp_path}/ran", "p1")
    button(page, "Run").click()
    expect_state(page, "succeeded")
    button(page, "Run").hover()
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    assert button(page, "Run").get_attribute("aria-disabled") == "false"
    assert (tmp_path / "ran").read_text() == "\n"


def test_failures_come_first_with_counts_and_a_diff(page):
    type_command(page, "[ $P2PMR_PEER_NAME = p3 ] && echo odd && exit 3\necho usual", "p[1-3]")
    button(page, "Run").click()
    button(page, "Run on 3 peers").click()
    expect_state(page, "failed")
    expect(page.locator(".account")).to_have_text("1 exited with 3, 2 exited with 0")
    expect(page.locator(".group h3")).to_have_text(["p3 exited with 3", "p[1-2] (2) exited with 0"])
    expect(page.get_by_label("Differences")).to_contain_text("-usual\n+odd")


def test_output_stays_text_and_a_missing_program_fails(page):
    run_task(page, "exec", command="printf\n<img src=x>\\033[2J", Target="p1")
    expect(page.get_by_label("Output", exact=True)).to_have_text(r"<img src=x>\x1b[2J")
    expect_state(page, "succeeded")
    run_task(page, "exec", command="no-such-program")
    expect_state(page, "failed")
    expect(page.locator(".account")).to_have_text("1 exited with 127")


@pytest.mark.parametrize("ending", ["exited with 0", "stopped"])
def test_a_command_outlives_a_reload_and_is_found_again(page, tmp_path, ending):
    type_command(page, f"cd {tmp_path}; touch began\nuntil [ -e go ]; do sleep 0.1; done", "p1")
    button(page, "Run").click()
    wait_until((tmp_path / "began").exists)
    page.reload()
    expect_state(page, "running")
    button(page, "Stop").click() if ending == "stopped" else (tmp_path / "go").touch()
    expect(page.locator(".account")).to_have_text(f"1 {ending}")
