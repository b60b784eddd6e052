"""What the holder of an invitation can have other peers do, and what callers can do through invited peers."""

import json
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import msgspec
import pytest
from issuing import issued
from rpc_calls import connect
from support import TASKS, THOROUGH, Fleet, cli, is_running, own_home, started, statuses, wait_until

import p2pmr
from p2pmr.queries.client import request
from p2pmr.queries.net import mapreduce_pb2 as wire
from p2pmr.queries.net import mapreduce_pb2_grpc as stubs
from p2pmr.queries.node.table import Member, Table
from p2pmr.queries.peer.admission import Admission
from p2pmr.queries.peer.audit import Audit
from p2pmr.queries.peer.journal import Journal
from p2pmr.queries.trust import authority, bundles, keys, signing
from p2pmr.queries.trust.credentials import Credentials
from p2pmr.queries.trust.keyring import Keyring, holder_of

pytestmark = pytest.mark.slow

BUNDLES = {"gate": "gate", "db": "db", "grid1": "grid", "grid2": "grid", "lab1": "lab", "lab2": "lab"}
EVERYONE = sorted(BUNDLES)
ENTRIES = EVERYONE if THOROUGH else ["db", "gate", "grid2", "lab1"]
SURVEYING = """
import os, pathlib, time, p2pmr
class Surveying(p2pmr.Task):
    name = "surveying"
    def survey(self, ctx):
        if ctx.map_arg:
            pathlib.Path(ctx.map_arg, ctx.peer.name).write_text(str(os.getpid()))
            time.sleep(600)
        return [ctx.peer.name]
    def reduce_survey(self, ctx, acc, value): return sorted(acc + value)
    def map(self, ctx): return ctx.survey
    def reduce(self, ctx, acc, value): return acc
"""


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """Two named peers, and two peers of each of two invitations. Each serves one line."""
    folder = tmp_path_factory.mktemp("mixed")
    (folder / "data").mkdir()
    roles = {"gate": "registrar", "db": "peer", "grid": "invitation", "lab": "invitation", "rd": "reader"}
    for name, role in roles.items():
        (folder / f"{name}.toml").write_text(bundles.text_of(issued(role, name)))
    with Fleet() as fleet:
        peers = {}
        for name, bundle in BUNDLES.items():
            (data := folder / "data" / name).mkdir()
            (data / "a.log").write_text("secret\n")
            options = ["--bundle", folder / f"{bundle}.toml", "--data-dir", data, "--tasks", TASKS]
            options += ["--fanout", 2, *(("--join", peers["gate"].address) if peers else ())]
            peers[name] = fleet.start(name, *options, env=own_home(folder / name))
        for peer in peers.values():
            with p2pmr.Client(peer.address) as client:
                wait_until(lambda: [*statuses(client).values()] == ["alive"] * len(peers))
        yield SimpleNamespace(folder=folder, peers=peers)


def client_of(mixed, who, entry, monkeypatch):
    monkeypatch.setenv("P2PMR_HOME", str(mixed.folder / who))
    bundle = mixed.folder / f"{BUNDLES.get(who, who)}.toml"
    return p2pmr.Client(mixed.peers[entry].address, bundle=bundle)


def served_by(result):
    assert not result.missing and all("access refused" in why for why in result.failed.values())
    return [name for name in EVERYONE if name not in result.failed]


@pytest.mark.parametrize("entry", ENTRIES)
def test_an_invited_peer_is_served_by_its_own_invitation_alone(mixed, entry, monkeypatch):
    with client_of(mixed, "grid1", entry, monkeypatch) as client:
        found = client.run("grep", {"pattern": "secret", "paths": ["a.log"]}, partial=True, form="json")
        assert served_by(found) == ["grid1", "grid2"]
        assert sorted(client.run("chain", gen_arg=5, partial=True).value) == ["grid1", "grid2"]
        for task in ("count", "list", "trace", "facts", "find"):
            assert client.run(task).answered == len(EVERYONE)


@pytest.mark.parametrize("entry", ENTRIES)
@pytest.mark.parametrize("who", ["rd", "db"])
def test_whoever_the_authority_issued_is_served_through_any_entry_and_relays(mixed, who, entry, monkeypatch):
    with client_of(mixed, who, entry, monkeypatch) as client:
        assert sorted(client.run("chain", gen_arg=5).value) == EVERYONE
        assert client.run("wordcount", {"paths": ["a.log"]}).answered == len(EVERYONE)
    assert not any(path.read_text().count("\n") > 1 for path in mixed.folder.glob("*/journals/*"))


