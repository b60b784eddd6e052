"""Restarts and rolling upgrades, of real peers that each have an environment of their own."""

import asyncio
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import wheels
from support import Fleet, cli, cli_json, one_line_error, statuses, thorough, wait_until

import p2pmr

pytestmark = pytest.mark.slow

PACKAGES = '"$(echo "${P2PMR_PYTHON%/bin/*}"/lib/*/site-packages)"'
PASSES_ONLY_THE_CHECK = """
import os, pathlib
import p2pmr

if (doomed := pathlib.Path(os.environ["DOOMED"])).exists():
    assert not doomed.read_text()
    doomed.write_text("checked")

class Zero(p2pmr.Task):
    name = "zero"
    map = reduce = lambda *_: 0
"""


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    """Two peers of 0.2.0. The tests that use them go in order, and `a` is the entry peer."""
    folder, peers = tmp_path_factory.mktemp("hosts"), {}
    old, _ = (wheels.build(version, folder) for version in ("0.2.0", "0.2.1"))
    with Fleet() as fleet, pytest.MonkeyPatch.context() as patch:
        for name in "ab":
            python = wheels.install(old, folder / name)
            # The fleet's own Python is left out of the command.
            prefix = ["env", "-C", folder / name, "sh", "-c", 'shift; exec "$0" "$@"', python]
            options = ["--allow-exec", "--ephemeral", "--data-dir", folder / name]
            options += ["--join", peers["a"].address] if peers else []
            peers[name] = fleet.start(name, *options, prefix=prefix, env=wheels.NO_INDEX)
        patch.setenv("P2PMR_PEER", peers["a"].address)
        patch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
        wait_until(lambda: len(versions()) == 2)
        yield folder, peers


def versions():
    return {member["name"]: member["version"] for member in cli_json("members")}


def roll(script, *options, status):
    words = ("exec", "--batch", 1, "--stop-on-error", "--restart", "--shell", "--no-stdin", *options)
    return json.loads(cli(*words, "--json", "--", script, status=status).stdout)


def test_a_pool_is_upgraded_by_the_manual_and_survives_what_goes_wrong(hosts):
    folder, peers = hosts
    assert versions() == {"a": "0.2.0", "b": "0.2.0"}
    done = subprocess.run(["sh", "-ec", wheels.recipe()], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert all(f"{name}: note: restarted, with p2pmr 0.2.1" in done.stderr for name in peers)
    assert versions() == {"a": "0.2.1", "b": "0.2.1"}
    assert [peer.process.poll() for peer in peers.values()] == [None, None]
    assert cli_json("run", "grep", "-c", "^home", "pyvenv.cfg")["answered"] == 2

    # A restart would end a detached command, which can still be stopped once p2pmr is replaced.
    stated = f"{PACKAGES}/p2pmr/common/__init__.py"
    command = cli("exec", "--on", "a", "--detach", "--no-stdin", "sleep", 600).stdout.strip()
    assert f"would end the detached command {command}" in roll(f"touch {stated}", status=1)["failed"]["a"]
    assert cli_json("result", command, status=4)["state"] == "running"
    cli("stop", command)

    # A release that cannot start halts the rollout, and leaves its host within reach.
    halted = roll(f"cp {stated} kept; echo 'VERSION = \"9\"; import absent' >> {stated}", status=1)
    why = "not restarted, since it would not start again: ModuleNotFoundError: No module named 'absent'"
    assert (halted["failed"], halted["skipped"]) == ({"a": why}, ["b"])
    assert versions() == {"a": "0.2.1", "b": "0.2.1"}
    mixed = cli_json("run", "--peer", peers["b"].address, "grep", "-c", "^home", "pyvenv.cfg", status=1)
    assert list(mixed["failed"]) == ["a"] and "exec --restart --on a`" in mixed["failed"]["a"]
    assert cli_json("run", "count")["value"] == 2
    why = cli_json("run", "--peer", peers["b"].address, "trace", status=1)["failed"]["a"]
    assert why == "p2pmr was replaced on disk after the peer started; restart the peer"
    assert roll(f"cp kept {stated}", "--on", "a", status=0)["notes"] == {"restarted, with p2pmr 0.2.1": ["a"]}


@thorough
def test_with_another_protocol_the_halves_miss_each_other_until_the_last_peer_has_it(hosts):
    folder, _ = hosts
    change = f"sed -i.old 's/^VERSION = /VERSION = 10 + /' {PACKAGES}/p2pmr/queries/net/protocol.py"
    note = f"restarted, with p2pmr {versions()['a']}; it speaks another protocol now"
    assert roll(change, "--on", "not a", status=0)["notes"] == {note: ["b"]}
    assert cli_json("run", "count", status=1)["missing"] == ["b"]
    assert roll(change, "--on", "a", status=0)["notes"] == {note: ["a"]}
    count = [folder / "b/bin/p2pmr", "run", "count"]
    wait_until(lambda: subprocess.run(count, capture_output=True, text=True).stdout == "2\n")


def test_a_peer_that_does_not_come_back_fails_and_halts_the_rollout(fleet, tmp_path, monkeypatch):
    (tmp_path / "tasks.py").write_text(PASSES_ONLY_THE_CHECK)
    c = fleet.start("c", "--allow-exec")
    options = ("--allow-exec", "--ephemeral", "--join", c.address, "--tasks", tmp_path / "tasks.py")
    a = fleet.start("a", *options, env={"DOOMED": str(tmp_path / "doomed")})
    monkeypatch.setenv("P2PMR_PEER", c.address)
    wait_until(lambda: len(versions()) == 2)
    halted = roll('touch "$DOOMED"', "--timeout", 12, status=1)
    assert halted["failed"] == {"a": "it did not come back within 12 s (stopped)"}
    assert (halted["answered"], halted["skipped"]) == (0, ["c"])
    assert a.process.wait() != 0 and not c.said("restarting")


def test_the_peers_of_a_local_pool_restart_where_their_command_succeeded(home):
    with p2pmr.LocalPool(2) as pool, p2pmr.Client(pool.addresses[0]) as client:
        words = ("exec", "--peer", pool.addresses[0], "--restart", "--shell", "--no-stdin", "--json")
        ran = json.loads(cli(*words, "test $P2PMR_PEER_NAME = p0", status=1).stdout)
        assert ran["notes"] == {f"restarted, with p2pmr {p2pmr.__version__}": ["p0"]}
        assert client.restart().value == {"p0": p2pmr.__version__, "p1": p2pmr.__version__}
        wait_until(lambda: statuses(client) == {"p0": "alive", "p1": "alive"})
        assert sorted(member.address for member in client.members()) == sorted(pool.addresses)
        assert client.run("count").value == 2


def test_a_peer_inside_a_program_is_not_restarted(home):
    async def restart():
        async with p2pmr.AsyncClient(peer.address) as client:
            return await client.restart()

    with p2pmr.Peer("127.0.0.1:0", name="own", allow_exec=True) as peer:
        assert "in another program" in asyncio.run(restart()).failed["own"]


def test_check_tries_the_settings_and_starts_nothing(home):
    assert p2pmr.__version__ in cli("peer", "--check").stdout
    assert "not a folder" in one_line_error("peer", "--check", "--data-dir", home / "absent")
    assert "--restart" in one_line_error("exec", "--detach", "--restart")
