"""Who is refused, what needs a signature, and what a stolen peer's key cannot do."""

import dataclasses
import hashlib
import json
import os
import queue
import re
import shlex
import subprocess
import time
from datetime import timedelta

import grpc
import msgspec
import pytest
from cryptography.hazmat.primitives import hashes
from google.protobuf import descriptor_pb2
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc
from issuing import YEAR, issued
from rpc_calls import code_of, connect
from support import ROOT, cli, cli_json, is_running, need, one_line_error, statuses, wait_until

import p2pmr
from p2pmr import values
from p2pmr.queries import certificate_admin
from p2pmr.queries.client import request as calling
from p2pmr.queries.execution import catalog, shipping
from p2pmr.queries.net import mapreduce_pb2 as wire
from p2pmr.queries.net import mapreduce_pb2_grpc as stubs
from p2pmr.queries.net import protocol
from p2pmr.queries.node import messages
from p2pmr.queries.node.query import Query, decode_query
from p2pmr.queries.peer import journal
from p2pmr.queries.trust import authority, bundles, certificates, credentials, keys, revocations, signing
from p2pmr.queries.trust.credentials import Credentials
from p2pmr.queries.trust.issuing import Issuer
from p2pmr.queries.trust.keyring import Keyring, holder_of
from p2pmr.queries.trust.roles import Identity

pytestmark = pytest.mark.slow


def methods_by_reflection(channel):
    def ask(**request):
        call = reflection_pb2_grpc.ServerReflectionStub(channel).ServerReflectionInfo
        (reply,) = call(iter([reflection_pb2.ServerReflectionRequest(**request)]))
        return reply

    for listed in ask(list_services="").list_services_response.service:
        file = ask(file_containing_symbol=listed.name).file_descriptor_response.file_descriptor_proto[0]
        for service in descriptor_pb2.FileDescriptorProto.FromString(file).service:
            if listed.name.endswith(f".{service.name}"):
                yield from (f"/{listed.name}/{method.name}" for method in service.method)


def test_every_rpc_refuses_whoever_may_not_call_it(host, tmp_path, monkeypatch):
    address, root = host("a").address, credentials.load("client").authority
    with connect(address, *credentials.load("client")) as channel:
        methods = set(methods_by_reflection(channel))
    assert {"/mapreduce.Overlay/Link", "/grpc.health.v1.Health/Watch", "/mapreduce.MapReduce/Enrol"} < methods

    def codes(channel):
        def code(method):
            call = channel.stream_stream(method)(iter([b""]), timeout=30)
            try:
                next(call, None)
            except grpc.RpcError as error:
                return error.code().name
            call.cancel()
            return "OK"

        return {method.rpartition("/")[2]: code(method) for method in methods}

    def allowed(*files, refusal="PERMISSION_DENIED"):
        with connect(address, *files) as channel:
            return {method for method, code in codes(channel).items() if code != refusal}

    reading = {
        "Start",
        "Stream",
        "Send",
        "Run",
        "Members",
        "Tasks",
        "Examine",
        "Check",
        "List",
        "Watch",
        "ServerReflectionInfo",
    }
    assert allowed(*issued("reader").credentials) == reading
    assert allowed(*issued("peer").credentials) == reading | {"Link"}
    assert allowed(*issued("operator").credentials) == reading | {"Forget", "AddHandler"}
    assert allowed(*issued("invitation").credentials) == {"Examine", "Enrol"}

    registrar = issued("registrar").registrar
    forged = authority.issue(authority.Pair(*registrar[1:]), Identity("operator", "mallory"))
    assert allowed(root, forged.certificate + registrar.certificate, forged.key) == set()
    assert allowed(*issued("operator", "old", -YEAR).credentials, refusal="UNAVAILABLE") == set()
    assert allowed(root, refusal="UNAVAILABLE") == set()
    with grpc.insecure_channel(address) as channel:
        assert set(codes(channel).values()) == {"UNAVAILABLE"}

    for name, role in (("gone", "operator"), ("stolen", "peer")):
        with connect(address, *issued(role, name).credentials) as open_already:
            assert codes(open_already)["Members"] == "OK"
            cli("credentials", "revoke", name, "--peer", address)
            assert set(codes(open_already).values()) == {"PERMISSION_DENIED"}
    brief = issued("operator", "brief", timedelta(seconds=3)).credentials
    with connect(address, *brief) as open_already:
        grpc.channel_ready_future(open_already).result(3)
        wait_until(lambda: time.time() > holder_of(brief).expires)
        assert set(codes(open_already).values()) == {"PERMISSION_DENIED"}

    monkeypatch.setenv("P2PMR_HOME", str(tmp_path / "elsewhere"))
    assert allowed(root, *credentials.load("client")[1:], refusal="UNAVAILABLE") == set()
    assert "another authority" in one_line_error("run", "--peer", address, "count", status=3)