@pytest.mark.parametrize(
    ("entry", "signs", "served"),
    [("db", False, EVERYONE), ("lab1", False, ["lab1", "lab2"]), ("lab1", True, EVERYONE)],
)
def test_start_needs_a_signature_only_at_an_invited_peer(mixed, entry, signs, served):
    own, asked = (
        bundles.read(mixed.folder / "rd.toml").credentials,
        wire.StartRequest(task_name="chain", gen_arg_json="5"),
    )
    if signs:
        ask = request.signed(request.ask_for("chain", None, {}), own)
        asked = wire.StartRequest(signed_query=ask.encoded, signature=ask.signature, gen_arg_json="5")
    with connect(mixed.peers[entry].address, *own) as channel:
        reply = stubs.MapReduceStub(channel).Start(asked)
    assert (sorted(json.loads(reply.value_json)), reply.complete) == (served, served == EVERYONE)


@pytest.mark.parametrize("entry", ["db", "lab1"])
@pytest.mark.parametrize(("who", "served"), [("grid1", ["grid1", "grid2"]), ("rd", EVERYONE)])
def test_items_and_payloads_have_the_same_limits(mixed, who, served, entry, monkeypatch, tmp_path):
    with client_of(mixed, who, entry, monkeypatch) as client:
        for _ in range(2):  # the second time, a payload says which files are here
            result = client.fetch("a.log", tmp_path / "got", partial=True)
            assert served_by(result) == sorted(path.name for path in tmp_path.glob("got/*")) == served
    assert [counts["same"] for counts in result.value.values()] == [1] * len(served)


def test_a_query_s_id_does_not_fetch_the_value_that_another_caller_got(mixed, monkeypatch):
    with client_of(mixed, "rd", "db", monkeypatch) as client:
        assert client.run("names", on="db", query_id="seen").value == ["db"]
    with client_of(mixed, "grid1", "db", monkeypatch) as client:
        assert "access refused" in client.run("names", on="db", query_id="seen", partial=True).failed["db"]


def test_revoke_fails_while_a_peer_of_that_name_stays_and_says_what_to_revoke(mixed):
    issued("peer", "lab2")  # the host's earlier bundle
    address = mixed.peers["gate"].address
    with p2pmr.Client(address) as client:
        (certificate,) = (member.certificate for member in client.members("lab2"))
    said = cli("credentials", "revoke", "lab2", "--peer", address, status=1).stderr
    assert "lab2 is not shut out" in said and f"`p2pmr credentials revoke {certificate}`" in said
    said = cli("credentials", "revoke", "lab", "--peer", address).stderr
    assert "enrolled with lab stay" in said and certificate in said


class Judge:
    """One peer's admission, with no network."""

    def __init__(self, invitation=None):
        own = issued("peer").credentials
        if invitation:
            registrar, key = authority.Pair(*issued("registrar").registrar[1:]), keys.generate()
            chain = authority.enrol(registrar, invitation, keys.private(key).public_key())
            own = Credentials(own.authority, chain, key)
        self.own, self.caller = own, holder_of(own).caller
        self.me = Member("me", "h:1", 1, certificate=self.caller.identity.name)
        self.admission = Admission(Keyring(own), Journal(None), Audit(None))

    def bars(self, ask, caller, sender):
        judged = (ask.query, ask.encoded, ask.signature, False, caller, sender.caller, self.me)
        return self.admission.verdict(*judged).map_refusal


def test_an_invited_relay_cannot_make_up_or_reuse_a_caller(home):
    named, grid, reader = Judge(), Judge("grid"), issued("reader").credentials
    ask, caller, table = request.ask_for("grep", "x", {}), holder_of(reader).caller, Table().put([grid.me])
    vouched = named.admission.vouched(ask, caller, table)
    assert not named.bars(ask, vouched, grid) and not named.bars(ask, caller, named)
    assert "runs only count, list" in named.bars(ask, caller, grid)
    assert "did not sign" in named.bars(request.ask_for("grep", "y", {}), vouched, grid)

    widened = msgspec.structs.replace(named.admission.vouched(ask, grid.caller, table), invitation="")
    assert "did not sign" in named.bars(ask, widened, grid)
    payload = msgspec.msgpack.encode(caller) + ask.encoded
    by_itself = msgspec.structs.replace(caller, signature=signing.sign(grid.own, signing.ENTRY, payload, 60))
    assert "runs only count, list" in named.bars(ask, by_itself, grid)
    assert "runs only count, list" in named.bars(request.signed(ask, grid.own), caller, grid)

    elsewhere = request.ask_for("grep", "x", {"on": "not me"})
    assert "not in the signed target" in named.bars(request.signed(elsewhere, reader), caller, grid)
    assert "not in the signed target" in named.bars(
        elsewhere, named.admission.vouched(elsewhere, caller, table), named
    )


