"""The two ways to get a shell on a host, ssh and Slurm's srun, and what their failures mean."""

import os
import re
import shlex
from collections.abc import Sequence

from p2pmr.errors import BadInput
from p2pmr.queries.host_pool import host_lists
from p2pmr.queries.host_pool.record import Host

_SRUN = (
    *("srun", "--nodes=1", "--ntasks=1", "--ntasks-per-node=1", "--job-name=p2pmr", "--quiet"),
    # The peer's workers may use all of the node's cores, and the job's other steps can still start.
    *("--overlap", "--whole", "--cpu-bind=none"),
    *("--mpi=none", "--export=ALL", "--input=all"),
)
_REMEDIES = {
    r"IDENTIFICATION HAS CHANGED|Host key for .* has changed": "its host key has changed; `{ssh}` says more",
    r"Host key verification failed": "its host key is not known; run `{ssh}` once, and check the key",
    r"Permission denied \(|Too many authentication failures": "ssh cannot log in without asking ({line}); "
    "add your key with ssh-copy-id, and load it with ssh-add",
}
_TURNED_AWAY = re.compile(r"kex_exchange_identification: (read: )?Connection (reset|closed)")
_AFTERTHOUGHT = re.compile(r"srun: error: \S+ task 0: |Connection closed by UNKNOWN|stdio forwarding failed")


def shell_on(host: Host) -> list[str]:
    """Return the command that runs sh on the host. One bare word means the same in every login shell."""
    return (
        [*ssh_to(host, "-oClearAllForwardings=yes"), "sh"]
        if host.ssh
        else [*_SRUN, "-w", host.destination, "sh"]
    )


def ssh_to(host: Host, *options: str) -> list[str]:
    """Return the user's ssh command for the host, set never to ask anything."""
    settings = ("BatchMode=yes", "RemoteCommand=none", "PermitLocalCommand=no")
    return _plain_ssh(host, "-T", "-x", *(f"-o{each}" for each in settings), *options)


def _plain_ssh(host: Host, *options: str) -> list[str]:
    user, name, port = host_lists.parts(host.destination)
    return [*host.ssh, *options, *(("-p", port) if port else ()), f"{user}@{name}" if user else name]


def why_ended(host: Host, complaints: Sequence[str], status: int | None) -> str:
    """Return why a launcher ended early, from its stderr, which may begin with a banner."""
    for pattern, remedy in _REMEDIES.items():
        if status == 255 and (line := next((each for each in complaints if re.search(pattern, each)), "")):
            return remedy.format(ssh=shlex.join(_plain_ssh(host)), line=line.partition(": ")[2].rstrip("."))
    telling = [line for line in complaints if not _AFTERTHOUGHT.match(line)]
    shown = telling[-2:] if any(map(_TURNED_AWAY.match, telling[-2:])) else telling[-1:]
    return "; ".join(shown) or f"{shell_on(host)[0]} exited with status {status}"


def was_turned_away(why: str) -> bool:
    """Say whether sshd hung up before the login, as a jump host does when many come at once."""
    return bool(_TURNED_AWAY.search(why))


def allocated_nodes() -> str:
    """Return the list of the nodes in the Slurm allocation that this command runs in."""
    if not (os.environ.get("SLURM_JOB_ID") and (nodes := os.environ.get("SLURM_JOB_NODELIST"))):
        raise BadInput("--slurm works inside an allocation: run it in a script for sbatch, or after salloc")
    return nodes