def append_to(path, **options):
    """A query for `exec` that leaves a line for each time it runs."""
    command = ["sh", "-c", f'echo "$P2PMR_PEER_NAME" >> {shlex.quote(str(path))}']
    return calling.ask_for("exec", {"command": command}, options)


def as_a_relay(address, name, query, signature):
    """Sends a request as another peer would, and returns why the peer failed, if it did."""
    with connect(address, *issued("peer", "relay").credentials) as channel:
        boot = stubs.MapReduceStub(channel).Examine(wire.ExamineRequest()).boot
        version = next(iter(stubs.MapReduceStub(channel).Tasks(wire.TasksRequest(name="exec")).tasks)).version
        roster, outbox = (messages.Participant(name, address, boot, 0),), queue.SimpleQueue()
        request = messages.Request(
            messages.CallId(1, 0), query, messages.Terms(version, 1), roster, 0, 50, signature=signature
        )
        outbox.put(
            wire.Batch(hello=wire.Hello(protocol=protocol.VERSION, name="relay", address="127.0.0.1:1"))
        )
        batches = stubs.OverlayStub(channel).Link(iter(outbox.get, None), timeout=60)
        frame = msgspec.msgpack.encode((0.0, request))
        outbox.put(wire.Batch(frames=[frame], your_clock=next(batches).my_clock))
        decode = msgspec.msgpack.Decoder(tuple[float, messages.AnyMessage]).decode
        heard = (decode(frame)[1] for batch in batches for frame in batch.frames)
        reply = next(message for message in heard if isinstance(message, messages.Reply))
        outbox.put(None)
    return dict(reply.parts[0].coverage.failed).get(name)


def test_each_peer_checks_the_signature_itself(host, tmp_path):
    peer, ran, operator = (
        host("a", "--allow-exec", "--tag", "role=db"),
        tmp_path / "ran",
        credentials.load("client"),
    )
    registrar = issued("registrar").registrar
    forged = authority.issue(authority.Pair(*registrar[1:]), Identity("operator", "mallory"))
    stranger = authority.create()

    def refusal(signer=operator, seconds=60, purpose="query", change=None, **options):
        query = append_to(ran, **options).encoded
        signature = signing.sign(signer, purpose, query, seconds)
        if change:
            query = msgspec.msgpack.encode(msgspec.structs.replace(decode_query(query), **change))
        return as_a_relay(peer.address, "a", query, signature)

    assert "needs an operator's signature" in refusal(None)
    assert "'peer' may not run commands" in refusal(issued("peer").credentials)
    assert "'reader' may not run commands" in refusal(issued("reader").credentials)
    assert "can enrol peers only" in refusal(
        Credentials(b"", forged.certificate + registrar.certificate, forged.key)
    )
    assert "another pool's" in refusal(
        Credentials(b"", *authority.issue(stranger, Identity("operator", "x")))
    )
    assert "certificate of operator:old expired" in refusal(issued("operator", "old", -YEAR).credentials)
    assert "the signature expired" in refusal(seconds=-signing.CLOCK_LEEWAY - 1)
    assert "did not sign" in refusal(purpose="job")
    for change in ({"id": "other"}, {"map_arg": values.encode(["true"])}, {"on": "a"}, {"timeout": 61.0}):
        assert "did not sign" in refusal(change=change)
    for target in ("b", "role=web", "not a", "a and not role=db"):
        assert "not in the signed target" in refusal(on=target)
    assert "another version" in refusal(version="0")
    assert "damaged" in as_a_relay(peer.address, "a", append_to(ran).encoded, b"\x01")
    assert not ran.exists()
    assert refusal(on="role=db and not role=DB") is None
    assert ran.read_text() == "a\n"


