"""The systemd unit and the appliance: checked by their validators, and run in namespaces with no systemd."""

import functools
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest
import wheels
import yaml
from containers import OFFLINE_PIP, Image, Network, copy, folder, offline
from support import ROOT, cli, cli_json, need, wait_until

DEPLOY = ROOT / "deploy"

pytestmark = [pytest.mark.slow, pytest.mark.skipif(os.geteuid() != 0, reason="making namespaces needs root")]


@pytest.fixture
def network(namespaces, tmp_path):
    with Network(namespaces, tmp_path / "hosts") as network:
        yield network


def settings_of(units):
    """Each key of the unit and its drop-ins, with all its values. An empty one drops those before it."""
    settings = defaultdict(list)
    for file in [units / "p2pmr.service", *sorted(units.glob("p2pmr.service.d/*"))]:
        for key, value in re.findall(r"^(\w+)=(.*)", file.read_text(), re.MULTILINE):
            settings[key] = [*settings[key], value] if value else []
    return settings


@functools.cache
def system_calls(name):
    if not name.startswith("@"):
        return {name}
    return set().union(
        *map(
            system_calls,
            re.findall(r"^ +([@\w]\S*)$", offline("systemd-analyze", "syscall-filter", name), re.MULTILINE),
        )
    )


def start_unit(machine, network, host):
    """With the unit's user, groups, variables, read-only root, system calls and memory protection."""
    unit = settings_of(machine.path("etc/systemd/system"))
    ids = {
        file: {
            line.split(":")[0]: line.split(":")[2]
            for line in machine.path(f"etc/{file}").read_text().splitlines()
        }
        for file in ("passwd", "group")
    }
    user = ":".join(ids[file][unit["User"][-1]] for file in ids)
    state = f"/var/lib/{unit['StateDirectory'][-1]}"
    if not machine.path(state).exists():
        folder(machine.path(state), user, int(unit["StateDirectoryMode"][-1], 8))
    subprocess.run(["chown", "-R", user, machine.path(state)], check=True)
    confine = ["sh", "-c", f'umask {unit["UMask"][-1]}; cd {unit["WorkingDirectory"][-1]}; exec "$@"', "sh"]
    if unit["SystemCallFilter"]:
        allowed, denied = (system_calls(name.lstrip("~")) for name in unit["SystemCallFilter"])
        shutil.copy(ROOT / "tests/helpers/confine.py", machine.root)
        confine += ["python3", "/confine.py", ",".join(allowed - denied), unit["MemoryDenyWriteExecute"][-1]]
    return network.start(
        host,
        machine,
        confine + shlex.split(unit["ExecStart"][-1]),
        env=[pair.split("=") for pair in unit["Environment"]],
        mounts=[(machine.path(path), path, False) for path in (state, "/tmp")],
        user=user,
        groups=[ids["group"][name] for name in unit["SupplementaryGroups"]],
        caps=None if unit["CapabilityBoundingSet"] == ["~"] else unit["CapabilityBoundingSet"],
        read_only=unit["ProtectSystem"][-1] == "strict",
    )


def verified(root, drop_ins):
    """Puts the unit and these drop-ins below `root`, and returns their folder."""
    units = root / "etc/systemd/system"
    copy(DEPLOY / "systemd/p2pmr.service", units / "p2pmr.service")
    for name in drop_ins:
        copy(DEPLOY / f"systemd/{name}.conf", units / f"p2pmr.service.d/{name}.conf")
    (units / "sysinit.target").write_text("[Unit]\n")
    copy(Path(sys.executable).resolve(), root / "opt/p2pmr/bin/p2pmr")
    assert offline("systemd-analyze", "verify", f"--root={root}", "p2pmr.service") == ""
    return units


@pytest.mark.parametrize("drop_ins", [(), ("logs", "exec")])
def test_systemd_accepts_the_unit_and_finds_it_well_confined(drop_ins, tmp_path):
    unit = settings_of(verified(tmp_path, drop_ins))
    assert not (unit["ProtectProc"] or unit["ProcSubset"] or unit["PrivateNetwork"]), "SQL reads /proc"
    assert unit["ProtectHome"] == ["read-only"], "SQL measures the mounts under /home"
    offline(
        "systemd-analyze",
        "security",
        "--offline=true",
        "--threshold=20",
        f"--root={tmp_path}",
        "p2pmr.service",
    )


def test_with_root_systemd_finds_no_more_limits_than_on_a_bare_unit(tmp_path):
    units = verified(tmp_path, ("logs", "exec", "root"))
    (units / "bare.service").write_text("[Service]\nExecStart=/opt/p2pmr/bin/p2pmr\nUser=root\n")
    words = ("systemd-analyze", "security", "--offline=true", "--json=short", f"--root={tmp_path}")
    ours, bare = (json.loads(offline(*words, f"{name}.service")) for name in ("p2pmr", "bare"))
    assert len(bare) > 50 and ours == bare


def test_cloud_init_accepts_the_user_data():
    assert "Valid" in offline("cloud-init-schema", "--config-file", DEPLOY / "cloud-init.yaml")


