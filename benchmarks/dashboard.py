"""How long the dashboard keeps its user waiting, in headless Chromium.

    python benchmarks/dashboard.py [REAL_PEERS]

The 1,000 members are the answers of one stand-in gRPC server, so those figures are the dashboard's own.
"""

import statistics
import sys
import time
import timeit
from functools import partial
from pathlib import Path

import psutil
from harness import fair_environment, print_comparisons, print_table, real_text

import p2pmr

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/helpers"))
from browsing import chromium, dashboard, run_task
from crowd import Crowd, serving

RUNS = 5
IDLE_SECONDS = 5
# From an action until what it should bring is there and painted, on the page's own clock.
TIMED = """async ([selector, text, awaited]) => {
    const began = performance.now(), target = document.querySelector(selector);
    const frame = () => new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
    if (text === null) target.click();
    else Object.assign(target, { value: text }).dispatchEvent(new Event("input"));
    do {
        await frame();
        const complaint = document.querySelector(".complaint:not(:empty)")?.textContent;
        if (complaint || performance.now() - began > 20000) throw new Error(complaint ?? `no ${awaited}`);
    } while (!document.querySelector(awaited));
    return performance.now() - began;
}"""


def measure(browser, options):
    with dashboard(*options) as ui, browser.new_context() as context:
        page = context.new_page()

        def load():
            page.goto("about:blank")
            began = time.perf_counter()
            page.goto(ui.link)
            page.wait_for_function("() => document.querySelector('.dot')")
            return 1000 * (time.perf_counter() - began)

        def timed(selector, awaited, text=None):
            return statistics.median(page.evaluate(TIMED, [selector, text, awaited]) for _ in range(RUNS))

        figures = {
            "open the page, ms": statistics.median(load() for _ in range(RUNS)),
            "filter the members, ms": timed("[type=search]", ".dot.dim", "p1"),
            "sort the members, ms": timed("th button", "[aria-sort]"),
        }
        server = psutil.Process(ui.process.pid)
        server.cpu_percent()
        page.wait_for_timeout(1000 * IDLE_SECONDS)
        figures["server while the ring is watched, % of a core"] = server.cpu_percent()
        page.get_by_role("link", name="Query").click()
        page.get_by_label("Task", exact=True).select_option("list")
        figures["run `list`, and draw its table and tree, ms"] = timed(".primary", ".edge")
        figures["server memory, MiB"] = server.memory_info().rss / 2**20
        return figures


def beside_the_client(browser):
    """From the click to the painted result, beside the same query from Python on the same pool."""
    path = str(real_text(40).resolve())
    works = [("`count`", "count", None), ("`wordcount`, 40 MB", "wordcount", {"paths": [path]})]
    with (
        p2pmr.LocalPool(2) as pool,
        p2pmr.Client(pool.addresses[0]) as client,
        dashboard("--peer", pool.addresses[0]) as ui,
        browser.new_context() as context,
    ):
        page = context.new_page()
        page.goto(ui.link)
        for work, task, argument in works:
            run_task(page, task, **({"paths": path} if argument else {}))
            page.wait_for_selector(".result")
            ours = statistics.median(page.evaluate(TIMED, [".primary", None, ".edge"]) for _ in range(3))
            calls = timeit.repeat(partial(client.run, task, argument, form="rendered"), number=1, repeat=3)
            yield f"{work} in the dashboard", ours / 1000, "`p2pmr.Client`", statistics.median(calls)


def main():
    real = int(sys.argv[1]) if len(sys.argv) > 1 else 16
    with fair_environment(), chromium() as browser:
        small = measure(browser, ["--local", real])
        with serving(Crowd(1000)) as options:
            large = measure(browser, options)
        print_comparisons(list(beside_the_client(browser)))
        print()
    rows = [[name, f"{small[name]:.0f}", f"{large[name]:.0f}"] for name in small]
    print_table(["", f"{real:,} real peers", "1,000 members, from a stand-in"], rows)


if __name__ == "__main__":
    main()