def test_nothing_is_signed_for_an_open_task_or_in_a_pool_with_no_invited_peer(home):
    named, grid = Judge(), Judge("grid")
    for task, member in (("count", grid.me), ("grep", named.me)):
        ask = request.ask_for(task, None, {})
        assert not named.admission.vouched(ask, named.caller, Table().put([member])).signature


def small_pool(fleet, folder, tasks, invited, *options):
    """Starts the registrar, and these peers of one invitation."""
    for name, role in {"gate": "registrar", "grid": "invitation", "rd": "reader"}.items():
        (folder / f"{name}.toml").write_text(bundles.text_of(issued(role, name)))
    peers = {}
    for name in ("gate", *invited):
        given = ["--bundle", folder / f"{BUNDLES[name]}.toml", "--tasks", tasks]
        given += [*options, "--join", peers["gate"].address] if peers else []
        peers[name] = fleet.start(name, *given, env=own_home(folder / name))
    return SimpleNamespace(folder=folder, peers=peers)


def test_invited_peers_that_only_dial_out_serve_each_other_through_a_named_peer(fleet, tmp_path, monkeypatch):
    pool = small_pool(fleet, tmp_path, TASKS, ["grid1", "grid2"], "--outbound-only")
    for who, served in (("grid1", ["grid1", "grid2"]), ("rd", ["gate", "grid1", "grid2"])):
        with client_of(pool, who, "grid2", monkeypatch) as client:
            wait_until(lambda: client.run("count").value == 3)
            assert sorted(client.run("names", partial=True).value) == served


def test_a_survey_passes_the_guards_of_a_map(fleet, tmp_path, monkeypatch):
    (tmp_path / "task.py").write_text(SURVEYING)
    pool = small_pool(fleet, tmp_path, tmp_path / "task.py", ["grid1"])
    for entry in pool.peers:
        with client_of(pool, "grid1", entry, monkeypatch) as client:
            result = client.run("surveying", partial=True)
            assert result.value == ["grid1"] and "access refused" in result.failed["gate"]
    with client_of(pool, "rd", "grid1", monkeypatch) as client, ThreadPoolExecutor(1) as thread:
        assert client.run("surveying").value == ["gate", "grid1"]
        (held := tmp_path / "held").mkdir()
        asked = thread.submit(client.run, "surveying", str(held), timeout=600)
        wait_until(lambda: len(started(held)) == 2)
        assert str(held) in (tmp_path / "gate/audit/gate/queries.jsonl").read_text()
        monkeypatch.setenv("P2PMR_HOME", str(tmp_path / "home"))
        cli("credentials", "revoke", "rd", "--peer", pool.peers["gate"].address)
        wait_until(lambda: not any(is_running(int(pid)) for (pid,) in started(held).values()))
        assert "revoked" in str(asked.exception())


def test_a_query_that_moves_to_an_invited_entry_peer_is_signed_and_runs_once(fleet, tmp_path):
    pool, held = small_pool(fleet, tmp_path, TASKS, ["grid1", "grid2"]), tmp_path / "held"
    held.mkdir()
    addresses = [pool.peers[name].address for name in ("gate", "grid1")]
    with p2pmr.Client(addresses, bundle=tmp_path / "rd.toml") as client, ThreadPoolExecutor(1) as thread:
        wait_until(lambda: client.run("count").value == 3)
        asked = thread.submit(client.run, "hold", {"folder": str(held)}, on="grid*")
        wait_until(lambda: len(started(held)) == 2)
        pool.peers["gate"].process.kill()
        held.with_suffix(".go").touch()
        assert sorted(asked.result().value) == ["grid1", "grid2"]
    assert [len(pids) for pids in started(held).values()] == [1, 1]