def test_an_appliance_boots_from_the_user_data_and_takes_other_drop_ins(network, fleet, tmp_path):
    (outside, gate), (host, _) = network.add_host(), network.add_host()
    cli("credentials", "init")
    cli("credentials", "issue", "gate", "--role", "registrar", "--out", tmp_path / "gate.toml")
    cli("credentials", "invite", "grid", "--join", f"{gate}:7470", "--out", tmp_path / "grid.toml")
    fleet.start(None, "--bundle", tmp_path / "gate.toml", listen=None, prefix=outside)

    machine = Image(tmp_path / "machine")
    machine.stub("systemctl")
    need("git")
    for name in ("pyproject.toml", "README.md", "p2pmr", "deploy", ".gitignore"):
        copy(ROOT / name, machine.path(f"origin/{name}"))
    commit = (
        "cd /origin; git init; git add .; git -c user.name=test -c user.email=test@example.org commit -m all"
    )
    machine.run(["sh", "-ec", commit])
    filled = re.sub(
        r"( +)# Replace this line.*\n",
        lambda match: "".join(
            match[1] + line for line in (tmp_path / "grid.toml").read_text().splitlines(True)
        ),
        (DEPLOY / "cloud-init.yaml").read_text().replace("https://example.org/p2pmr.git", "file:///origin"),
    )
    user_data = yaml.safe_load(filled)
    for file in user_data["write_files"]:
        machine.path(file["path"]).parent.mkdir()
        machine.path(file["path"]).write_text(file["content"])
        machine.path(file["path"]).chmod(int(file["permissions"], 8))
    sources = [(folder(machine.path("sources")), "/usr/local/src", False)]
    for words in user_data["runcmd"]:
        machine.run(words, env=OFFLINE_PIP, mounts=sources)
    machine.borrow_libraries()
    assert machine.path("var/log/systemctl").read_text().endswith("restart p2pmr.service\n")

    def run(*words, **options):
        return cli_json("run", "--peer", f"{gate}:7470", "--on", "grid-*", *words, prefix=outside, **options)

    def boot():
        peer = start_unit(machine, network, host)
        wait_until(lambda: "is ready" in peer.said() or peer.process.poll() is not None)
        assert peer.process.poll() is None, peer.said()
        return peer

    peer = boot()
    script = "id -un; touch /opt/p2pmr/x /etc/p2pmr/bundle.toml 2>&1 | wc -l"
    (group,) = run("--map-arg", json.dumps(["sh", "-c", script]), "exec")["value"]
    assert group["stdout"] == "p2pmr\n2\n"
    exec_ = ("exec", "--peer", f"{gate}:7470", "--on", "grid-*", "--no-stdin")
    cli(*exec_, "systemctl", "restart", "nginx", prefix=outside, status=1)  # the stub's log is root's
    detached = cli(*exec_, "--detach", "echo", "kept", prefix=outside).stdout.strip()
    peer.terminate()
    peer.output(int(settings_of(machine.path("etc/systemd/system"))["TimeoutStopSec"][-1]))

    drop_ins = machine.path("etc/systemd/system/p2pmr.service.d")
    (drop_ins / "exec.conf").unlink()
    copy(DEPLOY / "systemd/logs.conf", drop_ins)
    (log := machine.path("var/log/syslog")).write_text("booted\n")
    os.chown(log, 0, 4)
    log.chmod(0o640)
    peer = boot()
    assert run("wordcount", "syslog")["value"] == {"booted": 1}
    assert run("facts")["answered"] == 1
    asked = ("sql", "--peer", f"{gate}:7470", "--on", "grid-*", "--format", "csv")
    for table, condition in {"processes": "pid = 1", "ports": "port = 7470", "disks": "mount = '/'"}.items():
        query = f"SELECT count(*) > 0 AS found FROM {table} WHERE {condition}"
        assert cli(*asked, query, prefix=outside).stdout.split() == ["found", "true"]
    assert "--allow-exec" in run("exec", "true", status=1)["failed"][group["peers"][0]]
    peer.terminate()
    peer.output()

    machine.path("opt/p2pmr/bin/p2pmr").write_text("#!/bin/sh\necho p2pmr, version 0.1.0\n")
    assert "kill" not in machine.path("var/log/systemctl").read_text()
    machine.run(["/usr/local/src/p2pmr/deploy/systemd/install", "root"], env=OFFLINE_PIP, mounts=sources)
    assert "kill --signal=KILL p2pmr.service\nrestart" in machine.path("var/log/systemctl").read_text()
    assert os.listdir(drop_ins) == ["root.conf"]
    boot()
    cli(*exec_, "systemctl", "restart", "nginx", prefix=outside)
    assert machine.path("var/log/systemctl").read_text().endswith("restart nginx\n")
    kept = cli_json("result", "--peer", f"{gate}:7470", detached, prefix=outside)
    assert [group["stdout"] for group in kept["groups"]] == ["kept\n"]
    script = "id -un; touch /etc/made; stat -c %a /etc/made; setpriv --reuid p2pmr id -un"
    (group,) = run("--map-arg", json.dumps(["sh", "-c", script]), "exec")["value"]
    assert group["stdout"] == "root\n644\np2pmr\n"

    wheels.build("0.2.1", tmp_path)
    recipe = re.sub("(?m)^p2pmr (\\w+)", rf"{sys.executable} -m p2pmr \1 --on 'grid-*'", wheels.recipe())
    env = os.environ | {"P2PMR_PEER": f"{gate}:7470"}
    done = subprocess.run(
        [*outside, "sh", "-ec", recipe], cwd=tmp_path, env=env, capture_output=True, text=True
    )
    assert done.returncode == 0 and "restarted, with p2pmr 0.2.1" in done.stderr, done.stderr
