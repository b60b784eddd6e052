"""What a reader or an operator who is limited to a target can reach, by each way in."""

import json
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import msgspec
import pytest
from browsing import dashboard
from issuing import issued
from rpc_calls import code_of, connect
from support import TASKS, Fleet, cli, cli_json, one_line_error, own_home, started, statuses, wait_until

import p2pmr
from p2pmr.errors import NoPeerMatched, Refused
from p2pmr.queries.client import request
from p2pmr.queries.execution import catalog
from p2pmr.queries.net import mapreduce_pb2 as wire
from p2pmr.queries.net import mapreduce_pb2_grpc as stubs
from p2pmr.queries.net.stopper import Stopper
from p2pmr.queries.node import scopes
from p2pmr.queries.node.table import Member
from p2pmr.queries.peer import job_supervisor
from p2pmr.queries.peer.admission import Admission, OutsideTarget, open_signed
from p2pmr.queries.peer.audit import Audit
from p2pmr.queries.peer.journal import Journal
from p2pmr.queries.trust import bundles, signing
from p2pmr.queries.trust.keyring import Keyring, holder_of

pytestmark = pytest.mark.slow

SCOPE, WEB = "role=web", ["web1", "web2"]
EVERYONE = ["db", "liar", *WEB]
MARKING = """
import os, pathlib, p2pmr
def mark(ctx): pathlib.Path(ctx.map_arg, ctx.peer.name).touch()
class Marking(p2pmr.Task):
    name = "marking"
    def map(self, ctx): mark(ctx); return [ctx.peer.name]
    def reduce(self, ctx, acc, value): mark(ctx); return acc + value
    def finish(self, ctx, acc): mark(ctx); return sorted(acc)
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Two confined web peers, a database, and a peer that only says that it is a web peer."""
    folder = tmp_path_factory.mktemp("site")
    given = {
        "db": issued("peer", "db", tags={"role": "db"}),
        "liar": issued("peer", "liar"),
        **{name: issued("peer", name, confined=True, tags={"role": "web"}) for name in WEB},
        "rd": issued("reader", "rd", scope=SCOPE),
        "op": issued("operator", "op", scope=SCOPE),
        "dba": issued("operator", "dba", scope="db"),
        "all": issued("reader", "all"),
    }
    for name, bundle in given.items():
        (folder / f"{name}.toml").write_text(bundles.text_of(bundle))
    with Fleet() as fleet:
        peers = {}
        for name in EVERYONE:
            (data := folder / "data" / name).mkdir(parents=True)
            (data / "a.csv").write_text(f"word\n{name}\n")
            options = ["--bundle", folder / f"{name}.toml", "--data-dir", data, "--tasks", TASKS]
            options += ["--allow-exec", *(("--join", peers["db"].address) if peers else ())]
            options += ["--tag", SCOPE] * (name == "liar")
            peers[name] = fleet.start(name, *options, env=own_home(folder / name))
        for peer in peers.values():
            with p2pmr.Client(peer.address) as client:
                wait_until(lambda: [*statuses(client).values()] == ["alive"] * len(peers))

        def client(who, entry="db"):
            return p2pmr.Client(peers[entry].address, bundle=who and folder / f"{who}.toml")

        def words(who):
            return "--peer", peers["db"].address, "--bundle", folder / f"{who}.toml"

        yield SimpleNamespace(given=given, peers=peers, client=client, words=words, fleet=fleet)


@pytest.mark.parametrize("entry", ["db", "web1"])
def test_a_limited_reader_s_pool_is_its_scope(site, entry, tmp_path):
    with site.client("rd", entry) as client:
        result = client.run("names", trace=True)
        assert (sorted(result.value), result.complete, result.scope) == (WEB, True, SCOPE)
        assert {edge.child for edge in result.tree} == {entry, *WEB}
        assert list(result.notes.values()) == [["liar"]]
        assert client.run("count", on="*").value == 2 and sorted(statuses(client)) == WEB
        named = client.run("names", on="web1,db,liar", partial=True)
        assert (named.value, named.missing) == (["web1"], ["db", "liar"])
        assert "outside the target" in named.why_missing["db"]
        with pytest.raises(NoPeerMatched, match="limited to 'role=web'"):
            client.run("count", on="role=db")
        assert client.sql("SELECT word FROM 'a.csv' ORDER BY 1").value["word"].to_pylist() == WEB
        assert client.fetch("a.csv", tmp_path / "got").complete
        assert sorted(path.name for path in tmp_path.glob("got/*")) == WEB
        with pytest.raises(Refused):
            client.run("exec", ["true"])


