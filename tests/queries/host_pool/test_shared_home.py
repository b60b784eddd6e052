"""Peers that are started by hand in one home have a name and a key each."""

import os

import pytest
from support import cli, cli_json, need, one_line_error

from p2pmr.queries.trust import enrolments

pytestmark = pytest.mark.slow


def on_host(name):
    need("unshare")
    if os.geteuid():
        pytest.skip("making namespaces needs root")
    return {"prefix": ("unshare", "--uts", "sh", "-c", f'hostname {name} && exec "$@"', "sh")}


def name_of(peer):
    return peer.said(r"(\S+) is ready")[1]


def stop(peer):
    peer.process.terminate()
    peer.process.wait()


def test_invited_peers_each_keep_their_own_name(home, fleet, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cli("credentials", "init")
    cli("credentials", "issue", "gate", "--role", "registrar")
    gate = fleet.start(None, "--bundle", "gate.toml")
    cli("credentials", "invite", "grid", "--join", gate.address, "--hours", "1e-9")
    os.rename("grid.toml", "expired.toml")
    cli("credentials", "invite", "grid", "--join", gate.address)

    def boot(host, invitation="grid.toml"):
        return fleet.start(None, "--bundle", invitation, **on_host(host))

    first = boot("old-name")
    refusal = one_line_error("peer", "--bundle", "expired.toml", status=3, **on_host("a"))
    assert "expired at" in refusal
    stop(first)
    renamed = boot("a", "expired.toml")
    assert name_of(renamed) == name_of(first)
    stop(renamed)

    peers = [boot("b"), boot("b"), boot("a")]
    assert len({name_of(peer) for peer in peers}) == 3 and name_of(peers[2]) == name_of(first)
    assert cli_json("run", "count", "--peer", gate.address)["value"] == 4


def test_peers_of_one_process_do_not_share_an_enrolment_and_the_first_takes_an_old_one(home):
    (old := home / "enrolled/grid.json").parent.mkdir(parents=True)
    old.write_text("of 0.1.0")
    with enrolments.claimed("grid", True) as one, enrolments.claimed("grid", True) as other:
        assert one.read_text() == "of 0.1.0" and not other.exists()
    with enrolments.claimed("grid", True) as again:
        assert again == one == enrolments.of_this_host("grid")


def test_each_host_without_a_bundle_has_its_own_key(home, fleet):
    first = fleet.start("first", **on_host("a"))
    other = fleet.start("other", "--join", first.address, **on_host("b"))
    stored = (home / "credentials/hosts/b.json").read_text()
    assert (home / "credentials/peer.key").read_text().splitlines()[2] not in stored
    stop(other)
    fleet.start("other", "--join", first.address, **on_host("b"))
    assert (home / "credentials/hosts/b.json").read_text() == stored
    members = cli_json("members", "--peer", first.address)
    assert {member["name"]: member["certificate"] for member in members} == {"first": "a", "other": "b"}
