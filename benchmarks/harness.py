"""What all benchmarks share: a fair environment, real text, timing and the table of ratios."""

import compileall
import gzip
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil

import p2pmr

DATA = Path(__file__).parent / "data"
P2PMR = [sys.executable, "-m", "p2pmr"]
_DICTIONARY = Path("/usr/share/dictd/gcide.dict.dz")
TRIVIAL_TASK = """
import p2pmr

class One(p2pmr.Task):
    name = "one"

    def map(self, ctx):
        return 1

    def reduce(self, ctx, acc, value):
        return acc + value
"""


@contextmanager
def fair_environment() -> Iterator[Path]:
    """Bytecode on and output buffered, for every contestant. Gives a scratch folder with a p2pmr home."""
    for name in ("PYTHONDONTWRITEBYTECODE", "PYTHONUNBUFFERED", "P2PMR_PEER"):
        os.environ.pop(name, None)
    # These keep Ray on loopback.
    os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    compileall.compile_dir(Path(p2pmr.__file__).parent, quiet=1)
    with tempfile.TemporaryDirectory(prefix="p2pmr-") as scratch:
        os.environ["P2PMR_HOME"] = f"{scratch}/home"
        subprocess.run([*P2PMR, "credentials", "export", f"{scratch}/pem"], check=True, capture_output=True)
        yield Path(scratch)


def real_text(megabytes: int = 200) -> Path:
    """The GCIDE dictionary and the Linux kernel's documentation, in turn, until there is enough."""
    path = DATA / f"text-{megabytes}.txt"
    if path.exists():
        return path
    manuals = sorted(Path("/usr/share/doc").glob("linux-doc-*/Documentation/**/*.rst.gz"))
    if not (_DICTIONARY.exists() and manuals):
        sys.exit("This benchmark reads real text: apt-get install dict-gcide linux-doc")
    text = b"\n".join(gzip.decompress(file.read_bytes()) for file in (_DICTIONARY, *manuals))
    size = megabytes * 1_000_000
    text = (text * (size // len(text) + 1))[:size]
    DATA.mkdir(exist_ok=True)
    path.with_suffix(".part").write_bytes(text[: text.rindex(b"\n") + 1])
    return Path(shutil.move(path.with_suffix(".part"), path))


def median_seconds(
    action: Callable[[], Any],
    check: Callable[[Any], bool] = bool,
    *,
    warm_ups: int = 0,
    runs: int = 1,
    seconds: float = 0,
) -> float:
    """The median wall time of `action`, over at least `runs` runs and `seconds`. Each answer is checked."""
    times: list[float] = []
    while len(times) < warm_ups + runs or sum(times) < seconds:
        start = time.perf_counter()
        outcome = action()
        times.append(time.perf_counter() - start)
        assert check(outcome), f"a wrong answer: {str(outcome)[:200]}"
    return statistics.median(times[warm_ups:])


def time_command(command: Sequence[str | Path], output: Path, runs: int = 3) -> float:
    """The median wall time of a whole command, whose stdout is left in `output`."""
    times = []
    for _ in range(runs):
        with output.open("wb") as stdout:
            start = time.perf_counter()
            done = subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE)
            times.append(time.perf_counter() - start)
        if done.returncode:
            sys.exit(f"{command} failed:\n{done.stderr.decode(errors='replace')[-2000:]}")
    return statistics.median(times)


def interleaved(contestants: dict[str, Callable[[], float]], runs: int = 3) -> dict[str, float]:
    """Each contestant's median seconds. They take turns, so that a slow minute falls on all alike."""
    rounds = [{name: run() for name, run in contestants.items()} for _ in range(runs)]
    return {name: statistics.median(times[name] for times in rounds) for name in contestants}


def helpers_of(pool: p2pmr.LocalPool) -> list[psutil.Process]:
    """The processes of a pool other than its peers: those that run tasks, and those that start them."""
    peers = {peer.pid for peer in pool.peers}
    family = psutil.Process(pool.peers[0].pid).parent().children(recursive=True)
    return [each for each in family if each.pid not in peers and each.status() != psutil.STATUS_ZOMBIE]


def peak_of(pool: p2pmr.LocalPool) -> int:
    """The highest resident size, in MiB, that any of a pool's task processes has reached."""
    leaves = [each for each in helpers_of(pool) if not each.children()]
    statuses = [Path(f"/proc/{child.pid}/status").read_text() for child in leaves]
    return max(int(text.split("VmHWM:")[1].split()[0]) for text in statuses if "VmHWM:" in text) >> 10


def tables_in(markdown: str) -> list[str]:
    return re.findall(r"(?:^\|.*\n)+", markdown, re.M)


def print_table(columns: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """As Markdown, ready for the docs."""
    for row in (columns, ["---"] * len(columns), *rows):
        print(
            "| " + " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row) + " |"
        )


COMPARISON_COLUMNS = [
    "Work",
    "p2pmr, s",
    "Strongest rival",
    "Its time, s",
    "p2pmr is faster by",
    "Beside others",
]
FLOOR = "the floor"


def print_comparisons(rows: Sequence[tuple[str, float, str, float]]) -> None:
    """Prints a line for each work, with its quickest rival first.

    Each row is the work, our seconds, a rival, and its seconds. A name that starts with FLOOR goes last.
    """
    works: dict[tuple[str, float], list[tuple[str, float]]] = {}
    for work, ours, other, theirs in sorted(rows, key=lambda row: (row[2].startswith(FLOOR), row[3])):
        works.setdefault((work, ours), []).append((other, theirs))
    table = []
    for work, ours in dict.fromkeys(row[:2] for row in rows):
        (rival, seconds), *rest = works[work, ours]
        others = "; ".join(f"{theirs / ours:.2f}x {other}" for other, theirs in rest)
        table.append((work, ours, rival, seconds, f"{seconds / ours:.2f}x", others))
    print_table(COMPARISON_COLUMNS, table)
