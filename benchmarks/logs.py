"""`grep` and `top` on 1 GB of access log, as whole commands, against GNU grep and an awk pipeline.

The log is made up, with a fixed seed, and lies in the page cache. It is in two files, so that the other
tools can use both cores too.
"""

import json
import shlex
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np
from harness import DATA, P2PMR, fair_environment, peak_of, print_comparisons, print_table, time_command

import p2pmr

PEERS = 2
AGENTS = [
    "Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0",
    "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/126.0",
    "curl/8.5.0",
]
PATTERNS = [
    ("rare text", "/item/31337 ", False),
    ("1 line in 30", '" 5[0-9][0-9] ', False),
    ("alternatives", "timeout|refused|/item/4242 ", False),
    ("ignoring case", "ITEM/31337 http", True),
    ("1 line in 3", "Firefox/[0-9]+", False),
]


def access_log(megabytes: int, seed: int) -> Path:
    """50,000 URLs with Zipf's frequencies, asked for by a million clients, 200 times a second."""
    path = DATA / f"access-{megabytes}-{seed}.log"
    if path.exists():
        return path
    DATA.mkdir(exist_ok=True)
    random, second, size = np.random.default_rng(seed), 1_772_000_000, 200
    with path.with_suffix(".part").open("w") as log:
        while log.tell() < megabytes * 1_000_000:
            stamp = time.strftime("%d/%b/%Y:%H:%M:%S +0000", time.gmtime(second := second + 1))
            columns = (
                random.integers(1 << 20, size=size),
                random.zipf(1.2, size) % 50_000,
                random.choice([200, 304, 404, 500, 503], size, p=[0.8, 0.1, 0.067, 0.022, 0.011]),
                random.lognormal(8, 2, size).astype(int),
                random.integers(len(AGENTS), size=size),
            )
            log.writelines(
                f'10.{ip >> 16}.{ip >> 8 & 255}.{ip & 255} - - [{stamp}] "GET /item/{item} HTTP/1.1" '
                f'{status} {sent} "-" "{AGENTS[agent]}"\n'
                for ip, item, status, sent, agent in zip(*(each.tolist() for each in columns), strict=True)
            )
    return path.with_suffix(".part").rename(path)


def shell(script: str) -> list[str]:
    return ["bash", "-o", "pipefail", "-c", script]


def time_ours(address: str, work: str, words: list[str | Path], output: Path) -> list[tuple[str, float]]:
    """On a running pool, and with a pool started for the one command."""
    pools = {work: ["--peer", address], f"{work}, with `--local {PEERS}`": ["--local", str(PEERS)]}
    return [
        (title, time_command([*P2PMR, "run", *pool, "--json", *words], output))
        for title, pool in pools.items()
    ]


def compare_grep(address: str, logs: list[Path], output: Path) -> None:
    rows = []
    for name, pattern, ignore_case in PATTERNS:
        words = ["grep", pattern, *logs, "--count", *["--ignore-case"] * ignore_case]
        ours = time_ours(address, f"`grep --count`: {name}", words, output)
        count = json.loads(output.read_bytes())["value"]["count"]
        each = [shlex.join(["grep", "-cE" + "i" * ignore_case, pattern, str(log)]) for log in logs]
        theirs = time_command(shell(" & ".join([*each, "wait"])), output)
        assert sum(map(int, output.read_bytes().split())) == count > 0
        rows += [(*way, "two GNU greps at once", theirs) for way in ours]
    print_comparisons(rows)


def compare_top(address: str, logs: list[Path], output: Path) -> None:
    rows = []
    for name, column in [("50,000 URLs", 7), ("a million clients", 1)]:
        ours = time_ours(address, f"`top` of {name}", ["top", *logs, "--column", str(column)], output)
        answer = json.loads(output.read_bytes())["value"]
        awk = shlex.join(["awk", f"{{print ${column}}}", *map(str, logs)])
        theirs = time_command(shell(f"{awk} | sort | uniq -c | sort -rn"), output, runs=1)
        counts = Counter({word: int(n) for n, word in map(str.split, output.read_text().splitlines())})
        assert answer["lines"]["used"] == counts.total()
        for row, (_, true_count) in zip(answer["top"], counts.most_common(10), strict=True):
            assert row["count"] <= counts[row["value"]] <= row["count"] + answer["error"]
            assert row["count"] <= true_count <= row["count"] + answer["error"]
        bound = f" (counts within {answer['error']})" * bool(answer["error"])
        rows += [(work + bound, seconds, "the awk pipeline", theirs) for work, seconds in ours]
    print_comparisons(rows)


def peak_mebibytes(task: str, args: dict[str, object], logs: list[Path]) -> int:
    """The highest resident size that any process of a fresh pool reached."""
    with p2pmr.LocalPool(PEERS) as pool, p2pmr.Client(pool.addresses[0]) as client:
        assert client.run(task, args | {"paths": list(map(str, logs))}).complete
        return peak_of(pool)


def compare_memory(small: list[Path], large: list[Path]) -> None:
    questions: dict[str, tuple[str, dict[str, object]]] = {
        "`grep`": ("grep", {"pattern": "Firefox"}),
        "`top`, URLs": ("top", {"column": "7"}),
        "`top`, clients": ("top", {"column": "1"}),
        "`distinct`, clients": ("distinct", {"column": "1"}),
        "`quantiles`, bytes": ("quantiles", {"column": "10"}),
    }
    rows = [
        [name, *(peak_mebibytes(*ask, logs) for logs in (small, large))] for name, ask in questions.items()
    ]
    print_table(["Peak memory of a task's process", "200 MB, MiB", "1 GB, MiB"], rows)


def main() -> None:
    parts = sys.argv[1:] or ["grep", "top", "memory"]
    logs = [access_log(500, seed) for seed in range(PEERS)]
    subprocess.run(["cat", *logs], stdout=subprocess.DEVNULL, check=True)
    with fair_environment() as scratch:
        with p2pmr.LocalPool(PEERS) as pool:
            for name, compare in [("grep", compare_grep), ("top", compare_top)]:
                if name in parts:
                    compare(pool.addresses[0], logs, scratch / "output")
                    print()
        if "memory" in parts:
            compare_memory([access_log(200, PEERS)], logs)


if __name__ == "__main__":
    main()
