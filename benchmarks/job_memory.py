"""Jobs on inputs far larger than their memory: python benchmarks/job_memory.py"""

import os
import re
import shutil
import subprocess
import time
import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from harness import fair_environment, print_table, time_command
from jobs import PROGRAMS, as_lines, ours, parts

BUDGET_MIB = 256


def random_lines(path, megabytes):
    """Lines of 99 random letters. Gives the sum of their checksums, which no order changes."""
    random, total = np.random.default_rng(megabytes), 0
    letters = bytes(97 + code % 26 for code in range(256))
    with path.open("wb") as file:
        for _ in range(megabytes // 10):
            text = bytearray(random.bytes(10_000_000).translate(letters))
            text[99::100] = b"\n" * 100_000
            total += sum(map(zlib.crc32, bytes(text).split()))
            file.write(text)
    return total


def with_peak_memory(command):
    """Seconds, and the MiB of the command's own peak RSS plus that of its largest child. Linux only."""
    start, peaks = time.perf_counter(), {}
    process = psutil.Popen(command, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error, OSError):
            for each in (process, *process.children(recursive=True)):
                if found := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{each.pid}/status").read_text()):
                    peaks[each.pid] = int(found[1]) / 1024
        time.sleep(0.05)
    assert process.returncode == 0, f"{command} failed"
    return time.perf_counter() - start, round(peaks.pop(process.pid) + max(peaks.values()))


def check_sorted(folder, expected):
    total, last = 0, b""
    for part in parts(folder):
        with part.open("rb") as file:
            while lines := file.read(10_000_000).split():
                assert last <= lines[0] and lines == sorted(lines), "the output is out of order"
                total, last = total + sum(map(zlib.crc32, lines)), lines[-1]
    assert total == expected, "the output has other lines than the input"


def check_one_key(folder, expected):
    assert as_lines(folder) == [f"all\t{expected}".encode()]


def memory(scratch):
    rows = []
    for work, job, megabytes, check in (
        ("`sort`", "sort", 4000, check_sorted),
        ("one key's values", f"{PROGRAMS}:OneKey", 1000, check_one_key),
    ):
        times, copies = [], []
        for size in (megabytes // 10, megabytes):
            # Pages that were just freed are quicker to fill, which would favour the run that fits in them.
            shutil.rmtree(scratch / "out", ignore_errors=True)
            (scratch / "lines").unlink(missing_ok=True)
            expected = random_lines(scratch / "lines", size)
            os.sync()
            command = ours(job, scratch / "lines", scratch, "--memory", f"{BUDGET_MIB}MiB")
            seconds, peak = with_peak_memory(command)
            check(scratch / "out", expected)
            times.append(seconds)
            copies.append(time_command(["cat", scratch / "lines"], scratch / "out" / "copy", runs=1))
            growth = f"{seconds / times[0]:.1f}x"
            rows.append([f"{work}, {size:,} MB", seconds, growth, peak, copies[-1]])
    return rows


if __name__ == "__main__":
    with fair_environment() as scratch:
        columns = ["Seconds", "Over the smaller", "A worker's peak RSS, MiB", "A plain copy, s"]
        print_table([f"At `--memory {BUDGET_MIB}MiB`", *columns], memory(scratch))
