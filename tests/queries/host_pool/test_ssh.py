"""`pool up --ssh`, against real sshd."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import sysconfig
import tomllib
from functools import partial
from pathlib import Path

import pytest
from support import P2PMR, ROOT, cli, cli_json, need, thorough, wait_until

pytestmark = pytest.mark.slow

SCRIPT = Path(sys.executable).with_name("p2pmr")
AS_BOB = "exec", "--json", "--no-stdin", "--bundle", "bob.toml", "true"


@pytest.fixture
def p2pmr(cluster):
    return partial(cli, prefix=cluster.login.inside)


@pytest.fixture
def ask(cluster):
    return partial(cli_json, prefix=cluster.login.inside)


def use_config(cluster, monkeypatch, first=""):
    """Has plain `ssh` read the cluster's config, as it would the user's own."""
    (wrapper := cluster.folder / "bin/ssh").parent.mkdir(exist_ok=True)
    wrapper.write_text(f'#!/bin/sh\nexec {shutil.which("ssh")} -F {cluster.ssh_config(first)} "$@"\n')
    wrapper.chmod(0o755)
    monkeypatch.setenv("PATH", f"{wrapper.parent}:{os.environ['PATH']}")


def without_the_callers_p2pmr(node):
    node.run(node.inside, f"mount --bind /dev/null {SCRIPT}")


def keys_in(home):
    bundles = home.glob(".local/share/p2pmr/hosts/*/*/peer.toml")
    return [tomllib.loads(path.read_text())["credentials"]["key"] for path in bundles]


def test_a_pool_starts_mends_grows_and_ends(cluster, p2pmr, ask, monkeypatch):
    need("tcsh")
    shared = cluster.folder / "shared"
    web1 = cluster.with_sshd("web01", home=shared, shell="/bin/bash")
    web2 = cluster.with_sshd("web02", home=shared, shell=shutil.which("tcsh"))
    db = cluster.with_sshd("db", "Port 2222", "Banner /etc/passwd")
    (shared / ".bashrc").write_text("echo Welcome; printf 'no line end'; echo warning >&2")
    (shared / ".cshrc").write_text("echo Welcome\n")
    (shared / "logs").mkdir()
    (shared / "logs/app.log").write_text("one error\n")
    squatter = (
        "import socket, time; s = socket.create_server(('', 7470)); print('in', flush=True); time.sleep(999)"
    )
    web2.serve(sys.executable, "-c", squatter, until="in")
    use_config(cluster, monkeypatch)

    rows = ask("pool", "up", "--ssh", "web[01-02]", "--tag", "role=web", "--data-dir", "~/logs")
    assert [(row["name"], row["address"], row["running"]) for row in rows] == [
        ("web01", "10.78.0.2:7470", True),
        ("web02", "10.78.0.3:7471", True),
    ]
    assert p2pmr("run", "grep", "error", "app.log").stdout.count("one error") == 1
    assert len(set(keys := keys_in(shared))) == 2
    visible = [
        Path(f"/proc/{pid}/{part}").read_text() for pid in web1.pids() for part in ("cmdline", "environ")
    ]
    at_the_caller = [path.read_text("latin-1") for path in cluster.login.home.rglob("*") if path.is_file()]
    assert not any(key.splitlines()[2] in text for key in keys for text in visible + at_the_caller)

    [kept], [killed] = web1.peers(), web2.peers()
    os.kill(killed, signal.SIGKILL)
    assert [row["running"] for row in ask("pool", "status", status=1)] == [True, False]
    p2pmr("pool", "up", "--ssh", "web[01-02]", "--ssh", "root@db:2222")
    assert web1.peers() == [kept]
    tags = {member["name"]: member["tags"] for member in ask("members")}
    assert tags == {"web01": {"role": "web"}, "web02": {"role": "web"}, "db-2222": {}}

    for option in ("--data-dir", "--tasks"):
        failed = p2pmr("pool", "up", "--ssh", "web01", option, "absent.py", status=1)
        assert "absent.py" in failed.stderr and web1.peers() == [kept]
    p2pmr("pool", "up", "--ssh", "web01", "--tag", "role=spare")
    assert ask("run", "--on", "role=spare", "count")["value"] == 1
    p2pmr("exec", "--no-stdin", "--restart", "--on", "web02")
    p2pmr("pool", "down", "--ssh", "web02")
    assert ask("run", "count")["value"] == 2 and not web2.peers()

    db.sshd.terminate()
    db.sshd.wait()
    assert "db-2222: ssh: connect to host 10.78.0.4 port 2222" in p2pmr("pool", "down", status=1).stderr
    assert not web1.peers() and not keys_in(shared) and db.peers()
    db.start_sshd()
    p2pmr("pool", "down")
    assert not db.peers()
    p2pmr("pool", "status", status=3)


def test_each_host_that_fails_is_named_with_the_cause(cluster, p2pmr, ask):
    good = cluster.with_sshd("good", shell="/bin/bash")
    bare = cluster.with_sshd("bare")
    cluster.with_sshd("asks", "PubkeyAuthentication no")
    cluster.with_sshd("stranger")
    cluster.with_sshd("hangs", "ForceCommand sleep 999")
    cluster.node("closed")
    for node in (good, bare):
        without_the_callers_p2pmr(node)
    (good.home / "tools").mkdir()
    (good.home / "tools/p2pmr").write_text(f'#!/bin/sh\nexec {shlex.join(P2PMR)} "$@"\n')
    (good.home / "tools/p2pmr").chmod(0o755)
    (good.home / ".bashrc").write_text("case $- in *i*) PATH=~/tools:$PATH; esac")
    (hosts := cluster.folder / "hosts.txt").write_text(
        "\ufeffgood # first\r\nbare\r\n\r\nasks,stranger closed\r\n"
    )
    ssh = (
        "--ssh-command",
        f"ssh -F {cluster.ssh_config('Match originalhost stranger' + chr(10) + 'HostKeyAlias x')}",
    )

    why = {row["name"]: row["error"] for row in ask("pool", "up", "--hostfile", hosts, *ssh, status=1)}
    assert why["good"] is None
    assert why["bare"].startswith("p2pmr was not found there; give --install")
    assert why["asks"].startswith("ssh cannot log in without asking (Permission denied")
    assert why["stranger"].startswith("its host key is not known")
    assert why["closed"].endswith("Connection refused")
    said = p2pmr("pool", "up", "--ssh", "hangs", "--timeout", 1, status=1).stderr
    assert said == (
        "hangs: no answer in 1 s\n"
        "0 of 1 hosts are up; the pool will not expect hangs until you repeat this command\n"
    )
    assert [row["name"] for row in ask("pool", "status")] == ["good"]

    (good.home / ".bashrc").write_text("export PATH=~/tools:$PATH P2PMR_HOME=~/elsewhere")
    for command in ("down", "up"):
        assert "good: its peer's port is still in use" in p2pmr("pool", command, status=1).stderr
    assert len(good.peers()) == 1

    p2pmr("credentials", "revoke", "good", status=None)
    assert "good: it is revoked" in p2pmr("pool", "up", status=None).stderr
    good.sshd.terminate()
    good.sshd.wait()
    p2pmr("pool", "down", "--force")
    p2pmr("pool", "status", status=3)


def test_limited_callers_get_their_own_hosts_whatever_pool_up_does_later(cluster, p2pmr, ask, monkeypatch):
    """The peer `login` runs in the home of the authority."""
    web, home = cluster.with_sshd("web"), cluster.login.home
    cluster.login.serve("/usr/sbin/sshd", "-D", "-e", "-f", cluster.folder / "web.sshd", until="listening")
    use_config(cluster, monkeypatch)
    monkeypatch.chdir(cluster.folder)
    p2pmr("pool", "up", "--ssh", "login,web", "--tag", "role=web", "--confined")
    p2pmr("credentials", "issue", "ann", "--role", "reader", "--on", "login")
    p2pmr("credentials", "issue", "bob", "--role", "operator", "--on", "role=web")
    assert [member["name"] for member in ask("members", "--bundle", "ann.toml")] == ["login"]
    as_ann = os.environ | {"P2PMR_BUNDLE": "ann.toml"}
    assert "the role 'reader' may not" in p2pmr("exec", "--no-stdin", "true", env=as_ann, status=3).stderr
    assert "revoke login." in p2pmr("credentials", "revoke", "login", status=2).stderr
    assert p2pmr("completion", "bash", "--line", "p2pmr pool down --ssh w").stdout.split()[1:] == ["eb"]
    assert p2pmr("completion", "bash", "--line", "p2pmr credentials revoke a").stdout.split()[1:] == ["nn"]

    ran = json.loads(p2pmr(*AS_BOB, status=1).stdout)
    assert [group["peers"] for group in ran["value"]] == [["web"]]
    assert "the authority's key is in this peer's home" in ran["failed"]["login"]

    [bundle] = web.home.glob(".local/share/p2pmr/hosts/*/web/peer.toml")
    shutil.copy(bundle, home / "old.toml")
    p2pmr("members", "--bundle", home / "old.toml", "--peer", "10.78.0.1:7470")
    Path("failing.toml").write_text('metrics = "0.0.0.0:22"')
    p2pmr("pool", "up", "--ssh", "web", "--tag", "role=db", "--config", "failing.toml", status=1)
    p2pmr("pool", "up", "--ssh", "web", "--tag", "role=db")
    refused = p2pmr("members", "--bundle", home / "old.toml", "--peer", "10.78.0.1:7470", status=3)
    assert "is retired" in refused.stderr
    assert [member["name"] for member in ask("members", "--bundle", "bob.toml")] == ["login"]


def test_a_peer_that_rotate_has_confined_stays_so_but_not_beside_another(cluster, p2pmr, monkeypatch):
    cluster.with_sshd("b", home=cluster.with_sshd("a").home)
    use_config(cluster, monkeypatch)
    monkeypatch.chdir(cluster.folder)
    p2pmr("pool", "up", "--ssh", "a")
    p2pmr("credentials", "rotate", "--on", "a", "--confined")
    p2pmr("credentials", "issue", "bob", "--role", "operator", "--on", "a")
    p2pmr("pool", "up", "--tag", "zone=x")
    p2pmr(*AS_BOB)
    p2pmr("pool", "up", "--ssh", "b")
    assert "another peer's key" in json.loads(p2pmr(*AS_BOB, status=1).stdout)["failed"]["a"]


def test_peers_use_the_network_that_joins_them_and_the_caller_a_tunnel(cluster, p2pmr, ask, monkeypatch):
    """The caller reaches only the jump host, which has a separate cable to each of the others."""
    jump = cluster.with_sshd("jump")
    inner = [cluster.with_sshd(name) for name in ("a", "b")]
    cluster.connect("back", {inner[0].prefix: "10.79.9.1/24", inner[1].prefix: "10.79.9.2/24"})
    for n, node in enumerate(inner):
        cluster.connect(f"front{n}", {jump.prefix: f"10.79.{n}.1/24", node.prefix: f"10.79.{n}.2/24"})
        node.run(node.prefix, "ip addr flush dev eth0", "ip addr add 10.79.7.1/32 dev eth0")  # as Docker's
        node.address = f"10.79.{n}.2"
    use_config(cluster, monkeypatch, "Host a b\nProxyJump jump")

    rows = ask("pool", "up", "--ssh", "a,b")
    assert [row["address"] for row in rows] == ["10.79.9.1:7470", "10.79.9.2:7470"]
    before = set(cluster.login.pids())
    [tunnel] = [pid for pid in before if b"\0-N\0" in Path(f"/proc/{pid}/cmdline").read_bytes()]
    os.kill(tunnel, signal.SIGKILL)
    assert ask("run", "count")["value"] == 2
    p2pmr("pool", "down")
    wait_until(lambda: len(cluster.login.pids()) == 1)


@thorough
def test_an_interrupted_start_is_mended_and_so_is_a_pool_that_lost_every_peer(cluster, ask, monkeypatch):
    quick = [cluster.with_sshd(name) for name in ("a", "b")]
    late = cluster.with_sshd("c", f"ForceCommand test -e {cluster.folder}/go && exec sh; sleep 999")
    use_config(cluster, monkeypatch)
    with subprocess.Popen([*cluster.login.inside, *P2PMR, "pool", "up", "--ssh", "a,b,c"]) as command:
        wait_until(lambda: all(node.peers() for node in quick))
        command.send_signal(signal.SIGINT)
    assert command.returncode == 130
    assert len(cluster.login.pids()) == 1
    (cluster.folder / "go").touch()
    assert [row["running"] for row in ask("pool", "up", "--ssh", "a,b,c")] == [True] * 3
    for node in (*quick, late):
        [pid] = node.peers()
        os.kill(pid, signal.SIGKILL)
    assert [row["running"] for row in ask("pool", "up")] == [True] * 3


@thorough
def test_a_pool_moves_to_another_port_and_recovers_from_a_setting_that_fails(
    cluster, p2pmr, ask, monkeypatch
):
    for name in "abc":
        cluster.with_sshd(name)
    use_config(cluster, monkeypatch)
    p2pmr("pool", "up", "--ssh", "a,b,c")
    assert "a,b,c: cannot listen on port 22" in p2pmr("pool", "up", "--port", 22, status=1).stderr
    moved = ask("pool", "up", "--port", 8000)
    assert [row["address"] for row in moved] == [f"10.78.0.{n}:8000" for n in (2, 3, 4)]
    (config := cluster.folder / "peer.toml").write_text('metrics = "0.0.0.0:22"')
    rows = ask("pool", "up", "--config", config, status=3)
    assert [":22" in row["error"] for row in rows] == [True] * 3
    assert ask("pool", "up") == moved


def test_a_wheel_is_installed_once_for_hosts_that_share_a_home(cluster, p2pmr, ask, monkeypatch):
    source, shared = cluster.folder / "source", cluster.folder / "shared"
    shutil.copytree(ROOT / "p2pmr", source / "p2pmr", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    build = [sys.executable, "-c", "from setuptools import build_meta; build_meta.build_wheel('dist')"]
    subprocess.run(build, cwd=source, check=True, capture_output=True)
    [wheel] = source.glob("dist/*.whl")
    # The hosts reach no index, so their environment borrows the dependencies, and pip.
    version = sysconfig.get_python_version()
    environment = shared / f".local/share/p2pmr-environments/linux-{os.uname().machine}-{version}"
    (packages := environment / f"lib/python{version}/site-packages").mkdir(parents=True)
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    (packages / "pip").symlink_to(Path(sysconfig.get_path("purelib"), "pip"))
    path = f"SetEnv PATH={Path(sys._base_executable).parent}:/usr/bin:/bin"
    nodes = [cluster.with_sshd(name, path, home=shared) for name in ("a", "b")]
    use_config(cluster, monkeypatch)

    p2pmr("pool", "up", "--ssh", "a,b", "--install", wheel)
    [record], pids = packages.glob("p2pmr-*/RECORD"), [node.peers() for node in nodes]
    installed_at = record.stat().st_mtime_ns
    assert all(Path(f"/proc/{pid}/cmdline").read_text().startswith(f"{environment}/bin/") for [pid] in pids)
    p2pmr("pool", "up", "--install", wheel)
    p2pmr("pool", "up")
    assert (record.stat().st_mtime_ns, [node.peers() for node in nodes]) == (installed_at, pids)
    (broken := cluster.folder / wheel.name).write_text("no zip")
    said = p2pmr("pool", "up", "--install", broken, status=1).stderr
    assert said.startswith("a,b: cannot install the wheel: ERROR")
    assert json.loads(p2pmr("run", "count").stdout) == 2
