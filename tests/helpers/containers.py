"""Stand-ins for a container engine: folders as images, and namespaces by bubblewrap as containers."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import psutil
from dockerfile_parse import DockerfileParser
from support import ROOT, need

LIBRARIES = [path for path in sys.path if path.endswith("site-packages") and os.path.isdir(path)]
OFFLINE_PIP = {"PYTHONPATH": ":".join(LIBRARIES), "PIP_NO_INDEX": "1", "PIP_NO_BUILD_ISOLATION": "false"}
"""pip builds and installs p2pmr, and finds what it needs among the libraries of these tests."""
_ETC = {
    "passwd": "root:x:0:0::/root:/bin/sh\n",
    "group": "root:x:0:\nadm:x:4:\n",
    "login.defs": "",
    "hosts": "",
    "host.conf": "multi on\n",
    "nsswitch.conf": "hosts: files\n",
}


@dataclass
class Image:
    """A root folder. Its programs and its Python are this machine's, mounted read-only."""

    root: Path
    env: dict = field(default_factory=dict)
    user: str = "0:0"
    workdir: str = "/"
    entrypoint: list = field(default_factory=list)

    def __post_init__(self):
        need("bwrap")
        for folder in ("etc", "stubs", "tmp", "var/log"):
            self.path(folder).mkdir(parents=True)
        self.path("tmp").chmod(0o1777)
        for name, text in _ETC.items():
            self.path(f"etc/{name}").write_text(text)
        self.env["PATH"] = f"/stubs:{sys.base_prefix}/bin:/usr/sbin:/usr/bin"
        self._shared = {"/usr", "/bin", "/lib", "/lib64", sys.base_prefix, *LIBRARIES}

    def path(self, inside):
        return self.root / inside.lstrip("/")

    def stub(self, program):
        """For a program that would change more than this folder. Its calls go to /var/log/PROGRAM."""
        self.path(f"stubs/{program}").write_text(f'#!/bin/sh\necho "$@" >> /var/log/{program}\n')
        self.path(f"stubs/{program}").chmod(0o755)

    def borrow(self, program):
        need(program)
        found = Path(shutil.which(program)).resolve()
        self.path(f"stubs/{program}").symlink_to(found)
        self._shared.add(str(found.parent.parent))

    def borrow_libraries(self):
        (folder,) = self.path("opt/p2pmr/lib").glob("*/site-packages")
        (folder / "borrowed.pth").write_text("\n".join(LIBRARIES))

    def command(self, words, *, env=(), mounts=(), user=None, groups=(), caps=None, read_only=False):
        """Runs `words` as process 1. A mount is a source, a target and whether it is read-only."""
        # bwrap gives up the right to kill another user's process, so it is in a namespace that ends whole.
        line = ["unshare", "--pid", "--mount-proc", "--kill-child"]
        line += ["bwrap", "--bind", self.root, "/", "--dev", "/dev", "--proc", "/proc"]
        shared = [(folder, folder, True) for folder in self._shared if os.path.exists(folder)]
        for source, target, is_read_only in sorted([*shared, *mounts], key=lambda mount: mount[1]):
            line += ["--dir", os.path.dirname(target)]  # or the folders above it are for root alone
            line += ["--ro-bind" if is_read_only else "--bind", source, target]
        line += ["--remount-ro", "/"] * read_only
        line += ["--unshare-pid", "--as-pid-1", "--chdir", self.workdir, "--clearenv"]
        for name, value in (self.env | dict(env)).items():
            line += ["--setenv", name, value]
        uid, gid = (user or self.user).split(":")
        line += ["setpriv", "--reuid", uid, "--regid", gid, "--groups", ",".join(map(str, [gid, *groups]))]
        if caps is not None:
            line += ["--bounding-set", "-all" + "".join(f",+{cap.lower()}" for cap in caps)]
        return [*map(str, line), "--inh-caps=-all", *words]

    def run(self, words, **options):
        offline(*self.command(words, **options))


