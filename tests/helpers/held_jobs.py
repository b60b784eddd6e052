import os
from pathlib import Path

import psutil
from job_helpers import job_file, lines, write
from support import wait_until

HELD = ("held.py", "-i", "numbers", "-o", "out", "--lines-per-task", "1")


def write_held_job(tasks=6):
    """Each map says in the folder `begun` which process runs it, and then waits for the file `go`."""
    os.mkdir("begun")
    write("numbers", "".join(f"{number}\n" for number in range(tasks)))
    body = f"""
        def mapper(self, _, line):
            Path({os.path.abspath("begun")!r}, str(os.getpid())).touch()
            while not os.path.exists({os.path.abspath("go")!r}):
                time.sleep(0.02)
            yield "sum", int(line)

        def reducer(self, key, numbers):
            yield key, sum(numbers)
    """
    job_file(body, "held.py")


def holders():
    """The live processes in which a map of the held job has begun."""
    found = []
    for name in os.listdir("begun"):
        try:
            if (process := psutil.Process(int(name))).status() != psutil.STATUS_ZOMBIE:
                found.append(process)
        except psutil.NoSuchProcess:
            pass
    return found


def wait_for_holders(count, without=()):
    return wait_until(
        lambda: len(found := holders()) == count and not set(without) & set(found) and found, 60
    )


def finish_held_job(tasks=6):
    Path("go").touch()
    wait_until(Path("out/_SUCCESS").exists, 60)
    assert lines() == [f"sum\t{sum(range(tasks))}"]
    wait_until(lambda: not holders())
    wait_until(lambda: not list(Path().rglob(".p2pmr-*")))
