"""The files of deploy/: each is checked by its validator, and the commands that it holds are run."""

import functools
import json
import os
import re
import shlex
import shutil
import sys
from collections import defaultdict
from pathlib import Path

import pytest
import yaml
from containers import OFFLINE_PIP, Image, Network, build, copy, offline
from support import ROOT, cli, cli_json, is_running, need, wait_until

DEPLOY = ROOT / "deploy"
STUCK_JOB = """
import os, time
import p2pmr

class Stuck(p2pmr.Job):
    def mapper(self, key, line):
        if not os.path.exists("/data/go"):
            open("/data/begun", "a").close()
            time.sleep(600)
        yield line, 1
"""

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="making namespaces needs root")


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    return build(tmp_path_factory.mktemp("image"))


@pytest.fixture
def network(namespaces, tmp_path):
    with Network(namespaces, tmp_path / "hosts") as network:
        yield network


def folder(path, owner="0:0", mode=0o755):
    path.mkdir(parents=True)
    os.chown(path, *map(int, owner.split(":")))
    path.chmod(mode)
    return path


def test_hadolint_accepts_the_dockerfile():
    offline("hadolint", DEPLOY / "Dockerfile")


class Compose:
    """Runs the services as `docker-compose config` gives them."""

    def __init__(self, image, network, disk):
        self._network, self.disk = network, disk
        given = {
            "VALKEY_PASSWORD": "0f3a9c",
            "INPUT": str(folder(disk / "input")),
            "PATH": os.environ["PATH"],
        }
        options = ("-f", DEPLOY / "compose.yaml", "--profile", "cli", "config", "--format", "json")
        self.services = json.loads(offline("docker-compose", *options, env=given).replace("$$", "$"))[
            "services"
        ]
        valkey = Image(disk / "valkey-image")
        folder(valkey.path("data"), "999:999")
        valkey.borrow("valkey-server"), valkey.borrow("valkey-cli")
        self._images = {"p2pmr:local": image, "valkey/valkey:9": valkey}
        self._hosts, names = {}, defaultdict(list)
        for name, service in self.services.items():
            self._hosts[name], ip = (
                network.add_host() if "networks" in service else (("unshare", "--net"), "")
            )
            for default in service.get("networks", {}).values():
                for alias in [name, *(default or {}).get("aliases", [])]:
                    names[alias].append(ip)
        network.publish(names)

    def start(self, name, *command, entrypoint=None):
        service = self.services[name]
        image = self._images[service["image"]]
        mounts = [
            (self._source(name, image, volume), volume["target"], volume.get("read_only"))
            for volume in service["volumes"]
        ]
        words = entrypoint or [*(service["entrypoint"] or image.entrypoint), *(command or service["command"])]
        options = {"env": service.get("environment", {}), "user": service.get("user"), "caps": []}
        return self._network.start(
            self._hosts[name], image, words, mounts=mounts, read_only=service["read_only"], **options
        )

    def _source(self, name, image, volume):
        path = self.disk / volume.get("source", name + volume["target"])
        if not path.exists():
            copy(image.path(volume["target"]), path)
        return path

    def is_healthy(self, name):
        kind, *test = self.services[name]["healthcheck"]["test"]
        return self.start(name, entrypoint=["sh", "-c"] * (kind == "CMD-SHELL") + test).process.wait() == 0

    def ask(self, line):
        return self.start("cli", *shlex.split(line))

    def grace(self, name):
        return int(self.services[name].get("stop_grace_period", "10s").removesuffix("s"))


@pytest.fixture
def compose(image, network, tmp_path):
    return Compose(image, network, tmp_path)