def offline(*words, status=0, **options):
    """Runs a command with no network."""
    need(words[0])
    done = subprocess.run(["unshare", "--net", *words], capture_output=True, text=True, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def folder(path, owner="0:0", mode=0o755):
    path.mkdir(parents=True)
    os.chown(path, *map(int, owner.split(":")))
    path.chmod(mode)
    return path


def copy(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    subprocess.run(["cp", "-a", source, target], check=True)


def build(folder):
    """Follows the Dockerfile, in a context with only what .dockerignore lets in."""
    for line in (ROOT / ".dockerignore").read_text().splitlines():
        if line.startswith("!"):
            copy(ROOT / line[1:], folder / "context" / line[1:])
    stages, arguments = {"": folder / "context"}, {}
    with open(ROOT / "deploy/Dockerfile", "rb") as file:
        steps = DockerfileParser(fileobj=file).structure
    for step in steps:
        verb, text = step["instruction"], step["value"]
        words = text.split()
        if verb == "ARG":
            arguments |= [text.split("=")]
        elif verb == "FROM":
            image = Image(folder / f"stage{len(stages)}")
            image.stub("apt-get")
            stages[words[-1]] = image.root
        elif verb == "COPY":
            flags = dict(word.split("=") for word in words if word.startswith("--"))
            *sources, target = words[len(flags) :]
            for source in sources:
                into = image.path(target + source * target.endswith("/"))
                copy(stages[flags.get("--from", "")] / source.lstrip("/"), into)
        elif verb == "RUN":
            image.run(["sh", "-c", text], env=arguments | OFFLINE_PIP)
        elif verb == "ENV":
            image.env |= [word.replace("$PATH", image.env["PATH"]).split("=") for word in words]
        elif verb in ("USER", "WORKDIR", "ENTRYPOINT"):
            setattr(image, verb.lower(), json.loads(text) if verb == "ENTRYPOINT" else text)
        else:
            assert verb in ("COMMENT", "EXPOSE", "CMD")
    for package in image.path("var/log/apt-get").read_text().partition("recommends")[2].split():
        image.borrow(package)
    image.borrow_libraries()
    return image


@dataclass
class Running:
    process: subprocess.Popen
    out: Path
    log: Path

    def said(self):
        return self.log.read_text()

    def events(self):
        return [json.loads(line) for line in self.said().splitlines()]

    def inside(self):
        """Process 1 comes first."""
        return psutil.Process(self.process.pid).children(recursive=True)[1:]

    def terminate(self):
        self.inside()[0].send_signal(signal.SIGTERM)

    def output(self, seconds=60):
        assert self.process.wait(seconds) == 0, self.said()
        return self.out.read_text()


class Network(contextlib.ExitStack):
    """Hosts on one bridge, with a hosts file for their DNS."""

    def __init__(self, namespaces, hosts_file):
        super().__init__()
        self._namespaces, self._hosts_file, self._count = namespaces, hosts_file, 0
        self._switch = namespaces.add("switch")
        namespaces.run(self._switch, "ip link add lan type bridge", "ip link set lan up")
        self.publish({})

    def add_host(self):
        """The words that run a command on it, and its address."""
        self._count += 1
        host, port, ip = self._namespaces.add(self._count), f"port{self._count}", f"10.79.0.{self._count}"
        self._namespaces.run(host, f"ip link add eth0 type veth peer name {port} netns {self._switch[-1]}")
        self._namespaces.run(host, f"ip addr add {ip}/24 dev eth0", "ip link set eth0 up")
        self._namespaces.run(self._switch, f"ip link set {port} master lan up")
        return host, ip

    def publish(self, names):
        self._hosts_file.write_text("".join(f"{ip} {name}\n" for name in names for ip in names[name]))

    def start(self, host, image, words, *, mounts=(), **options):
        out, log = (self.enter_context(tempfile.NamedTemporaryFile()) for _ in range(2))  # noqa: SIM115
        command = image.command(words, mounts=[*mounts, (self._hosts_file, "/etc/hosts", True)], **options)
        process = subprocess.Popen([*host, *command], stdin=subprocess.DEVNULL, stdout=out, stderr=log)
        self.callback(lambda: print(words[-4:], Path(log.name).read_text()))  # shown if the test fails
        self.callback(process.wait)
        self.callback(process.kill)
        return Running(process, Path(out.name), Path(log.name))