def test_a_signed_query_runs_once_however_it_is_repeated_and_is_logged(host, tmp_path):
    peer, ran = host("a", "--allow-exec", "--log-format", "json"), tmp_path / "ran"
    ask = calling.signed(append_to(ran, query_id="once"), credentials.load("client"))
    assert [as_a_relay(peer.address, "a", ask.encoded, ask.signature) for _ in range(2)] == [None, None]
    (entry,) = (e for e in map(json.loads, peer.log.read_text().splitlines()) if e["message"] == "running")
    assert (entry["query"], entry["operator"]) == (
        "once",
        holder_of(credentials.load("client")).identity.name,
    )
    assert entry["program"] == "sh"
    assert "$P2PMR_PEER_NAME" in (tmp_path / "a/audit/a/commands.jsonl").read_text()

    for lose_the_journal, why in ((False, "has run this query before"), (True, "does not know what it ran")):
        peer.process.kill()
        peer.process.wait()
        if lose_the_journal:
            (tmp_path / "a/journals/a.jsonl").unlink()
        peer = host("a", "--allow-exec")
        assert why in as_a_relay(peer.address, "a", ask.encoded, ask.signature)
    assert ran.read_text() == "a\n"
    cli("exec", "--peer", peer.address, "--stdin", "cat", input="hunter2")
    assert peer.said("running .*cat") and not peer.said("hunter2")


def test_the_journal_outlasts_a_torn_write_a_clock_set_back_and_a_full_disk(tmp_path, monkeypatch):
    path, now = tmp_path / "journal", time.time() + 1
    (first := journal.Journal(path)).start()
    first.enter("one", now + 60, now + 600)
    path.write_bytes(path.read_bytes() + b'["tw')
    (second := journal.Journal(path)).start()
    second.enter("two", now + 60, now + 600)
    with pytest.raises(p2pmr.Refused, match="has run this query"):
        journal.Journal(path).enter("one", now + 60, now + 600)
    with monkeypatch.context() as later:
        later.setattr(journal.time, "time", lambda: now + 601)
        journal.Journal(path).start()
    assert b"two" not in path.read_bytes()
    with pytest.raises(p2pmr.Refused, match="does not know"):
        journal.Journal(path).enter("two", now + 60, now + 600)

    (third := journal.Journal(path)).start()
    path.unlink()
    path.symlink_to("/dev/full")
    third.enter("three", now + 60, now + 900)
    assert not os.path.lexists(path)
    with pytest.raises(p2pmr.Refused, match="has run this query"):
        third.enter("three", now + 60, now + 900)


def test_a_task_that_runs_code_is_signed_when_a_peer_asks(tmp_path):
    (tmp_path / "task.py").write_text("""
import p2pmr
class Bidding(p2pmr.Task):
    name, runs_code = "bidding", True
    def map(self, ctx): return 1
    def reduce(self, ctx, acc, value): return acc + value
""")
    with p2pmr.LocalPool(3, tasks=tmp_path / "task.py") as pool, p2pmr.Client(pool.addresses) as client:
        assert client.run("bidding").value == 3


def test_start_takes_a_signed_query(pool, tmp_path):
    need("grpcurl")
    example = cli("credentials", "export", tmp_path / "pem").stderr.splitlines()[-1]
    *command, _, _, method = shlex.split(example)
    unsigned = json.dumps({"task_name": "exec", "map_arg_json": '["true"]'})
    refused = subprocess.run([*command, unsigned, pool.addresses[0], method], capture_output=True, text=True)
    assert "PermissionDenied" in refused.stderr and "signature" in refused.stderr
    request = cli("sign", "--on", "p[1-2]", "--map-arg", '["echo", "hi"]', "exec").stdout
    reply = json.loads(subprocess.check_output([*command, request, pool.addresses[0], method]))
    assert [(group["peers"], group["stdout"]) for group in json.loads(reply["value_json"])] == [
        (["p1", "p2"], "hi\n")
    ]
    with connect(pool.addresses[0], *credentials.load("client")) as channel:
        both = wire.StartRequest(signed_query=b"x", on="p1")
        assert code_of(stubs.MapReduceStub(channel).Start, both) == "INVALID_ARGUMENT"


