"""The files of deploy/: each is checked by its validator, and the commands that it holds are run."""

import functools
import json
import os
import re
import shlex
from collections import defaultdict
from pathlib import Path

import pytest
import yaml
from containers import Image, Network, build, copy, folder, offline
from support import ROOT, cli, cli_json, is_running, wait_until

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

pytestmark = [pytest.mark.slow, pytest.mark.skipif(os.geteuid() != 0, reason="making namespaces needs root")]


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    return build(tmp_path_factory.mktemp("image"))


@pytest.fixture
def network(namespaces, tmp_path):
    with Network(namespaces, tmp_path / "hosts") as network:
        yield network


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
    for line in re.findall(r"run --rm cli (.*)", (ROOT / "docs/services.md").read_text()):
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
