"""A real `p2pmr ui`, and a real browser."""

import contextlib
import http.client
import json
import shutil
import subprocess
import urllib.parse
from dataclasses import dataclass

from playwright.sync_api import expect, sync_playwright
from support import P2PMR

# These keep Chromium off the network.
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@dataclass
class Dashboard:
    process: subprocess.Popen
    link: str

    def __post_init__(self):
        self.host = urllib.parse.urlsplit(self.link).netloc
        self.token = self.link.partition("#token=")[2]

    def send(self, path, body=None, method=None, **headers):
        """The connection, with the request on its way. A header that is None is left out."""
        headers = {"Authorization": f"Bearer {self.token}"} | headers
        connection = http.client.HTTPConnection(self.host, timeout=100)
        connection.request(
            method or ("GET" if body is None else "POST"),
            path,
            None if body is None else json.dumps(body),
            {name.replace("_", "-"): value for name, value in headers.items() if value is not None},
        )
        return contextlib.closing(connection)

    def fetch(self, *request, **headers):
        with self.send(*request, **headers) as connection:
            response = connection.getresponse()
            return response.status, response.read().decode(), response.headers

    def api(self, path, body=None, status=200):
        found, text, _ = self.fetch(f"/api/{path}", body)
        assert found == status, text
        return json.loads(text)


@contextlib.contextmanager
def dashboard(*options, **more):
    """It must end cleanly on SIGTERM, having printed no error."""
    command = [*P2PMR, "ui", *map(str, options)]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **more
    ) as process:
        try:
            link = process.stdout.readline().strip()
            assert link, process.stderr.read()
            yield Dashboard(process, link)
            process.terminate()
            said = process.communicate(timeout=30)[1]
            assert (process.returncode, said.splitlines()[1:]) == (0, [])
        finally:
            process.kill()


@contextlib.contextmanager
def chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
        with contextlib.closing(browser):
            yield browser


def run_task(page, task, **typed):
    page.get_by_role("link", name="Query").click()
    page.get_by_label("Task", exact=True).select_option(task)
    for label, text in typed.items():
        page.get_by_label(label, exact=True).fill(text)
    page.get_by_role("button", name="Run", exact=True).click()


def type_command(page, text, target):
    page.get_by_role("link", name="Query").click()
    page.get_by_label("Task", exact=True).select_option("exec")
    page.get_by_label("command", exact=True).fill(text)
    page.get_by_label("shell", exact=True).check()
    page.get_by_label("Target").fill(target)


def open_job(page, job):
    page.get_by_role("link", name="Jobs").click()
    page.get_by_role("link", name=job.id).click()


def rows(page, label):
    found = page.get_by_role("region", name=label, exact=True).locator("tbody tr")
    expect(found.first).to_be_visible()
    return [row.split("\t") for row in found.all_inner_texts()]


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def follow(page, pattern, paths, target=""):
    page.get_by_role("link", name="Query").click()
    page.get_by_label("Task", exact=True).select_option("grep")
    page.get_by_label("follow", exact=True).check()
    run_task(page, "grep", pattern=pattern, paths=str(paths), Target=target)
    expect(page.locator(".feed [data-kind=note]")).to_contain_text(["following"])