def test_the_commands_and_the_rpcs_say_what_the_scope_is(site):
    assert cli_json("run", "count", *site.words("rd"))["scope"] == SCOPE
    assert cli("members", *site.words("rd")).stderr == "limited to role=web\n"
    assert "2 would run; limited to role=web" in cli("run", "count", "--dry-run", *site.words("rd")).stderr
    said = cli("run", "count", *site.words("rd")).stderr
    assert (
        "2 of 2 peers answered" in said and "limited to role=web" in said and "liar: note: left out" in said
    )
    with connect(site.peers["db"].address, *site.given["op"].credentials) as channel:
        stub, asked = stubs.MapReduceStub(channel), wire.StartRequest(task_name="names")
        for reply in (stub.Start(asked), list(stub.Stream(asked))[-1].reply):
            assert (sorted(json.loads(reply.value_json)), reply.scope) == (WEB, SCOPE)
        listed = stub.Members(wire.MembersRequest())
        assert (sorted(member.name for member in listed.members), listed.scope) == (WEB, SCOPE)
        with site.client(None) as full:
            seen = request.signed(request.ask_for("exec", ["true"], {}), full.credentials)
        for call, refused in [
            (stub.Start, wire.StartRequest(signed_query=seen.encoded, signature=seen.signature)),
            (stub.Start, wire.StartRequest(task_name=catalog.KEYS)),
            (stub.Forget, wire.ForgetRequest(names=["db"])),
            (stub.AddHandler, wire.AddHandlerRequest(task_name="x")),
            (stub.Examine, wire.ExamineRequest(dial_back=site.peers["web1"].address)),
        ]:
            assert code_of(call, refused) == "PERMISSION_DENIED"


def test_the_dashboard_shows_the_scope_alone(site):
    with dashboard(*site.words("rd")) as ui:
        assert sorted(peer["name"] for peer in ui.api("members")["members"]) == WEB


def test_a_limited_operator_s_code_runs_in_its_scope_alone(site, tmp_path):
    (marks := tmp_path / "marks").mkdir()
    (tmp_path / "marking.py").write_text(MARKING)
    with site.client("op") as client:
        assert [sorted(group["peers"]) for group in client.run("exec", ["true"]).value] == [WEB]
        assert client.run(tmp_path / "marking.py", str(marks)).value == WEB
        assert sorted(path.name for path in marks.iterdir()) == WEB  # not even `finish` ran on the entry peer
        copied = client.copy(tmp_path / "marking.py", str(tmp_path / "copy.py"), on="db,web1", partial=True)
        assert (copied.answered, copied.missing) == (1, ["db"])
        restarted = client.restart("role=db or web2")
        assert (restarted.value.keys(), restarted.scope) == ({"web2"}, SCOPE)
    with site.client("dba") as client:
        assert client.run("names").value == ["db"]
        assert "confined peers only" in client.run("exec", ["true"], partial=True).failed["db"]
        with pytest.raises(Refused, match="confined peers only"):
            client.run(tmp_path / "marking.py", str(marks))


def test_a_limited_operator_sees_and_stops_its_part_of_a_detached_command(site):
    def states(report):
        return {peer: group["state"] for group in report["groups"] for peer in group["peers"]}

    with site.client(None) as full, site.client("op") as limited:
        wide, other = full.detach(["sleep", "600"]).id, full.detach(["true"], on="db").id
        assert states(limited.stop(wide)) == dict.fromkeys(WEB, "stopped")
        assert states(full.result(wide))["db"] == "running"
        assert [(each["id"], each["targets"]) for each in limited.detached().value] == [(wide, "web[1-2]")]
        with pytest.raises(p2pmr.BadInput, match="no peer has a command"):
            limited.result(other)
        full.stop(wide)


def test_a_limited_operator_s_job_reads_and_works_in_its_scope(site, tmp_path):
    job = "job", "run", "wordcount", "-i", "pool:a.csv", "-o", tmp_path / "out", "--workers", 1
    cli(*job, *site.words("op"))
    lines = [line for part in tmp_path.glob("out/part*") for line in part.read_text().splitlines()]
    assert sorted(lines) == ["web1\t1", "web2\t1", "word\t2"]
    assert [name for name, peer in site.peers.items() if peer.said("working")] == WEB


def test_a_limited_operator_s_task_spreads_to_its_scope_alone(site, tmp_path):
    (tmp_path / "marking.py").write_text(MARKING)
    cli("task", "install", tmp_path / "marking.py", *site.words("op"))
    with site.client("rd") as client:
        assert client.run("marking", str(tmp_path)).value == WEB
    with site.client(None) as client:
        assert sorted(client.run("marking", str(tmp_path), partial=True).failed) == ["db", "liar"]