def test_the_documented_vector():
    page = (ROOT / "docs/security.md").read_text()
    query, data, signature = (
        bytes.fromhex(re.search(rf"^{label} +([0-9a-f\s]+)$", page, re.M)[1])
        for label in ("query", "signed", "ecdsa")
    )
    key = keys.public(re.search(r"-----BEGIN PUBLIC.*?END PUBLIC KEY-----", page, re.S)[0].encode())
    assert decode_query(query) == Query("q1", "exec", 60.0, values.encode(["uptime"]), on="web1")
    assert signing.signed_bytes("query", 1_800_000_000_000, 1_800_000_360_000, query) == data
    assert keys.verifies(key, signature, data)


def test_a_revoked_peer_is_shut_out_of_open_links_and_by_peers_that_were_away(host, tmp_path):
    a = host("a")
    stolen, away = (host(name, "--join", a.address) for name in ("stolen", "away"))
    with p2pmr.Client(a.address) as client:
        wait_until(lambda: client.run("count", partial=True).value == 3)
        away.process.terminate()
        away.process.wait()
        assert "did you mean stolen?" in one_line_error(
            "credentials", "revoke", "stolne", "--peer", a.address
        )
        said = cli("credentials", "revoke", "stolen", "--peer", stolen.address, status=1).stderr
        assert "p2pmr forget stolen" in said and "missing: away (stopped)" in said
        assert client.run("count", partial=True).missing == ["away", "stolen"]
        wait_until(lambda: stolen.said("cannot link to a: .*peer:stolen is revoked"))
        away = host("away", "--join", a.address)
        wait_until(lambda: away.said('revoked names=\\["stolen"\\]'))
        with p2pmr.Client(away.address) as other:
            assert other.run("count", partial=True).missing == ["stolen"]
        assert (
            "is revoked"
            in cli("doctor", "--bundle", tmp_path / "stolen.toml", "--join", a.address, status=1).stdout
        )

        issued("reader", "bob")
        cli("credentials", "revoke", "bob", "--peer", a.address)  # it does not miss the one that is shut out
        stolen.process.kill()
        (tmp_path / "stolen.toml").unlink()
        host("stolen", "--join", a.address)
        wait_until(lambda: client.run("count", partial=True).value == 3)


def test_revoking_an_operator_ends_the_commands_that_they_started(host, tmp_path):
    peer, pid = host("a", "--allow-exec"), tmp_path / "pid"
    cli("credentials", "issue", "alice", "--role", "operator", "--join", peer.address, cwd=tmp_path)
    with p2pmr.Client(bundle=tmp_path / "alice.toml") as client:

        def revoke(*_):
            if pid.exists() and pid.read_text() and is_running(int(pid.read_text())):
                cli("credentials", "revoke", "alice", "--peer", peer.address)

        with pytest.raises(p2pmr.Refused, match="operator:alice is revoked"):
            client.run("exec", ["sh", "-c", f"echo $$ > {pid}; exec sleep 600"], progress=revoke, timeout=600)
    wait_until(lambda: not is_running(int(pid.read_text())))
    assert [row["revoked"] for row in cli_json("credentials", "list")] == [False, True]
    own = holder_of(credentials.load("client")).identity.name
    assert "own certificate" in one_line_error("credentials", "revoke", own, "--peer", peer.address)


