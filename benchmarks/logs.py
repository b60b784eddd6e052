"""`top` and `grep` on 1 GB of access log, as whole commands, beside awk, DuckDB and GNU grep.

python benchmarks/logs.py [--megabytes 1000] [top] [grep] [memory]

The log is made up, with a fixed seed, and lies in the page cache. It is in two files, so that the other
tools can use both cores too.
"""

import argparse
import json
import shlex
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from harness import (
    DATA,
    P2PMR,
    fair_environment,
    interleaved,
    median_seconds,
    peak_of,
    print_comparisons,
    print_table,
)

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
TOP = 10
IN_DUCKDB = """
import duckdb, sys
duckdb.sql("SET enable_progress_bar = false")
for row in duckdb.sql(sys.argv[1]).fetchall():
    print(*row)
"""
Command = list[str | Path]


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


def shell(script: str) -> Command:
    return ["env", "LC_ALL=C", "sh", "-c", script]


def turn(command: Command, check: Callable[[str], bool]) -> Callable[[], float]:
    return partial(median_seconds, partial(subprocess.check_output, command, text=True), check)


def compare_grep(address: str, logs: list[Path]) -> list[tuple]:
    rows = []
    for name, pattern, ignore_case in PATTERNS:
        each = [shlex.join(["grep", "-cE" + "i" * ignore_case, pattern, str(log)]) for log in logs]
        greps = shell(" & ".join([*each, "wait"]))
        count = sum(map(int, subprocess.check_output(greps).split()))
        words = ["grep", pattern, *logs, "--count", *["--ignore-case"] * ignore_case]
        command = [*P2PMR, "run", "--peer", address, "--json", *words]
        ours, theirs = interleaved(
            {
                "p2pmr": turn(command, lambda out, n=count: json.loads(out)["value"]["count"] == n),
                "grep": turn(greps, lambda out, n=count: sum(map(int, out.split())) == n),
            }
        ).values()
        rows.append((f"`grep --count`: {name}", ours, "two GNU greps at once", theirs))
    return rows


def awk_ways(column: int, logs: list[Path], scratch: Path) -> dict[str, Command]:
    """An array in mawk and in gawk: one process for all files, or one for each and another to add up."""
    end, best = "END { for (key in n) print n[key], key }", f"sort -rn | head -{TOP}"
    ways = {}
    for awk in ("mawk", "gawk"):
        count = f"{awk} '{{ n[${column}]++ }} {end}'"
        each = "".join(f"{count} {shlex.quote(str(log))} > {scratch}/{log.name}.n & " for log in logs)
        add = f"{awk} '{{ n[$2] += $1 }} {end}' {scratch}/*.n"
        ways[f"{awk} with an array"] = shell(f"{count} {shlex.join(map(str, logs))} | {best}")
        ways[f"two {awk}s with arrays, at once"] = shell(f"{each} wait; {add} | {best}")
    return ways


def duckdb_ways(column: int, logs: list[Path]) -> list[Command]:
    """The lines read as columns between spaces, or read whole and then split."""
    read = f"read_csv({list(map(str, logs))}, quote='', auto_detect=false"
    columns = {f"c{number + 1}": "VARCHAR" for number in range(30)}
    sources = [
        f"c{column} FROM {read}, delim=' ', columns={columns}, null_padding=true)",
        f"split_part(line, ' ', {column}) FROM {read}, delim='\x01', columns={{'line': 'VARCHAR'}})",
    ]
    query = f"SELECT count(*) AS n, {{}} GROUP BY ALL ORDER BY n DESC LIMIT {TOP}"
    return [[sys.executable, "-c", IN_DUCKDB, query.format(source)] for source in sources]


def top_of(name: str, column: int, field: str, address: str, logs: list[Path], scratch: Path) -> list[tuple]:
    cut = subprocess.check_output(["cut", "-d ", f"-f{column}", *logs], text=True)
    counts, errors = Counter(cut.split()), []
    highest = [count for _, count in counts.most_common(TOP)]

    def exact(rows: list[list]) -> bool:
        return [int(n) for n, _ in rows] == [counts[value] for _, value in rows] == highest

    def printed_exactly(out: str) -> bool:
        return exact([line.split() for line in out.splitlines()])

    def within_its_bound(out: str) -> bool:
        answer = json.loads(out)["value"]
        errors.append(answer["error"])
        return answer["lines"]["used"] == counts.total() and all(
            0 <= true - row["count"] <= answer["error"]
            for row, count in zip(answer["top"], highest, strict=True)
            for true in (count, counts[row["value"]])
        )

    # One trial picks the quickest way to use each rival.
    awks = {way: turn(command, printed_exactly) for way, command in awk_ways(column, logs, scratch).items()}
    awk = min(awks, key=lambda way: awks[way]())
    ducks = [turn(command, printed_exactly) for command in duckdb_ways(column, logs)]
    rivals = {awk: awks[awk], "DuckDB": min(ducks, key=lambda way: way())}

    top = ["--json", "top", *logs, "--column", str(column)]
    table = f"access_log({list(map(str, logs))})"
    query = f"SELECT count(*) AS n, {field} FROM {table} GROUP BY ALL ORDER BY n DESC LIMIT {TOP}"
    sql = [*P2PMR, "sql", "--peer", address, "--json", query]
    ours = {
        f"`top` of {name}": turn([*P2PMR, "run", "--peer", address, *top], within_its_bound),
        f"`top` of {name}, with the pool's start": turn(
            [*P2PMR, "run", "--local", str(PEERS), *top], within_its_bound
        ),
        f"the same ten of {name}, by `sql`": turn(sql, lambda out: exact(json.loads(out)["value"]["rows"])),
    }
    times = interleaved(ours | rivals)
    bound = f" (not exact: counts within {max(errors)})" * any(errors)
    return [
        (work + bound * work.startswith("`top`"), times[work], rival, times[rival])
        for work in ours
        for rival in rivals
    ]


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
    sizes = (sum(log.stat().st_size for log in logs) / 1e6 for logs in (small, large))
    print_table(["Peak memory of a task's process", *(f"{size:,.0f} MB, MiB" for size in sizes)], rows)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--megabytes", type=int, default=1000)
    parser.add_argument("parts", nargs="*", default=["top", "grep", "memory"])
    given, rows = parser.parse_args(), []
    logs = [access_log(given.megabytes // PEERS, seed) for seed in range(PEERS)]
    with fair_environment() as scratch:
        with p2pmr.LocalPool(PEERS) as pool:
            if "top" in given.parts:
                for asked in (("50,000 URLs", 7, "path"), ("a million clients", 1, "client")):
                    rows += top_of(*asked, pool.addresses[0], logs, scratch)
            if "grep" in given.parts:
                rows += compare_grep(pool.addresses[0], logs)
        if rows:
            print_comparisons(rows)
            print()
        if "memory" in given.parts:
            compare_memory([access_log(given.megabytes // 5, PEERS)], logs)


if __name__ == "__main__":
    main()
