"""Hosts made of namespaces on one bridge, with real sshd or Slurm. Nothing there reaches a real network.

Each host has a name, addresses and a /run of its own. It sees this machine's other files, as on a cluster.
"""

import contextlib
import os
import subprocess
from pathlib import Path

from hosts import Host
from support import Namespaces, need, wait_until

_BOOT = 'hostname "$1" && mount -t tmpfs tmpfs /run && mkdir /run/sshd && mount --bind "$2" /etc/passwd'
_SLURM = """
ClusterName=test
SlurmctldHost=login(10.78.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
MpiDefault=none
ReturnToService=2
MailProg=/bin/true
PartitionName=all Nodes=ALL Default=YES
"""


class Node(Host):
    """A host whose user is root, with the folder `home` and this login shell."""

    def boot(self, name, folder, home, shell):
        self.name, self.home, self.shell = name, home, shell
        home.mkdir(exist_ok=True)
        others = Path("/etc/passwd").read_text().partition("\n")[2]
        (passwd := folder / f"{name}.passwd").write_text(f"root:x:0:0:root:{home}:{shell}\n{others}")
        self.run(self.prefix, "ip addr flush dev lo scope global")
        script = f"{_BOOT} && echo booted && exec sleep infinity"
        first = self.spawn("unshare", "--uts", "sh", "-c", script, "sh", name, passwd, until="booted")
        self.inside = ("nsenter", "--target", str(first.pid), "--uts", "--mount", "--net", "--wd=.")

    def serve(self, *command, **options):
        return self.spawn(*self.inside, *command, **options)

    def peers(self):
        """The ids of the peers that `pool up` has started here."""
        found = []
        for pid in self.pids():
            with contextlib.suppress(OSError):
                words = Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0")
                if (b"agent" in words or b"--bundle" in words) and os.getsid(pid) == pid:
                    found.append(pid)
        return found


class Cluster(Namespaces):
    """`login` is 10.78.0.1, and each later host has the next address."""

    def __init__(self, folder):
        super().__init__()
        self.folder, self.nodes = folder, {}

    def __enter__(self):
        self._switch = self.add(os.urandom(3).hex())
        self.run(self._switch, "ip link add name switch up type bridge")
        self.login = self.node("login")
        return self

    def node(self, name, home=None, shell="/bin/sh"):
        node = self.nodes[name] = self.enter_context(Node())
        node.address, port = f"10.78.0.{len(self.nodes)}", f"port{len(self.nodes)}"
        self.run(
            self._switch,
            f"ip link add {port} up master switch type veth peer name eth0 netns {node.prefix[-1]}",
        )
        self.run(node.prefix, f"ip addr add {node.address}/24 dev eth0", "ip link set eth0 up")
        node.boot(name, self.folder, home or self.folder / name, shell)
        return node

    def with_sshd(self, name, *settings, **options):
        """Adds a host. Only the ssh config of `ssh_command` knows its name."""
        need("ssh")
        need("sshd")
        key, node = self.folder / "key", self.node(name, **options)
        if not key.exists():
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
            (self.folder / "known_hosts").write_text(f"cluster {key.with_suffix('.pub').read_text()}")
        lines = [
            *settings,
            f"HostKey {key}",
            f"AuthorizedKeysFile {key}.pub",
            "StrictModes no",
            "PidFile none",
        ]
        (config := self.folder / f"{name}.sshd").write_text("\n".join(lines))
        node.start_sshd = lambda: node.serve("/usr/sbin/sshd", "-D", "-e", "-f", config, until="listening")
        node.sshd = node.start_sshd()
        return node

    def ssh_config(self, first=""):
        """Writes a config with an alias for each host, and returns its path."""
        aliases = "".join(f"Host {name}\nHostName {node.address}\n" for name, node in self.nodes.items())
        common = f"IdentityFile {self.folder}/key\nUserKnownHostsFile {self.folder}/known_hosts\n"
        path = self.folder / "ssh_config"
        path.write_text(f"{first}\n{aliases}Host *\nHostKeyAlias cluster\nIdentitiesOnly yes\n{common}")
        return path

    def with_slurm(self, *names):
        """Adds nodes that share the home of `login`, and returns the variables that Slurm's commands need."""
        for tool in ("munged", "slurmctld", "slurmd", "srun"):
            need(tool)
        folder, nodes = self.folder, [self.node(name, home=self.login.home) for name in names]
        known = "".join(f"{node.address} {name}\n" for name, node in self.nodes.items())
        (folder / "hosts").write_text(f"127.0.0.1 localhost\n{known}")
        for node in self.nodes.values():
            node.run(node.inside, f"mount --bind {folder}/hosts /etc/hosts")
        (folder / "munge.key").write_bytes(os.urandom(64))
        (folder / "munge.key").chmod(0o600)
        listed = "".join(f"NodeName={node.name} NodeAddr={node.address} CPUs=2\n" for node in nodes)
        (folder / "slurm.conf").write_text(listed + _SLURM.format(folder=folder))
        # slurmd must load one of these, and this one touches no cgroup unless another plugin asks.
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        variables = {"SLURM_CONF": str(folder / "slurm.conf")}
        env = os.environ | variables
        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        munged = ["munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files]
        self.login.serve(*munged, until="Created 2 work threads")
        self.login.serve("slurmctld", "-D", env=env, until="Running as primary")
        for node in nodes:
            node.serve("slurmd", "-D", env=env, until="started on")
        idle = [*self.login.inside, "sinfo", "-h", "-N", "-o%t"]
        wait_until(lambda: subprocess.check_output(idle, env=env).split() == [b"idle"] * len(nodes))
        return variables
