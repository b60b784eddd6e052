"""Bundles, invitations, settings, seeds by name, and what `doctor` says when they go wrong."""

import json
import os
import re
import socket
import stat
import subprocess
import sys
import time
import tomllib
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from following import Follow
from prometheus_client.parser import text_string_to_metric_families
from rpc_calls import connect
from support import cli, cli_json, need, one_line_error, wait_until

import p2pmr
from p2pmr.queries.net import mapreduce_pb2 as wire
from p2pmr.queries.net import mapreduce_pb2_grpc as stubs
from p2pmr.queries.trust import bundles, credentials
from p2pmr.queries.trust.issuing import Issuer

pytestmark = pytest.mark.slow


@pytest.fixture
def here(home, tmp_path, monkeypatch):
    """The folder of someone who has just made an authority."""
    monkeypatch.chdir(tmp_path)
    cli("credentials", "init")
    return tmp_path


def boot(fleet, bundle, disk, *options, **more):
    return fleet.start(None, "--bundle", bundle, *options, env={"P2PMR_HOME": str(disk)}, **more)


def findings(*options, status, **more):
    return [
        (f["verdict"], f["topic"], f["text"]) for f in cli_json("doctor", *options, status=status, **more)
    ]


def problem(*options, **more):
    return next(
        f"{topic}: {text}"
        for verdict, topic, text in findings(*options, status=1, **more)
        if verdict == "problem"
    )


def test_identical_appliances_boot_from_one_invitation(here, fleet):
    cli("credentials", "issue", "gate", "--role", "registrar")
    gate = boot(fleet, "gate.toml", here / "gate")
    cli("credentials", "invite", "grid", "--join", gate.address, "--tag", "site=lab", "--allow-exec")
    cli("credentials", "issue", "alice", "--role", "operator", "--join", gate.address)
    appliances = [boot(fleet, "grid.toml", here / f"disk{n}", "--tag", f"n={n}") for n in range(3)]
    elsewhere = {"env": {**os.environ, "P2PMR_HOME": str(here / "laptop"), "P2PMR_BUNDLE": "alice.toml"}}

    def names():
        answer = cli_json("run", "--on", "site=lab", "exec", "true", status=None, **elsewhere)
        return answer["complete"] and answer["value"][0]["peers"]

    first = wait_until(lambda: len(found := names() or ()) == 3 and found)
    assert all(re.fullmatch("grid-[0-9a-f]{10}", name) for name in first)
    assert not (here / "laptop").exists()
    assert cli_json("run", "--local", 2, "count", **elsewhere)["value"] == 2
    secret = credentials.load("ca").key.splitlines()[1]
    holders = [path for path in here.rglob("*") if path.is_file() and secret in path.read_bytes()]
    assert holders == [credentials.folder() / "ca.key"]
    assert stat.S_IMODE((here / "grid.toml").stat().st_mode) == 0o600

    cli("credentials", "revoke", "grid", "--peer", gate.address)
    late = fleet.spawn(None, "--bundle", "grid.toml", env={"P2PMR_HOME": str(here / "late")})
    wait_until(lambda: late.said("invitation:grid is revoked"))
    late.process.terminate()
    assert late.process.wait() == 0
    appliances[0].process.kill()
    boot(fleet, "grid.toml", here / "disk0")
    wait_until(lambda: names() == first)

    cli("credentials", "revoke", first[1], "--peer", gate.address)
    assert cli_json("run", "count", status=1, **elsewhere)["missing"] == [first[1]]


def test_an_invitation_that_cannot_be_taken_up_says_why(here, fleet):
    plain = fleet.start("plain")
    cli("credentials", "invite", "old", "--join", plain.address, "--hours", "1e-9")
    assert "invitation:old expired at" in one_line_error("peer", "--bundle", "old.toml", status=3)
    assert problem("--bundle", "old.toml").startswith("expiry: they expired")
    cli("credentials", "invite", "new", "--join", plain.address)
    assert "no seed that answered is a registrar" in problem("--bundle", "new.toml")
    homeless = {**os.environ, "P2PMR_HOME": "new.toml/home"}
    assert "cannot keep a key of its own" in problem("--bundle", "new.toml", env=homeless)
    assert "no peer on this host has enrolled" in one_line_error("members", "--bundle", "new.toml")
    assert "needs --join" in one_line_error("credentials", "invite", "seedless")
    assert "exists already" in one_line_error("credentials", "invite", "new", "--join", plain.address)
    assert "bad name" in one_line_error("credentials", "issue", "../up")


