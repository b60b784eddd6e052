import contextlib
import json
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import support
from servers import client

import p2pmr

EXAMPLES = Path(__file__).parents[2] / "tasks"
COMMAND = [sys.executable, "-m", "p2pmr"]


def thorough(*values):
    """A variant of a test that runs only with P2PMR_TESTS_THOROUGH."""
    return pytest.param(*values, marks=support.thorough)


def write(name, content):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def job_file(body, name="job.py"):
    head = "import os, random, signal, sys, time\nfrom pathlib import Path\nimport p2pmr\n"
    body = textwrap.indent(textwrap.dedent(body), "    ")
    return write(name, f"{head}class Mine(p2pmr.Job):{body}")


def command(line, status=0, prefix=(), **options):
    """Set up the child with a `prefix`: a `preexec_fn` forks gRPC's threads, which may abort."""
    words = line.split() if isinstance(line, str) else line
    done = subprocess.run(
        [*prefix, *COMMAND, *words], capture_output=True, errors="surrogateescape", timeout=60, **options
    )
    assert done.returncode == status, done.stderr
    return done


def report(line, status=0):
    return json.loads(command(line + " --json", status).stdout)


@contextlib.contextmanager
def background(line, **options):
    process = subprocess.Popen([*COMMAND, *line.split()], stderr=subprocess.DEVNULL, **options)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def parts(folder="out"):
    assert Path(folder, "_SUCCESS").exists()
    return [path.read_bytes() for path in sorted(Path(folder).glob("part-*"))]


def lines(folder="out"):
    return b"".join(parts(folder)).decode(errors="surrogateescape").split("\n")[:-1]


def listing(folder="out"):
    return sorted(path.name for path in Path(folder).iterdir())


def job_with(**members):
    """A job whose methods are plain functions that need no `self`."""
    members = {name: staticmethod(item) if callable(item) else item for name, item in members.items()}
    return type("Mine", (p2pmr.Job,), members)


def output_of(job, items=None, **options):
    return p2pmr.run_inline(job, items, **options).output


def echo(key, value):
    yield key, value


def records_of(inputs, **options):
    return [value for _, value in output_of(job_with(mapper=echo), inputs=inputs, **options)]


def finish_inline(handle, job):
    """Work a submitted job off in this process, which spares starting children."""
    import threading

    from p2pmr.jobs.inline import InlineRunner
    from p2pmr.jobs.workers.attempt_loop import Timing
    from p2pmr.jobs.workers.worker import Worker

    Worker(handle.stored_job.stores, InlineRunner(job), Timing(), threading.Event()).work(handle.id)
    return handle.wait()


def run_here(job, inputs=None, output="out", **options):
    from p2pmr.jobs.programs import code

    return finish_inline(p2pmr.submit_job(job, inputs, output, **options), code.capture(job)[0])


def upload(path, url):
    """A file, or all that a folder holds."""
    bucket, _, key = url.removeprefix("s3://").partition("/")
    s3 = client("s3")
    for file in filter(Path.is_file, [Path(path), *Path(path).rglob("*")]):
        s3.put_object(Bucket=bucket, Key=str(key / file.relative_to(path)), Body=file.read_bytes())


def objects_in(url):
    """Everything below a prefix, hidden or not, as another library than the product's reads it."""
    bucket, _, prefix = f"{url}/".removeprefix("s3://").partition("/")
    s3 = client("s3")
    keys = [item["Key"] for item in s3.list_objects_v2(Bucket=bucket, Prefix=prefix).get("Contents", ())]
    return {key.removeprefix(prefix): s3.get_object(Bucket=bucket, Key=key)["Body"].read() for key in keys}