def test_revocations_cover_renewals_and_what_a_registrar_enrolled(home):
    issuer, registrar = Issuer(), issued("registrar", "gate").registrar
    key = keys.generate()
    chain = authority.enrol(authority.Pair(*registrar[1:]), "grid", keys.private(key).public_key())
    enrolled = Credentials(issuer.authority, chain, key)
    renewed = enrolled._replace(certificate=issuer.renewal(chain, authority.LIFE))
    with pytest.raises(p2pmr.Refused):
        issuer.renewal(issued("invitation").credentials.certificate, YEAR)
    first = issuer.revoke(["gate"], [b"noise"])
    assert [first.revoked(holder_of(each)) for each in (enrolled, renewed)] == ["gate", "gate"]

    for path in (home / "revoked").iterdir():
        path.unlink()
    second = Issuer().revoke(["other"], [first.signed])
    assert (set(second.names), second.version > first.version) == ({"gate", "other"}, True)
    keyring = Keyring(credentials.load("peer"))
    keyring.take_revocations(first.signed)
    assert keyring.verifier.revocations == second
    with pytest.raises(p2pmr.BadInput, match="not signed by this pool's authority"):
        keyring.take_revocations(revocations.extended([second], ["a"], 0, registrar.key).signed)


def test_a_link_s_proof_is_of_no_use_to_the_peer_that_it_was_given_to(home):
    honest, thief, victim = (Keyring(issued("peer", name).credentials) for name in ("a", "b", "c"))
    assert victim.prover(victim.holder, *honest.proof_for(victim.holder)) == honest.holder
    with pytest.raises(p2pmr.Refused, match="does not hold"):
        victim.prover(victim.holder, *honest.proof_for(thief.holder))


def test_renewed_certificates_take_over_with_no_outage_and_an_expired_one_is_dropped(host, tmp_path):
    first = host("first")
    life, join = timedelta(seconds=20), ("--join", first.address)
    peers = {name: host(name, *join, life=life) for name in ("pushed", "replaced", "lapsed")}
    ends = {name: holder_of(bundles.read(tmp_path / f"{name}.toml").credentials).expires for name in peers}
    cli("credentials", "renew", "--peer", first.address, "--on", "first,pushed")
    (tmp_path / "replaced.toml").write_text(bundles.text_of(issued("peer", "replaced")))
    with p2pmr.Client(peers["pushed"].address) as client:
        while time.time() < max(ends.values()) + 0.5 or not any(
            p.said("dropped the link to lapsed") for p in (first, *peers.values())
        ):
            assert client.run("count", on="first,pushed,replaced").value == 3
            assert time.time() < max(ends.values()) + 60
            time.sleep(0.1)
        wait_until(lambda: client.run("count", partial=True).missing == ["lapsed"])
    wait_until(lambda: peers["lapsed"].said("peer:lapsed expired at .*; issue"))
    assert not any(peer.said("dropped the link to (pushed|replaced)") for peer in (first, *peers.values()))
    peers["pushed"].process.kill()
    with p2pmr.Client(host("pushed", *join).address) as client:
        wait_until(lambda: statuses(client)["replaced"] == "alive")


def test_only_the_authority_renews_and_only_under_the_same_name(home):
    issuer, registrar = Issuer(), authority.Pair(*issued("registrar", "gate").registrar[1:])
    keyring = Keyring(issued("peer", "db1").credentials)
    before, other = keyring.holder, keyring.holder._replace(identity=Identity("peer", "db2"))
    for certificate in (
        authority.enrol(registrar, "grid", before.key),
        authority.renew(registrar, before) + registrar.certificate,
        authority.renew(issuer.pair, other),
    ):
        with pytest.raises(p2pmr.Error, match="not the authority's renewal"):
            keyring.take_renewal(certificate)
    assert keyring.holder == before
    keyring.take_renewal(issuer.renewal(keyring.credentials.certificate, 2 * YEAR))
    assert keyring.holder.expires > before.expires


def test_a_renewal_shortens_nothing(host):
    peer, own, listed = host("a"), credentials.load("client"), cli_json("credentials", "list")
    assert "outlasts" in cli("credentials", "renew", "--peer", peer.address, "--days", 1, status=1).stderr
    assert (credentials.load("client"), cli_json("credentials", "list")) == (own, listed)