def test_flags_come_before_variables_the_file_and_the_bundle(here, fleet):
    tags = [word for key in "abcd" for word in ("--tag", f"{key}=bundle")]
    cli("credentials", "issue", "web1", *tags, "--allow-exec", "--listen", "127.0.0.1:0")
    (here / "etc/data").mkdir(parents=True)
    (here / "etc/data/words").write_text("word")
    (here / "etc/peer.toml").write_text(
        'bundle = "../web1.toml"\nname = "file"\ndata_dirs = "data"\nallow_exec = true\n'
        '[tags]\na = "file"\nb = "file"\nc = "file"\n'
    )
    env = {"P2PMR_CONFIG": "etc/peer.toml", "P2PMR_TAGS": "a=env, b=env", "P2PMR_ALLOW_EXEC": "false"}
    peer = fleet.start("flag", listen=None, env={**env, "P2PMR_NAME": "env"})
    with p2pmr.Client(peer.address) as client:
        (me,) = client.members()
        assert (me.name, me.certificate) == ("flag", "web1")
        assert me.tags == {"a": "env", "b": "env", "c": "file", "d": "bundle"}
        assert "--allow-exec" in client.run("exec", ["true"]).failed["flag"]
        assert client.run("wordcount", ["words"]).value == {"word": 1}
    assert "certificate of web1; revoke that" in one_line_error(
        "credentials", "revoke", "flag", "--peer", peer.address
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: "\ufeff" + text.replace("\n", "\r\n"), None),
        (lambda text: text.replace("\n", "\n    "), None),
        (lambda text: "alow_exec = true\n" + text, "did you mean allow_exec?"),
        (lambda text: 'fanout = "4"\n' + text, "Expected `int | null`, got `str` - at `fanout`"),
        (lambda text: text + "allow_exec = true\n", "settings go at the top"),
        (lambda text: text.replace("[cred", '[tags]\njoin = "a:1"\n[cred'), "settings go at the top"),
        (lambda text: text.replace("[cred", "[tags]\nallow_exec = true\n[cred"), "settings go at the top"),
        (lambda text: text[: len(text) // 2], "not valid TOML"),
        (lambda text: text.replace("format = 2", "format = 3"), "upgrade p2pmr"),
        (lambda text: text.replace("format = 2", 'format = "2"'), "Expected `int`, got `str`"),
        (lambda text: text.partition("[credentials]")[0], "not a bundle"),
        (lambda text: text.replace("MIG", "AAA"), "key is damaged"),
        (lambda text: text.encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bundle_as_people_save_it(here, change, message):
    cli("credentials", "issue", "web1")
    changed = change((here / "web1.toml").read_text())
    (here / "saved.toml").write_bytes(changed if isinstance(changed, bytes) else changed.encode())
    if message:
        assert message in one_line_error("peer", "--bundle", "saved.toml", "--listen", "127.0.0.1:0")
    else:
        assert bundles.read(here / "saved.toml")[:3] == bundles.read(here / "web1.toml")[:3]


def test_one_name_stands_for_many_seeds_and_is_looked_up_again(two_hosts, fleet, tmp_path):
    (host, _), _ = two_hosts
    (hosts := tmp_path / "hosts").write_text("")
    prefix = (*host, "sh", "-c", f'mount --bind {hosts} /etc/hosts && exec "$@"', "sh")
    options = {"prefix": prefix, "env": {"RESOLV_MULTI": "on"}, "ready": False}
    assert "does not resolve" in problem("--insecure", "--join", "localhost:7470", prefix=prefix)
    peers = [
        fleet.start(f"n{n}", "--join", "pool.test:7470", listen=f"127.0.0.{n}:7470", **options)
        for n in (2, 3, 4)
    ]
    wait_until(lambda: all(peer.said("cannot join through pool.test") for peer in peers))
    assert not any(peer.said("is ready") for peer in peers)
    hosts.write_text("".join(f"127.0.0.{n} pool.test\n" for n in (1, 2, 3)))
    wait_until(lambda: all(peer.said("is ready") for peer in peers))
    fleet.start("unready", "--join", "127.0.0.1:1", listen="127.0.0.1:7470", **options)
    count = ("run", "--peer", "pool.test:7470", "count")
    wait_until(
        lambda: cli_json(*count, prefix=prefix, env=os.environ | options["env"], status=None)["value"] >= 3
    )


def test_a_silent_name_server_does_not_hold_up_sigterm(namespaces, fleet, tmp_path):
    host = namespaces.add("host")
    (resolver := tmp_path / "resolv.conf").write_text("nameserver 127.0.0.1\noptions timeout:30\n")
    script = "import socket; s = socket.socket(type=socket.SOCK_DGRAM); s.bind(('', 53)); print(flush=True)"
    server = [*host, sys.executable, "-c", f"{script}; s.recv(1); print(flush=True); input()"]
    with subprocess.Popen(server, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as silent:
        silent.stdout.readline()
        prefix = (*host, "sh", "-c", f'mount --bind {resolver} /etc/resolv.conf && exec "$@"', "sh")
        peer = fleet.spawn("a", "--join", "pool.test:7470", listen="0.0.0.0:7470", prefix=prefix)
        silent.stdout.readline()
        peer.process.terminate()
        assert peer.process.wait(25) == 0
        silent.communicate(b"\n")


def test_bad_options_get_one_line(here):
    cli("credentials", "issue", "web1", "--listen", "127.0.0.1:0")
    for message, *words in (
        ("give it with --bundle", "peer", "--config", "web1.toml"),
        ("bad host name", "peer", "--bundle", "web1.toml", "--metrics", "a..b:1"),
        ("must be a number", "credentials", "renew", "--days", "nan"),
        ("cannot hold the path", "credentials", "issue", "x", "--data-dir", "/\udcff"),
        ("cannot write", "credentials", "issue", "x", "--out", "absent/x.toml"),
    ):
        assert message in one_line_error(*words)
    assert [row["name"] for row in cli_json("credentials", "list")] == ["web1"]


def test_ipv6(two_hosts, fleet):
    hosts, _ = two_hosts
    for side, host in enumerate(hosts, 1):
        for line in (f"addr del 10.77.0.{side}/24 dev cable", f"addr add fd77::{side}/64 dev cable nodad"):
            subprocess.run([*host, "ip", *line.split()], check=True)
    a = fleet.start("a", listen="[::]:7470", prefix=hosts[0])
    fleet.start("b", "--join", a.address, listen="0.0.0.0:7470", prefix=hosts[1])
    members = ("members", "--peer", "[fd77::1]:7470")
    wanted = ["[fd77::1]:7470", "[fd77::2]:7470"]
    wait_until(lambda: [member["address"] for member in cli_json(*members, prefix=hosts[1])] == wanted)
    assert cli_json("run", *members[1:], "count", prefix=hosts[1])["value"] == 2
    reach = findings("--listen", "0.0.0.0:7471", "--join", a.address, prefix=hosts[1], status=0)[-1]
    assert reach[:2] == ("ok", "reach")


def test_peers_that_start_before_their_network(two_hosts, namespaces, fleet):
    hosts, _ = two_hosts
    for side, host in enumerate(hosts, 1):
        namespaces.run(host, f"ip addr del 10.77.0.{side}/24 dev cable")
    anywhere = {"listen": "0.0.0.0:7470", "ready": False}
    fleet.start("a", prefix=hosts[0], **anywhere)
    b = fleet.start("b", "--reachable", "--join", "10.77.0.1:7470", prefix=hosts[1], **anywhere)
    wait_until(lambda: b.said("cannot join"))
    for side, host in enumerate(hosts, 1):
        namespaces.run(host, f"ip addr add 10.77.0.{side}/24 dev cable")
    wait_until(lambda: b.said("is ready"))
    wanted = ["10.77.0.1:7470", "10.77.0.2:7470"]
    for host in hosts:
        wait_until(lambda at=host: [m["address"] for m in cli_json("members", prefix=at)] == wanted, 15)
        wait_until(lambda at=host: cli_json("run", "count", prefix=at, status=None)["value"] == 2)


def test_another_protocol_is_refused_by_name(pool):
    with connect(pool.addresses[0], *credentials.load("peer")) as channel:
        hello = wire.Batch(hello=wire.Hello(protocol=7, name="newer", address="127.0.0.1:1"))
        with pytest.raises(
            grpc.RpcError, match="newer speaks protocol 7 and p0 speaks protocol 2; upgrade p2pmr on p0"
        ):
            list(stubs.OverlayStub(channel).Link(iter([hello])))
        with pytest.raises(grpc.RpcError, match="upgrade p2pmr on the caller"):
            list(stubs.MapReduceStub(channel).Run(iter([wire.RunRequest(ask=wire.AskEnvelope())])))


def test_doctor(here, fleet):
    seed = fleet.start("seed")
    cli("credentials", "issue", "web1", "--listen", "127.0.0.1:0")
    peer = ("--bundle", "web1.toml")
    well = findings(*peer, "--join", seed.address, status=0)
    topics = ["credentials", "expiry", "address", "version", "clock", "reach"]
    assert [(verdict, topic) for verdict, topic, _ in well] == [("ok", topic) for topic in topics]
    running = fleet.start("running", "--join", seed.address)
    assert findings("--listen", running.address, "--join", seed.address, status=0)[-1][:2] == ("ok", "reach")
    assert "is named seed" in findings(*peer, "--join", seed.address, "--name", "seed", status=0)[-2][2]
    assert problem(*peer, "--tasks", "absent.py").startswith("settings: ")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        nowhere = "{}:{}".format(*closed.getsockname())
        assert problem(*peer, "--join", nowhere).startswith(f"address: {nowhere}: connection refused")
        assert problem(*peer, "--join", seed.address, "--advertise", nowhere).startswith("reach: ")
    other = fleet.start("other", env={"P2PMR_HOME": str(here / "other")})
    assert "another authority" in problem(*peer, "--join", other.address)
    assert problem("--bundle", "absent.toml").startswith("settings: cannot read")


def test_doctor_compares_clocks_and_protocols(here):
    class Seed(stubs.MapReduceServicer):
        def Examine(self, request, context):
            return wire.ExamineReply(name="seed", protocol=7, clock=time.time() - 3600)

    server = grpc.server(ThreadPoolExecutor(1))
    stubs.add_MapReduceServicer_to_server(Seed(), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        found = findings("--insecure", "--outbound-only", "--join", f"127.0.0.1:{port}", status=1)
    finally:
        server.stop(None).wait()
    problems = {topic: text for verdict, topic, text in found if verdict == "problem"}
    assert re.match(r"it is 360\d s ahead of that of seed", problems["clock"])
    assert problems["version"].endswith("upgrade p2pmr on this host")


def test_logs_and_metrics(fleet):
    peer = fleet.start("a", "--metrics", "127.0.0.1:0", "--log-format", "json")
    with p2pmr.Client(peer.address) as client:
        client.run("count", query_id="line\nbreak")
        with pytest.raises(p2pmr.UnknownTask):
            client.run("no such task")
    asked = [e for e in map(json.loads, peer.log.read_text().splitlines()) if e["message"] == "asked"]
    assert [(e["task"], e["outcome"]) for e in asked] == [("count", "complete"), ("no such task", "error")]
    assert (asked[0]["query"], asked[0]["caller"].partition(":")[0]) == ("line\nbreak", "operator")
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(peer.said(r"http://\S+/metrics")[0]) as page:
        families = text_string_to_metric_families(page.read().decode())
    samples = {(s.name, *sorted(s.labels.values())): s.value for family in families for s in family.samples}
    wanted = [("p2pmr_members", "alive"), ("p2pmr_ready",), ("p2pmr_maps_total",)]
    wanted += [
        ("p2pmr_query_seconds_count", "complete", "count"),
        ("p2pmr_query_seconds_count", "error", "other"),
    ]
    assert [samples[key] for key in wanted] == [1] * 5


def test_of_two_peers_with_one_name_that_only_dial_out_the_newcomer_quits(fleet, tmp_path):
    seed = fleet.start("seed")
    options = ("--outbound-only", "--join", seed.address)
    first, second = fleet.start("twin", *options), fleet.spawn("twin", *options)
    assert second.process.wait(30) == 2
    assert second.said("two live peers are named 'twin'")
    with p2pmr.Client(seed.address) as client:
        wait_until(lambda: client.run("count", partial=True).value == 2)
    assert first.process.poll() is None


@pytest.fixture
def behind_nat(namespaces):
    """A public host, and two sites that use the same private addresses behind routers that masquerade."""
    need("nft")
    public, sites = namespaces.add("public"), []
    namespaces.run(public, "ip addr add 10.78.0.1/32 dev lo")
    for site in (1, 2):
        router, inside = namespaces.add(f"router{site}"), namespaces.add(f"inside{site}")
        namespaces.connect(f"wan{site}", {public: f"10.78.{site}.1/24", router: f"10.78.{site}.2/24"})
        namespaces.connect("lan", {router: "192.168.7.1/24", inside: "192.168.7.2/24"})
        namespaces.run(inside, "ip route add default via 192.168.7.1")
        namespaces.run(
            router,
            f"ip route add default via 10.78.{site}.1",
            "sh -c 'echo 1 > /proc/sys/net/ipv4/ip_forward'",
            "nft add table ip nat",
            "nft 'add chain ip nat out { type nat hook postrouting priority 100; }'",
            f"nft add rule ip nat out oifname wan{site} masquerade",
        )
        sites.append(inside)
    return public, sites


def test_peers_behind_nat_are_queried_through_others_and_survive_the_loss_of_one(behind_nat, here, fleet):
    public, sites = behind_nat
    seeds = [word for port in (1, 2, 3) for word in ("--join", f"10.78.0.1:747{port}")]
    cli("credentials", "issue", "gate", "--role", "registrar", *seeds[:2])
    cli("credentials", "invite", "grid", *seeds, "--allow-exec")
    gates = [
        boot(
            fleet, "gate.toml", here / "gate", "--name", f"gate{n}", listen=f"10.78.0.1:747{n}", prefix=public
        )
        for n in (1, 2, 3)
    ]
    served = [here / f"served{n}" for n in (0, 1)]
    for folder in served:
        folder.mkdir()
    hidden = [
        boot(
            fleet,
            "grid.toml",
            here / f"disk{n}",
            "--name",
            f"nat{n}",
            "--data-dir",
            served[n],
            listen=None,
            prefix=site,
        )
        for n, site in enumerate(sites)
    ]
    assert all(peer.said("cannot be dialled at 192.168.7.2:7470") for peer in hidden)

    def run(at, *words, prefix=public):
        return cli_json("run", "--peer", at, *words, prefix=prefix, status=None)

    wait_until(lambda: all(run(gate.address, "count")["value"] == 5 for gate in gates))
    assert run("127.0.0.1:7470", "count", prefix=sites[0])["value"] == 5
    assert run(gates[0].address, "--on", "nat*", "exec", "hostname")["answered"] == 2
    for at, host in ((gates[0].address, public), ("127.0.0.1:7470", sites[0])):
        lines = cli("exec", "--peer", at, "--on", "nat*", "--live", "seq", 200_000, prefix=host).stdout.split(
            "\n"
        )
        for name in ("nat0", "nat1"):
            assert [line for line in lines if name in line] == [f"{name}: {n}" for n in range(1, 200_001)]
    # From behind one NAT to behind the other, and back.
    (here / "sent").write_bytes(data := os.urandom(3_000_000))
    other = ("--peer", "127.0.0.1:7470", "--on", "nat1")
    cli("copy", *other, "sent", served[1] / "copied", prefix=sites[0])
    cli("fetch", *other, served[1] / "copied", "fetched", prefix=sites[0])
    assert [path.read_bytes() for path in here.glob("fetched/nat1/**/copied")] == [data]
    with Follow(here, "127.0.0.1:7470", "--on", "nat*", "news", "*.log", prefix=sites[0]) as follow:
        for folder in served:
            (folder / "app.log").write_text("news\n")
        assert sorted(follow.lines(2)) == [f"nat{n}: {served[n]}/app.log: news" for n in (0, 1)]
        assert follow.end() == 0
    (script := here / "where.sh").write_text('echo "$1 $P2PMR_PEER_NAME"')
    detach = ("--on", "nat*", "--detach", "--script", script, "at")
    command_id = cli("exec", "--peer", gates[2].address, *detach, prefix=public).stdout.strip()
    assert {node["id"] for node in run(gates[0].address, "trace", "nat1")["value"]["nodes"]} >= {"nat1"}
    reach = findings(
        "--bundle", "grid.toml", status=0, prefix=sites[0], env={**os.environ, "P2PMR_HOME": "disk0"}
    )[-1]
    assert reach[:2] == ("warning", "reach")

    for lost in (2, 1):
        gates[lost].process.kill()
        answer = run(gates[0].address, "count")
        assert (answer["value"], answer["missing"]) == (lost + 2, ["gate2", "gate3"][lost - 1 :])
        wait_until(
            lambda n=lost: (
                cli_json("members", "--peer", gates[0].address, prefix=public)[n]["status"] == "dead"
            )
        )
    for at, host in ((gates[0].address, public), ("127.0.0.1:7470", sites[0])):  # its entry peer is dead
        report = cli_json("result", "--peer", at, "--wait", command_id, prefix=host)
        assert [group["stdout"] for group in report["groups"]] == ["at nat0\n", "at nat1\n"]
    hidden[0].process.terminate()
    hidden[0].process.wait()
    assert run(gates[0].address, "--alive", "count")["value"] == 2


@pytest.mark.parametrize("reach", ["--outbound-only", "--reachable"])
def test_a_seed_that_left_is_found_again_though_it_remembers_nothing(namespaces, fleet, home, reach):
    place = {"prefix": namespaces.add("host")}
    gate = fleet.start("gate", listen="127.0.0.1:7470", **place)
    fleet.start("other", reach, "--join", gate.address, **place)
    gate.process.terminate()
    gate.process.wait()
    (home / "peers/gate.json").unlink()
    fleet.start("gate", listen=gate.address, **place)
    wait_until(lambda: cli_json("run", "count", status=None, **place)["value"] == 2, 20)


def test_a_registrar_takes_a_new_bundle_whole(here, fleet):
    cli("credentials", "issue", "gate")
    gate = boot(fleet, "gate.toml", here / "gate")
    cli("credentials", "invite", "grid", "--join", gate.address)
    cli("credentials", "issue", "gate", "--role", "registrar", "--out", "new.toml")
    (here / "new.toml").replace(here / "gate.toml")
    wait_until(lambda: gate.said("using a new key"))
    assert findings("--bundle", "grid.toml", status=0)


def test_a_bundle_through_a_pipe_or_in_place_of_its_path(here, fleet):
    cli("credentials", "issue", "web1")
    os.mkfifo("pipe")
    with subprocess.Popen(["sh", "-c", "cat web1.toml > pipe"]):
        assert fleet.start(None, "--bundle", "pipe").said("web1 is ready")
    text = (here / "web1.toml").read_text()
    for command in ("peer", "members"):
        line = one_line_error(command, env={**os.environ, "P2PMR_BUNDLE": text})
        assert "path" in line and "MIG" not in line


def test_a_pool_that_takes_no_bundle_does_not_read_the_variable(here, fleet):
    env = {**os.environ, "P2PMR_BUNDLE": "absent.toml"}
    address = fleet.start("open", "--insecure").address
    assert cli_json("run", "--insecure", "--peer", address, "count", env=env)["value"] == 1
    assert cli_json("run", "--local", 1, "count", env=env)["value"] == 1
    cli("credentials", "issue", "web1")
    assert "cannot go with --insecure" in problem("--bundle", "web1.toml", "--insecure")


def test_a_bundle_holds_its_host_s_paths_as_they_were_written(here):
    (here / "site.toml").write_text('data_dirs = ["~/logs", "data"]')
    cli("credentials", "issue", "web1", "--config", "site.toml")
    assert tomllib.loads((here / "web1.toml").read_text())["data_dirs"] == ["~/logs", "data"]


def test_a_peer_serves_from_a_home_that_has_become_read_only(here, namespaces, fleet):
    cli("credentials", "issue", "web1", "--allow-exec", "--listen", "127.0.0.1:7470")
    host = namespaces.add("host")
    locked = (*host, "sh", "-c", 'mount -o bind,ro disk disk && exec "$@"', "sh")
    (here / "disk").mkdir()
    for prefix, failed in ((locked, ""), (host, ""), (locked, "it cannot record what it runs")):
        peer = boot(fleet, "web1.toml", here / "disk", prefix=prefix, listen=None)
        assert cli_json("run", "count", prefix=host)["value"] == 1
        answer = cli_json("run", "exec", "true", prefix=host, status=None)
        assert answer["failed"].get("web1", "").partition(":")[0] == failed
        peer.process.terminate()
        assert peer.process.wait() == 0


def test_a_peer_that_meets_nobody_knows_the_revocations_from_before_its_bundle(here, fleet):
    cli("credentials", "issue", "gone", "--role", "operator")
    Issuer().revoke(["gone"], [])
    cli("credentials", "issue", "web1")
    alone = boot(fleet, "web1.toml", here / "empty")
    assert "revoked" in one_line_error("members", "--peer", alone.address, "--bundle", "gone.toml", status=3)
    assert cli_json("run", "--peer", alone.address, "count")["value"] == 1
