"""The examples in the docs run, each page's in order, in a folder that has the files they name."""

import gzip
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import click
import pytest
import recipes
from support import ROOT, Fleet, cli, need

from p2pmr.cli import commands

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
# Of an example that needs other hosts, installs something or never ends, only the options are checked.
NOT_HERE = re.compile(
    r"://|--join|--bundle|--ssh|docker|kubectl|systemctl|install|p2pmr ui|--watch|--follow|pytest|\.\.\."
    r"|credentials rotate"
)
SCRIPTS = {
    "map.py": "import sys\nfor line in sys.stdin:\n    for word in line.split():\n        print(word)\n",
    "reduce.py": "import sys\nprint(len(set(sys.stdin)))\n",
}
SQL_FILES = {
    "auth.log": "Mar  1 10:00:00 web01 sshd[7]: Failed password for root from 203.0.113.9 port 22 ssh2\n",
    "orders.csv": "city,amount\nOslo,12.5\nRome,3\n",
    "regions.csv": "city,region\nOslo,north\n",
}
PRELUDE = "import p2pmr\nclient = p2pmr.Client()\n"


def blocks(page, *languages):
    fenced = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.S | re.M)
    return [text for language, text in fenced if language in languages]


def shell_examples(page):
    """Without what they print, and as for one who has p2pmr on the path."""
    for text in blocks(page, "sh", "console", ""):
        text = text.replace("\\\n", "").replace("./in-venv ", "")
        if text.startswith("$ "):
            text = "\n".join(command for command, _ in recipes.commands(f"```console\n{text}```"))
        if re.search(r"^p2pmr ", text, re.M):
            yield text


def runnable(page):
    return [text for text in shell_examples(page) if not NOT_HERE.search(text)]


def pages_with(examples):
    pages = [page for page in PAGES if page.name != "cookbook.md" and examples(page)]  # it has its own tests
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def access_log(lines):
    now = time.strftime("%d/%b/%Y:%H:%M:%S +0000", time.gmtime())
    return "".join(
        f'10.0.0.{n} - - [{now}] "GET /{n % 3} HTTP/1.1" {200 + n % 2 * 303} {n} "-" "curl/8" 0.{n}00\n'
        for n in range(lines)
    )


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    shutil.copy(ROOT / "README.md", folder)
    for name in ("docs", "tasks"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("node_modules"))
    for script in ROOT.glob("tasks/appscale/*.rb"):
        shutil.copy(script, folder)
    (folder / "books").mkdir()
    texts = {"books/one.txt": "to be\nor not\n", "app.log": "a Timeout\n", "access.log": access_log(9)}
    for name, text in (texts | SCRIPTS | SQL_FILES).items():
        (folder / name).write_text(text)
    (folder / "access.log.1.gz").write_bytes(gzip.compress(access_log(5).encode()))
    return folder


@pytest.fixture(scope="module")
def web_host(files, tmp_path_factory):
    own_folder = "env", "-C", tmp_path_factory.mktemp("web01")  # where a copy with a relative DEST goes
    with Fleet() as fleet:
        yield fleet.start(
            "web01", "--tag", "role=web", "--allow-exec", "--data-dir", files, prefix=own_folder
        ).address


@pytest.fixture
def run(files, tmp_path, web_host):
    shutil.copytree(files, folder := tmp_path / "work")

    def run(*command, asks_web_host):
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        env = os.environ | {"PATH": path, "P2PMR_STORE": str(tmp_path / "store")}
        env |= {"P2PMR_PEER": web_host} if asks_web_host else {}
        done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
        assert done.returncode == 0, f"{command[-1]}\n{done.stderr}"
        return done

    run.folder = folder
    return run


@pages_with(lambda page: blocks(page, "python"))
def test_the_python_examples_run(page, run):
    for text in blocks(page, "python"):
        if ".rb" in text:
            need("ruby")
        if program := re.search(r"^    (\w+)\.run\(\)", text, re.M):  # a later example imports it
            (run.folder / f"{program[1].lower()}.py").write_text(text)
            continue
        asks = text.startswith("client.")
        (run.folder / "example.py").write_text(PRELUDE * asks + text)
        assert run(sys.executable, "example.py", asks_web_host=asks).stderr == ""


@pages_with(runnable)
def test_the_shell_examples_run(page, run, web_host):
    for text in runnable(page):
        if "grpcurl" in text:
            need("grpcurl")
        own_pool = "pool up" in text
        try:
            done = run("sh", "-ec", text.replace("127.0.0.1:7470", web_host), asks_web_host=not own_pool)
        finally:
            if own_pool:
                cli("pool", "down", status=None)
        assert done.stdout or "is done" in done.stderr


@pages_with(lambda page: list(shell_examples(page)))
def test_the_examples_use_commands_and_options_that_exist(page):
    joined = re.sub(
        r"(?<= [\"'])(\n  .*)+", lambda query: query[0].replace("\n", ""), "\n".join(shell_examples(page))
    )
    for line in re.findall(r"^p2pmr (.*?)(?: [|&].*)?$", joined, re.M):
        command, words = commands, shlex.split(line, comments=True)
        while isinstance(command, click.Group):
            command = command.get_command(None, words.pop(0))
        assert command, line
        command.make_parser(click.Context(command, **command.context_settings)).parse_args(words)


def test_links_lead_somewhere():
    def anchors(page):
        titles = re.findall(r"^#+ (.*)", page.read_text(), re.M)
        return [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]

    links = [
        (page.name, page.parent / path if path else page, anchor)
        for page in PAGES
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text())
    ]
    assert links
    assert [
        link for link in links if not link[1].exists() or (link[2] and link[2] not in anchors(link[1]))
    ] == []