def test_the_compose_pool_works_and_its_members_leave_cleanly(compose):
    assert not compose.is_healthy("peer1") and not compose.is_healthy("valkey")
    compose.start("valkey")
    compose.start("setup").output()
    assert compose.start("setup").output() == ""
    running = {name: compose.start(name) for name in ("peer1", "peer2", "peer3", "worker")}
    for name in ("valkey", "peer1", "peer2", "peer3"):
        wait_until(functools.partial(compose.is_healthy, name))
    wait_until(lambda: compose.ask("run count").output() == "3\n")
    data = compose.disk / "data"

    def stop(name):
        running[name].terminate()
        running[name].output(compose.grace(name))

    def said(name, message):
        return [event for event in running[name].events() if event["message"] == message]

    copy(ROOT / "README.md", compose.disk / "input/README.md")
    for line in re.findall(r"run --rm cli (.*)", (ROOT / "docs/deploy.md").read_text()):
        compose.ask(line).output()
    assert (data / "counts/_SUCCESS").exists()

    # A worker in mid-task, and then a peer that works on the same job, hand the task back.
    (compose.disk / "input/stuck.py").write_text(STUCK_JOB)
    (compose.disk / "input/lines").write_text("one\n")
    job = compose.ask("job submit /input/stuck.py -i /input/lines -o /data/out --attempts 1").output().strip()
    wait_until((data / "begun").exists)
    stop("worker")
    (data / "begun").unlink()
    resumed = compose.ask(f"job resume {job} --engine pool --on peer3 --workers 1")
    wait_until((data / "begun").exists)
    stop("peer3")
    (data / "go").touch()
    for name in ("worker", "peer3"):
        assert [said(name, message)[-1]["job"] for message in ("job taken", "task stopped")] == [job] * 2
    running["worker"] = compose.start("worker")
    resumed.output()
    assert (data / "out/part-00000").read_text() == "one\t1\n"
    assert wait_until(lambda: said("worker", "job ended"))[0]["state"] == "done"
    assert not any("0f3a9c" in each.said() for each in running.values())

    # Commands in flight finish, on the entry too, and what they orphan is reaped.
    script = "(true &); touch /data/$P2PMR_NAME; until test -e /data/end; do sleep 0.05; done; id -u"
    asked = compose.ask(f"run --peer peer1:7470 --alive --json exec -- sh -c '{script}'")
    wait_until(lambda: (data / "peer1").exists() and (data / "peer2").exists())
    wait_until(lambda: all(is_running(child.pid) for child in running["peer1"].inside()[0].children()))
    running["peer1"].terminate()
    wait_until(lambda: not compose.is_healthy("peer1"))
    (data / "end").touch()
    (group,) = json.loads(asked.output())["value"]
    assert (group["peers"], group["stdout"]) == (["peer1", "peer2"], "10001\n")
    running["peer1"].output(compose.grace("peer1"))
    members = json.loads(compose.ask("members --json").output())
    assert sorted(member["status"] for member in members) == ["alive", "stopped", "stopped"]
    assert compose.ask("run --alive count").output() == "1\n"