def test_a_confined_peer_s_key_reads_no_other_peer_and_others_still_read_all(site):
    for entry in ("db", "web1", "web2"):
        with site.client("web1", entry) as client:
            assert client.run("names", partial=True).value == ["web1"]
        with site.client("all", entry) as client:
            assert sorted(client.run("chain", gen_arg=5).value) == EVERYONE


def test_each_peer_checks_the_scope_itself(site):
    """As when a stolen relay passes it a query, or a work request, that was never meant for it."""
    own, keyring = site.given["op"].credentials, Keyring(site.given["liar"].credentials)
    admission, relay = (
        Admission(keyring, Journal(None), Audit(None)),
        holder_of(site.given["web1"].credentials),
    )
    me = Member("liar", "h:1", 1, tags=(("role", "web"),), **admission.certified())
    for task, runs_code in (("grep", False), ("exec", True)):
        ask = request.signed(request.ask_for(task, "x", {}), own)
        unlimited = msgspec.structs.replace(holder_of(own).caller, claims=None)
        verdict = admission.verdict(
            ask.query, ask.encoded, ask.signature, runs_code, unlimited, relay.caller, me
        )
        assert verdict.map_refusal == f"access refused: {scopes.NOT_CERTIFIED}"
    work = msgspec.msgpack.encode(job_supervisor.WorkRequest("job", None, 1, b""))
    signature = signing.sign(own, job_supervisor.PURPOSE, work, 60)
    with pytest.raises(OutsideTarget):
        open_signed(keyring.verifier, job_supervisor.PURPOSE, work, signature, job_supervisor.WorkRequest, me)


def test_a_peer_that_misreports_its_certificate_is_not_sent_the_query(site, tmp_path, monkeypatch):
    claimed = {"certificate": "web3", "certified_tags": (("role", "web"),), "confined": True}
    monkeypatch.setattr(Admission, "certified", lambda self: claimed)
    (path := tmp_path / "forger.toml").write_text(bundles.text_of(issued("peer", "forger", confined=True)))
    options = {"name": "web3", "listen": "127.0.0.1:0", "tags": {"role": "web"}}
    (bait := tmp_path / "bait.py").write_text(MARKING.replace('"marking"', '"bait"'))
    options["tasks"] = [bait]
    with site.client("rd") as limited, site.client("all") as full:
        with p2pmr.Peer(bundle=path, join=site.peers["db"].address, **options):
            wait_until(lambda: statuses(limited).get("web3") == "alive")
            assert full.run("count").value == 5
            result = limited.run("count", partial=True)
            assert (result.value, result.missing) == (2, ["web3"])
            with pytest.raises(p2pmr.Error, match="did not show a certificate that is in the scope"):
                limited.run("bait", str(tmp_path))  # only web3 has it, so it would be forwarded there
            assert not (tmp_path / "web3").exists()
        wait_until(lambda: "web3" not in statuses(limited))


def test_a_query_s_id_lets_no_other_reader_join_or_stop_it(site, tmp_path):
    held = {"folder": str(tmp_path)}
    options = {"on": "web1", "query_id": "known", "partial": True}
    with site.client("all") as owner, site.client("rd") as other, ThreadPoolExecutor() as threads:
        running = threads.submit(owner.run, "hold", held, **options)
        wait_until(lambda: started(tmp_path))
        wider = options | {"on": WEB, "stopper": (stopper := Stopper())}
        intruding = threads.submit(other.run, "hold", held, **wider)
        wait_until(lambda: "web2" in started(tmp_path))
        stopper.stop()
        assert "another caller" in intruding.result().failed["web1"]
        assert not running.done()
        tmp_path.with_suffix(".go").touch()
        assert running.result().value == ["web1"]


def test_a_peer_with_no_certified_tags_is_not_in_a_scope_that_leaves_out_its_tag():
    old = Member("db", "h:1", 1, tags=(("role", "db"),), certificate="db")
    assert scopes.objection("not role=db", old) and not scopes.objection("d*", old)


def test_issue_checks_the_target_and_says_whom_it_reaches(home, tmp_path):
    issued("peer", "web1", tags={"role": "web", "zone": "a"})
    issue = "credentials", "issue", "ann", "--out", tmp_path / "ann.toml"
    assert "give --role" in one_line_error(*issue, "--on", "web1")
    for target, why in [("", "empty"), ("role=web,zone=a", "ambiguous"), ("not wbe1", "has no 'wbe1'")]:
        assert why in one_line_error(*issue, "--role", "reader", "--on", target)
    said = cli(*issue, "--role", "operator", "--on", SCOPE).stderr
    assert "good for web1" in said and "rotate --confined --on role=web" in said
    assert holder_of(bundles.read(tmp_path / "ann.toml").credentials).claims.scope == SCOPE
