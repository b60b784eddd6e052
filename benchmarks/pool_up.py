"""From 16 hosts with sshd to the first answer, beside the time that clush takes to import gRPC on them.

The hosts are network namespaces, so this needs root, iproute2 and openssh-server.
"""

import statistics
import subprocess
import sys
import time
from pathlib import Path

from harness import P2PMR, fair_environment, print_comparisons

sys.path.append(str(Path(__file__).parents[1] / "tests/helpers"))
from clusters import Cluster

SIZE = 16
RUNS = 5
HOSTS = f"web[01-{SIZE}]"


def main() -> None:
    with fair_environment() as scratch, Cluster(scratch) as cluster:

        def timed(*command: str | Path) -> tuple[float, str]:
            start = time.perf_counter()
            done = subprocess.run([*cluster.login.inside, *command], input="", capture_output=True, text=True)
            assert done.returncode == 0, done.stderr
            return time.perf_counter() - start, done.stdout

        for number in range(1, SIZE + 1):
            cluster.with_sshd(f"web{number:02}")
        config = cluster.ssh_config()
        clush = [Path(sys.executable).with_name("clush"), "-S", "-o", f"-F {config}", "-w", HOSTS]
        up = [*P2PMR, "pool", "up", "--ssh", HOSTS, "--ssh-command", f"ssh -F {config}"]
        ours, again, theirs = [], [], []
        for _ in range(RUNS):
            theirs.append(timed(*clush, f"{sys.executable} -c 'import grpc'")[0])
            starting, (asking, count) = timed(*up)[0], timed(*P2PMR, "run", "count")
            assert count == f"{SIZE}\n", count
            ours.append(starting + asking)
            again.append(timed(*up)[0])
            timed(*P2PMR, "pool", "down")
    floor = '`clush python -c "import grpc"`', statistics.median(theirs)
    print_comparisons(
        [
            ("`pool up --ssh`, and then `run count`", statistics.median(ours), *floor),
            ("`pool up --ssh` again, with nothing to mend", statistics.median(again), *floor),
        ]
    )


if __name__ == "__main__":
    main()