def test_a_worker_logs_failures_and_a_run_stays_quiet(home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("job.py").write_text(STUCK_JOB.replace("os.path.exists", "1 / 0 and print"))
    Path("lines").write_text("one\n")
    words = ("job.py", "-i", "lines", "-o", "out", "--attempts", 1)
    job = cli("job", "submit", *words).stdout.strip()
    monkeypatch.setenv("P2PMR_LOG_FORMAT", "json")
    event = json.loads(cli("worker", "--until-idle", "--log-level", "warning").stderr)
    assert (event["level"], event["message"], event["job"]) == ("warning", "task failed", job)
    assert "ZeroDivisionError" in event["error"]
    assert not re.search("task failed|job taken", cli("job", "run", *words, status=1).stderr)


class Pod:
    """Does the kubelet's part for a pod's spec. `node` is a folder, for its host paths."""

    def __init__(self, image, network, spec, node, secrets):
        self._image, self._network, self.spec, self._secrets = image, network, spec, secrets
        (self.host, self.ip), self._node = network.add_host(), node
        self._volumes = {volume["name"]: self._make(volume) for volume in spec["volumes"]}
        (self.container,) = spec["containers"]

    def _make(self, volume):
        if "hostPath" in volume:
            (path := self._node / volume["hostPath"]["path"][1:]).mkdir(parents=True, exist_ok=True)
            return path
        group = self.spec["securityContext"]["fsGroup"]
        path = folder(self._node / self.ip / volume["name"], f"0:{group}", 0o2777)
        for name, text in self._secrets[volume["secret"]["secretName"]].items() if "secret" in volume else ():
            (path / name).write_text(text)
            (path / name).chmod(volume["secret"]["defaultMode"])
        return path

    def _value(self, valueFrom):
        if secret := valueFrom.get("secretKeyRef"):
            return self._secrets[secret["name"]][secret["key"]]
        return {"spec.nodeName": self._node.name, "status.podIP": self.ip}[valueFrom["fieldRef"]["fieldPath"]]

    def run(self, container, command=None):
        env = {entry["name"]: self._value(entry["valueFrom"]) for entry in container.get("env", [])}
        words = command or container.get("command", self._image.entrypoint) + container.get("args", [])
        rules = self.spec["securityContext"] | container["securityContext"]
        return self._network.start(
            self.host,
            self._image,
            [re.sub(r"\$\((\w+)\)", lambda match: env[match[1]], word) for word in words],
            env=env,
            mounts=[
                (self._volumes[mount["name"]], mount["mountPath"], mount.get("readOnly"))
                for mount in container["volumeMounts"]
            ],
            user=f"{rules['runAsUser']}:{rules['runAsGroup']}",
            caps=rules["capabilities"].get("add", []),
            read_only=rules["readOnlyRootFilesystem"],
        )

    def start(self):
        for container in self.spec.get("initContainers", []):
            self.run(container).output()
        self.running = self.run(self.container)
        return self

    def is_ready(self):
        return (
            self.run(self.container, self.container["readinessProbe"]["exec"]["command"]).process.wait() == 0
        )

    def is_live(self):
        probe = self.container["livenessProbe"]["httpGet"]
        (port,) = (port["containerPort"] for port in self.container["ports"] if port["name"] == probe["port"])
        get = f"import urllib.request; urllib.request.urlopen('http://{self.ip}:{port}{probe['path']}')"
        return self.run(self.container, ["python3", "-c", get]).process.wait() == 0

    def delete(self):
        self.running.terminate()
        self.running.output(self.spec["terminationGracePeriodSeconds"])


@pytest.fixture
def manifests(tmp_path):
    (rendered := tmp_path / "all.yaml").write_text(offline("kubectl", "kustomize", DEPLOY / "kubernetes"))
    return {each["kind"]: each["spec"] for each in yaml.safe_load_all(rendered.read_text())}


def test_the_manifests_fit_the_schemas_of_kubernetes(manifests, tmp_path):
    assert offline("kubernetes-validate", "--strict", tmp_path / "all.yaml").count(" passed ") == len(
        manifests
    )


def test_the_daemonset_joins_through_its_service_and_survives_new_pods(
    manifests, image, network, home, tmp_path
):
    service, daemons = manifests["Service"], manifests["DaemonSet"]["template"]
    assert (service["clusterIP"], service["publishNotReadyAddresses"]) == ("None", True)
    assert service["selector"] == daemons["metadata"]["labels"]
    cli("credentials", "init")
    cli("credentials", "issue", "cluster", "--out", tmp_path / "bundle.toml")
    secrets = {"p2pmr-bundle": {"bundle.toml": (tmp_path / "bundle.toml").read_text()}}
    outside, _ = network.add_host()

    def pod_on(node):
        return Pod(image, network, daemons["spec"], tmp_path / node, secrets).start()

    def members(pod):
        found = cli_json("members", "--peer", f"{pod.ip}:7470", prefix=outside)
        return [(member["name"], member["address"]) for member in found if member["status"] == "alive"]

    pods = [pod_on("node1")]
    wait_until(pods[0].is_live)
    assert not pods[0].is_ready()
    network.publish({"p2pmr": [pods[0].ip]})
    wait_until(pods[0].is_ready)
    pods.append(pod_on("node2"))
    wait_until(pods[1].is_ready)

    pods[0].delete()
    assert members(pods[1]) == [("node2", f"{pods[1].ip}:7470")]
    pods[1].running.process.kill()
    pods = [pod_on("node1"), pod_on("node2")]
    network.publish({"p2pmr": [pod.ip for pod in pods]})
    for pod in pods:
        wait_until(pod.is_ready)
    wait_until(lambda: members(pods[0]) == [(f"node{n}", f"{pod.ip}:7470") for n, pod in enumerate(pods, 1)])
    (tmp_path / "node2/var/log/app.log").write_text("started\n")
    words = ("run", "--peer", f"{pods[0].ip}:7470", "--on", "node2", "wordcount", "app.log")
    assert cli_json(*words, prefix=outside)["value"] == {"started": 1}


def test_the_workers_of_kubernetes_take_the_store_from_their_secret(
    manifests, compose, image, network, tmp_path
):
    valkey = compose.start("valkey")
    (compose.disk / "input/lines").write_text("one one\n")
    job = compose.ask("job submit wordcount -i /input/lines -o /data/out").output().strip()
    spec = manifests["Deployment"]["template"]["spec"]
    for name in ("input", "data"):  # the shared folders that the manual says to add
        spec["volumes"].append({"name": name, "hostPath": {"path": f"/{name}"}})
        spec["containers"][0]["volumeMounts"].append({"name": name, "mountPath": f"/{name}"})
    secrets = {"p2pmr-store": compose.services["worker"]["environment"]}
    pod = Pod(image, network, spec, tmp_path, secrets).start()
    wait_until(lambda: "job ended" in pod.running.said())
    valkey.terminate()
    valkey.output()
    pod.delete()  # in time, though the store is gone
    assert (tmp_path / "data/out/part-00000").read_text() == "one\t2\n"
    assert {event["job"] for event in pod.running.events() if event["message"] == "task done"} == {job}


def settings_of(units):
    """Each key of the unit and its drop-ins, with all its values."""
    settings = defaultdict(list)
    for file in [units / "p2pmr.service", *sorted(units.glob("p2pmr.service.d/*"))]:
        for key, value in re.findall(r"^(\w+)=(.*)", file.read_text(), re.MULTILINE):
            settings[key].append(value)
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
    allowed, denied = (system_calls(name.lstrip("~")) for name in unit["SystemCallFilter"])
    shutil.copy(ROOT / "tests/helpers/confine.py", machine.root)
    confine = ["python3", "/confine.py", ",".join(allowed - denied), unit["MemoryDenyWriteExecute"][-1]]
    return network.start(
        host,
        machine,
        confine + shlex.split(unit["ExecStart"][-1]),
        env=[pair.split("=") for pair in unit["Environment"]],
        mounts=[(machine.path(path), path, False) for path in (state, "/tmp")],
        user=user,
        groups=[ids["group"][name] for name in unit["SupplementaryGroups"]],
        caps=unit["CapabilityBoundingSet"][-1].split(),
        read_only=unit["ProtectSystem"] == ["strict"],
    )


@pytest.mark.parametrize("drop_ins", [(), ("logs", "exec")])
def test_systemd_accepts_the_unit_and_finds_it_well_confined(drop_ins, tmp_path):
    units = tmp_path / "etc/systemd/system"
    copy(DEPLOY / "systemd/p2pmr.service", units / "p2pmr.service")
    for name in drop_ins:
        copy(DEPLOY / f"systemd/{name}.conf", units / f"p2pmr.service.d/{name}.conf")
    (units / "sysinit.target").write_text("[Unit]\n")
    copy(Path(sys.executable).resolve(), tmp_path / "opt/p2pmr/bin/p2pmr")
    assert offline("systemd-analyze", "verify", f"--root={tmp_path}", "p2pmr.service") == ""
    unit = settings_of(units)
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


def test_cloud_init_accepts_the_user_data():
    assert "Valid" in offline("cloud-init-schema", "--config-file", DEPLOY / "cloud-init.yaml")


def test_an_appliance_boots_from_the_user_data(network, fleet, tmp_path):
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
    peer.terminate()
    peer.output(int(settings_of(machine.path("etc/systemd/system"))["TimeoutStopSec"][-1]))

    drop_ins = machine.path("etc/systemd/system/p2pmr.service.d")
    (drop_ins / "exec.conf").unlink()
    copy(DEPLOY / "systemd/logs.conf", drop_ins)
    (log := machine.path("var/log/syslog")).write_text("booted\n")
    os.chown(log, 0, 4)
    log.chmod(0o640)
    boot()
    assert run("wordcount", "syslog")["value"] == {"booted": 1}
    assert run("facts")["answered"] == 1
    asked = ("sql", "--peer", f"{gate}:7470", "--on", "grid-*", "--format", "csv")
    for table, condition in {"processes": "pid = 1", "ports": "port = 7470", "disks": "mount = '/'"}.items():
        query = f"SELECT count(*) > 0 AS found FROM {table} WHERE {condition}"
        assert cli(*asked, query, prefix=outside).stdout.split() == ["found", "true"]
    assert "--allow-exec" in run("exec", "true", status=1)["failed"][group["peers"][0]]
