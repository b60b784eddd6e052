"""`p2pmr exec --script`."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import P2PMR, cli, need, one_line_error, wait_until

import p2pmr
from p2pmr.process import scripts

GREET = '#!/bin/sh -e\nif true; then\n  echo "$(basename "$0") $# $2"\nfi\n'


@pytest.fixture(scope="module")
def pool():
    with p2pmr.LocalPool(4) as pool:
        yield pool


@pytest.mark.parametrize(
    "script",
    [
        GREET,
        GREET.replace("\n", "\r\n"),
        GREET.replace("\n", "\r"),
        GREET.replace("\n", "\r\n").replace("\r\n", "\n", 1),
        GREET.replace("\n", "\r\n").encode("utf-8-sig"),
        GREET.replace("\n", "\r\n").encode("utf-16"),
        GREET.partition("\n")[2].encode("utf-8-sig"),
        f"#! {sys.executable} -S\nimport sys\nprint('greet', len(sys.argv) - 1, sys.argv[2])",
        GREET.encode() + b"exit\n\0\r\n",
    ],
    ids=["LF", "CRLF", "CR", "mixed", "BOM", "UTF-16", "no #!", "Python", "archive"],
)
def test_a_script_runs_however_it_was_saved(client, script):
    (group,) = client.run("exec", {"script": script, "command": ["a/greet", "-x", "b c"]}, on="p1").value
    assert (group["exit_code"], group["stdout"], group["stderr"]) == (0, "greet 2 b c\n", "")


def test_a_binary_runs_and_a_missing_interpreter_is_named(client):
    binary = {"script": Path(shutil.which("echo")).read_bytes(), "command": ["echo", "hi"]}
    assert [group["stdout"] for group in client.run("exec", binary).value] == ["hi\n"]
    (group,) = client.run("exec", {"script": "#!/no/such\n", "command": ["x"]}).value
    assert (group["exit_code"], group["stderr"]) == (127, "/no/such: No such file or directory\n")


def test_it_composes_with_input_live_output_batches_and_targets(pool, tmp_path):
    (script := tmp_path / "my script").write_text('echo "$1 $(cat)"')
    options = ("--peer", pool.addresses[0], "--stdin", "--live", "--batch", 1, "--on", "p[1-2]")
    done = cli("exec", *options, "--script", script, "--", "-v", input="in")
    assert done.stdout == "p1: -v in\np2: -v in\n"


def test_mistakes_are_refused(client, tmp_path):
    with pytest.raises(p2pmr.BadInput, match=r"the script with the input is past .* `p2pmr copy`"):
        client.detach({"command": ["x"], "script": b"#" * (9 << 20), "stdin": b"x" * (9 << 20)})
    (script := tmp_path / "big").write_bytes(b"#" * ((15 << 20) + 1))
    assert "limit of 15 MiB; send it with `p2pmr copy`" in one_line_error("exec", "--script", script)
    assert "No such file" in one_line_error("exec", "--script", tmp_path / "none")
    assert "takes no --shell" in one_line_error("exec", "--shell", "--script", script)
    assert "before the command" in one_line_error("exec", "--script", script, "arg", "--on", "p1")


def test_a_script_is_audited_private_and_gone_also_after_a_kill(fleet, home, tmp_path):
    peer = fleet.start("a", "--allow-exec")
    (script := tmp_path / "s.sh").write_text('# hunter2\nstat -c %a "$0" "${0%/*}"; echo "$0"; sleep $1')
    words = ("exec", "--peer", peer.address, "--script", script)
    *modes, path = cli(*words, 0).stdout.split()[-3:]
    assert (modes, Path(path).parents[1]) == (["700", "700"], home / "scripts")
    assert not os.listdir(home / "scripts")
    audited = (home / "audit/a/commands.jsonl").read_text()
    assert (
        json.loads(audited)["arguments"]["script_sha256"] == hashlib.sha256(script.read_bytes()).hexdigest()
    )
    assert "hunter2" not in audited + peer.log.read_text()
    with subprocess.Popen([*P2PMR, *words, "99"], stdin=subprocess.DEVNULL) as caller:
        wait_until(lambda: list(home.glob("scripts/*/s.sh")))
        peer.process.kill()
        wait_until(lambda: not os.listdir(home / "scripts"))
        caller.kill()


def test_only_scripts_that_nobody_runs_are_swept(home):
    (left := home / "scripts/old").mkdir(parents=True)
    (left / "s.sh").touch()
    with scripts.command_for(b"true", "s.sh") as (_, path):
        scripts.remove_leftovers()
        assert (left.exists(), os.path.exists(path)) == (False, True)


@pytest.mark.parametrize("mount", ["noexec", "ro"])
def test_scripts_and_binaries_run_from_a_home_that_is_noexec_or_read_only(home, mount):
    need("unshare")
    if os.geteuid():
        pytest.skip("mounting needs root")
    home.mkdir()
    program = """
import shutil, subprocess
from p2pmr.process.scripts import command_for
for script in (b'#!/bin/sh\\necho $1', open(shutil.which('echo'), 'rb').read()):
    with command_for(script, 'echo') as words:
        subprocess.run([*words, 'hi'], check=True)
"""
    mounted = f'mount -t tmpfs -o {mount} none "$P2PMR_HOME" && TMPDIR=$P2PMR_HOME exec "$@"'
    words = ["unshare", "--mount", "sh", "-c", mounted, "sh", sys.executable, "-c", program]
    assert subprocess.check_output(words) == b"hi\nhi\n"


def test_a_script_from_a_pipe_whose_equal_errors_are_one_group(pool):
    command = [*P2PMR, "exec", "--peer", pool.addresses[0], "--json", "--script", "-", "x"]
    done = subprocess.run(command, input='echo "$0: no $1" >&2', text=True, capture_output=True)
    [group] = json.loads(done.stdout)["value"]
    assert (done.returncode, len(group["peers"]), group["stderr"]) == (0, 4, "script: no x\n")
