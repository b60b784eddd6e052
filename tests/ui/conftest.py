import contextlib

import pytest
from browsing import chromium, dashboard
from playwright.sync_api import expect
from support import TASKS, need

import p2pmr

expect.set_options(timeout=40_000)


@pytest.fixture(scope="module")
def browser():
    need("chromium")
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="package")
def pool():
    """As in other tests, but shared by these modules, since starting it takes longer than most of them."""
    with p2pmr.LocalPool(8, tasks=[TASKS]) as pool:
        yield pool


@pytest.fixture(scope="package")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("store")


@pytest.fixture(scope="package")
def ui(pool, store):
    with dashboard("--peer", pool.addresses[0], "--store", store) as ui:
        yield ui


@pytest.fixture(scope="module")
def tab(browser):
    """One for all tests, as a new one starts a process. The page polls more often in it."""
    with browser.new_context() as context:
        context.add_init_script("""{
            const after = setTimeout;
            window.setTimeout = (work, ms) => after(work, ms >= 1000 ? ms / 5 : ms);
        }""")
        yield context.new_page()


@pytest.fixture
def blank(tab):
    """No script may fail or break the policy, nothing may come from elsewhere, and no text may be markup."""
    faults, hosts = [], set()
    listeners = {
        "pageerror": lambda error: faults.append(error),
        "console": lambda said: "Failed to load resource" in said.text or faults.append(said.text),
        "request": lambda request: hosts.add(request.url.split("/")[2]),
    }
    with contextlib.ExitStack() as afterwards:
        afterwards.callback(tab.goto, "about:blank")
        afterwards.callback(tab.evaluate, "localStorage.clear(), sessionStorage.clear()")
        afterwards.callback(tab.emulate_media, color_scheme="light")
        for event, listener in listeners.items():
            tab.on(event, listener)
            afterwards.callback(tab.remove_listener, event, listener)
        yield tab
        assert (faults, hosts) == ([], {tab.url.split("/")[2]})
        assert tab.locator("main img").count() == 0


@pytest.fixture
def page(blank, ui):
    blank.goto(ui.link)
    return blank
