"""Tab completion, by keys that are typed into real shells."""

import os
import socket
import subprocess
import sys
import termios
from pathlib import Path

import pytest
from support import TASKS, Fleet, cli, cli_json, need, wait_until

ODD = """it's "a" $(touch ran) `touch ran`; \\ [1], b:c!"""
SHELLS = {
    "bash": (["bash", "--norc", "-i"], 'eval "$(p2pmr completion bash)"'),
    "zsh": (
        ["zsh", "-f", "-i"],
        'bindkey -e; autoload compinit; compinit -uD; eval "$(p2pmr completion zsh)"',
    ),
    "fish": (["fish", "--no-config", "-i"], "p2pmr completion fish | source"),
}


@pytest.fixture(scope="module")
def named(tmp_path_factory):
    """A pool, a detached command and a job, which the environment leads to."""
    folder = tmp_path_factory.mktemp("named")
    (folder / "lines.txt").write_text("one\n")
    with Fleet() as fleet, pytest.MonkeyPatch.context() as patch:
        tags = ("--tag", "role=web", "--tag", f"odd={ODD}", "--tag", "any=*")
        web = fleet.start("web01", *tags, "--allow-exec", "--tasks", TASKS)
        patch.setenv("P2PMR_PEER", web.address)
        patch.setenv("P2PMR_COMPLETION_TIMEOUT", "60")
        patch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
        patch.chdir(folder)
        command = cli("exec", "--detach", "--no-stdin", "true").stdout.strip()
        job = cli("job", "submit", "wordcount", "-i", "lines.txt", "-o", "out", "--store", "store")
        yield {"peer": web.address, "command": command, "job": job.stdout.strip()}


def offers(line, **env):
    done = cli("completion", "fish", "--line", line, env=os.environ | env)
    assert done.stderr == ""
    return [offer.partition("\t")[0] for offer in done.stdout.splitlines()[1:]]


def after_tab(shell, lines, home):
    """The words that the shell makes of each line, once Tab has been pressed at its end."""
    need(shell)
    (home / "record").write_text(f'#!/bin/sh\nshift\nprintf "%s\\n" "$@" "" >> {home}/words\n')
    (home / "words").touch()
    command, setup = SHELLS[shell]
    keyboard, terminal = os.openpty()
    env = os.environ | {"HOME": str(home), "TERM": "dumb"}
    process = subprocess.Popen(
        ["setsid", "--ctty", *command], stdin=terminal, stdout=terminal, stderr=terminal, env=env
    )
    screen = subprocess.Popen(["cat"], stdin=keyboard, stderr=subprocess.DEVNULL)  # shown if the test fails

    def recorded():
        return [words.split("\n") for words in (home / "words").read_text().split("\n\n")[:-1]]

    try:
        os.write(keyboard, f"{setup}; sh ~/record - ready\n".encode())
        for count, line in enumerate(lines, 1):
            wait_until(lambda count=count: len(recorded()) == count)
            # Until the line editor has the terminal again, the kernel would act on the keys itself.
            wait_until(lambda: not termios.tcgetattr(terminal)[3] & termios.ICANON)
            os.write(keyboard, f"p2pmr {line}\t\x01sh ~/record \n".encode())
        wait_until(lambda: len(recorded()) > len(lines))
        return recorded()[1:]
    finally:
        for each in (process, screen):
            each.kill()
            each.wait()
        os.close(keyboard)
        os.close(terminal)


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes_in_a_real_shell(shell, named, tmp_path):
    (odd,) = offers("p2pmr exec --on od")
    last_words = {
        "memb": "members",
        f"exec --peer {named['peer']} --on=db,w": "--on=db,web01",
        "exec --on 'web01 and role=": "web01 and role=web",
        "exec --on odd=": odd,
        "exec --on 'od": odd,
        'exec --on "od': odd,
        "exec --on lin": "lin",
        "run wordc": "wordcount",
        "run --local 2 wordcount lin": "lines.txt",
        "job status --store store ": named["job"],
    }
    completed = after_tab(shell, last_words, tmp_path)
    assert {line: words[-1] for line, words in zip(last_words, completed, strict=True)} == last_words
    assert not os.path.exists("ran")


def test_each_target_that_is_offered_matches_its_peer(named):
    odd, *others = offers("p2pmr exec --on ")
    assert others == ["role=web", "web01"]
    assert [member["tags"]["odd"] for member in cli_json("members", "--on", odd)] == [ODD]


def test_the_names_come_from_the_pool_or_else_from_this_host(named):
    assert offers("p2pmr stop ") == [named["command"]]
    assert offers("p2pmr forget w") == ["web01"]
    assert offers("p2pmr run hol") == ["hold", "hold-with-args"]
    assert offers("p2pmr run --local 2 h") == ["histogram"]
    assert offers("p2pmr job run s") == ["sort"]


@pytest.mark.parametrize("words", ["exec --peer {} --on ", "job rm --store redis://{}/0 "])
def test_a_server_that_never_answers_gives_nothing(words):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        line = "p2pmr " + words.format(f"127.0.0.1:{silent.getsockname()[1]}")
        assert offers(line, P2PMR_COMPLETION_TIMEOUT="0.2") == []


def test_tab_makes_no_store(aws, tmp_path):
    from p2pmr.jobs.stores import may_exist, open_stores

    for store in (aws, tmp_path / "absent"):
        assert offers(f"p2pmr job status --store {store} ", P2PMR_COMPLETION_TIMEOUT="60") == []
        assert not may_exist(store)
        open_stores(store).status.scan("index", "")
        assert may_exist(store)


def test_the_completion_of_click_works_too(named):
    asked = {"_P2PMR_COMPLETE": "bash_complete", "COMP_WORDS": "p2pmr exec --on w", "COMP_CWORD": "3"}
    assert cli(env=os.environ | asked).stdout.startswith("plain,web01\n")


def test_tab_stores_no_credentials(tmp_path):
    for line in ("p2pmr exec --on ", "p2pmr credentials revoke "):
        assert offers(line, P2PMR_HOME=str(tmp_path)) == []
    assert not (tmp_path / "credentials").exists()


def test_a_task_in_place_of_a_command_leads_to_run():
    assert "`p2pmr run top`" in cli("top", "access.log", status=2).stderr
