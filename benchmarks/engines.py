"""Whole commands with each engine, on a cluster that is already running: python benchmarks/engines.py

One cluster runs at a time, and none while the local engine is timed. Each is in a network namespace, so this
needs root.
"""

import os
import signal
import sys
from pathlib import Path

from harness import P2PMR, fair_environment, print_comparisons, real_text, time_command

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT / "tests/helpers"))
import hosts  # noqa: E402

CORES = len(os.sched_getaffinity(0))
PEER = "127.0.0.1:7470"
EMPTY_TASKS = {
    "ray": f"import ray; ray.init({hosts.RAY!r}); ray.get(ray.remote(lambda: 0).remote())",
    "dask": f"from distributed import Client; c = Client({hosts.DASK!r}); c.submit(int).result(); c.close()",
}
SMALL = "built-in `wordcount`, 10 kB"


def clusters(scratch):
    """For each engine, its address and the commands that make its cluster."""
    return {
        "local": (None, []),
        "pool": (PEER, [([*P2PMR, "peer", "--allow-exec", "--listen", PEER], "is ready")]),
        "ray": (hosts.RAY, [hosts.ray_node(CORES, scratch=scratch / "ray")]),
        "dask": (hosts.DASK, [hosts.dask_scheduler(), *[hosts.dask_worker(1)] * CORES]),
    }


def main():
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the clusters are ended
    with fair_environment() as scratch:
        del os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"]
        os.environ |= hosts.RAY_SETTINGS | {"DASK_TEMPORARY_DIRECTORY": str(scratch)}
        text = real_text()
        with text.open("rb") as file:
            (scratch / "small").write_bytes(file.read(10_000))
        works = {
            SMALL: ("wordcount", scratch / "small", 3),
            "built-in `wordcount`, 200 MB": ("wordcount", text, 1),
            "word count as a Python job, 40 MB": (ROOT / "tasks/word_frequency.py", real_text(40), 1),
        }
        seconds, outputs, floors, engines = {}, {}, {}, clusters(scratch)
        for engine, (address, members) in engines.items():
            with hosts.Host() as host:
                for command, ready in members:
                    host.spawn(*command, until=ready)
                for work, (job, source, runs) in works.items():
                    command = [*host.prefix, *P2PMR, "job", "run", job, "-i", source, "-o", scratch / "out"]
                    command += [
                        "--overwrite",
                        "--engine",
                        engine,
                        *(["--address", address] if address else []),
                    ]
                    seconds[work, engine] = time_command(command, scratch / "stdout", runs)
                    output = [part.read_bytes() for part in sorted((scratch / "out").glob("part-*"))]
                    assert output and outputs.setdefault(work, output) == output, (
                        f"{engine} differs on {work}"
                    )
                if engine in EMPTY_TASKS:
                    command = [*host.prefix, sys.executable, "-c", EMPTY_TASKS[engine]]
                    floors[engine] = time_command(command, scratch / "stdout")

    def row(work, engine, other, its_seconds):
        return f"{work}, `--engine {engine}`", seconds[work, engine], other, its_seconds

    local, empty = "p2pmr's local engine", "a bare program that has the cluster run one empty task"
    rows = [row(work, engine, local, seconds[work, "local"]) for work, engine in seconds if engine != "local"]
    print_comparisons(rows + [row(SMALL, engine, empty, floor) for engine, floor in floors.items()])


if __name__ == "__main__":
    main()