def test_a_revoked_registrar_is_known_however_its_name_is_spelt(host):
    address, registrar = host("a").address, issued("registrar", "gate").registrar
    key, subject = keys.generate(), certificates.subject(Identity("peer", "x"), 0)
    was = holder_of(registrar)

    def members(spelling):  # TLS compares names without their case
        name = certificates.subject(was.identity._replace(name=spelling), was.issued_ms)
        builder = authority._builder(subject, name, keys.private(key).public_key(), YEAR, None)
        leaf = builder.sign(keys.private(registrar.key), hashes.SHA256()).public_bytes(keys.PEM)
        with connect(address, registrar.authority, leaf + registrar.certificate, key) as channel:
            return stubs.MapReduceStub(channel).Members(wire.MembersRequest()).members

    assert len(members("gate")) == 1
    cli("credentials", "revoke", "gate", "--peer", address)
    for spelling in ("gate", "GATE", "gate "):
        with pytest.raises(grpc.RpcError):
            members(spelling)


def test_what_a_peer_reports_cannot_hold_up_a_revocation(host):
    class Misled(p2pmr.Client):
        def run(self, task, *arguments, **options):
            result = super().run(task, *arguments, **options)
            if task != catalog.CERTIFICATES:
                return result
            if isinstance(report, Exception):
                raise report
            return dataclasses.replace(result, data=values.encode(report))

    reports = [7, {"x": 1}, {("certificate", 1): 2}, {("revocations", "x"): []}, p2pmr.QueryFailed("no")]
    peer = host("a")
    with Misled(peer.address) as client:
        for n, report in enumerate(reports):  # noqa: B007
            issued("reader", f"r{n}")
            assert certificate_admin.revoke(client, Issuer(), [f"r{n}"], 30)[0].complete
            assert peer.said(f'revoked names=\\["r{n}"\\]')


def test_what_could_not_be_revoked_is_refused(fleet, tmp_path):
    own = holder_of(credentials.load("client")).identity.name
    assert "could never be revoked" in one_line_error("credentials", "issue", own, cwd=tmp_path)
    issued("reader", "bob")
    address = fleet.start("open", "--insecure").address
    assert "not in use" in one_line_error("credentials", "revoke", "bob", "--insecure", "--peer", address)


def test_the_journal_follows_a_clock_that_was_ahead_when_it_began(tmp_path, monkeypatch):
    now = time.time()
    with monkeypatch.context() as ahead:
        ahead.setattr(journal.time, "time", lambda: now + 8 * 3600)
        (kept := journal.Journal(tmp_path / "journal")).start()
    kept.enter("after the clock was set", time.time() + 1, now + 600)
    with pytest.raises(p2pmr.Refused, match="does not know"):
        kept.enter("before the journal", now - 5, now + 600)


def test_the_log_has_the_hash_of_what_is_installed_and_who_passed_a_query_on(host, tmp_path):
    (tmp_path / "one.py").write_text(
        "import p2pmr\nclass One(p2pmr.Task):\n    name = 'one'\n"
        "    def map(self, ctx): return 1\n    def reduce(self, ctx, acc, value): return acc + value\n"
    )
    a = host("a", "--allow-exec")
    b = host("b", "--join", a.address)
    cli("task", "install", "--peer", a.address, "--on", "a", tmp_path / "one.py")
    packed = shipping.pack(shipping.task_in(str(tmp_path / "one.py")))
    assert a.said(f"running .*operator=.*\n.*installed .*{hashlib.sha256(packed).hexdigest()}")
    wait_until(lambda: cli("run", "--peer", b.address, "--on", "a", "one", status=None).returncode == 0)
    assert a.said('asked .*task="one" caller="operator:[^"]+ via b"')


def test_a_revocation_covers_what_was_issued_while_the_clock_was_ahead(home, monkeypatch):
    credentials.ensure()
    with monkeypatch.context() as ahead:
        ahead.setattr(authority, "now_ms", lambda: int(time.time() + 3600) * 1000)
        holder = holder_of(issued("reader", "bob").credentials)
    assert Issuer().revoke(["bob"], []).revoked(holder) == "bob"


def test_issuing_a_name_again_says_that_the_earlier_bundle_stays_good(home, tmp_path):
    credentials.ensure()
    assert "stays good" not in cli("credentials", "issue", "db1", cwd=tmp_path).stderr
    assert "stays good" in cli("credentials", "issue", "db1", "--out", "new.toml", cwd=tmp_path).stderr
