"""The options that the job commands share."""

import functools
from collections.abc import Callable
from typing import Any

import click

from p2pmr.cli import options, suggestions


def _all(*chosen: Callable[..., Any]) -> Callable[..., Any]:
    return lambda command: functools.reduce(lambda inner, option: option(inner), reversed(chosen), command)


store = click.option(
    "--store",
    metavar="URL",
    help="A folder, redis://HOST:PORT/DB or aws://PREFIX. [default: P2PMR_STORE, then jobs in P2PMR_HOME]",
)
job_id = click.argument("id", shell_complete=suggestions.job_id)

definition = _all(
    click.argument("name", metavar="JOB", shell_complete=suggestions.job),
    click.option(
        "-i",
        "--input",
        "inputs",
        metavar="INPUT",
        multiple=True,
        required=True,
        help="A file, folder or glob, also in s3://; pool:PATH for each peer's own; "
        "or job:ID for a job's output. May repeat.",
    ),
    click.option(
        "--exclude",
        metavar="GLOB",
        multiple=True,
        help="Leave out files and folders with such a name. May repeat.",
    ),
    click.option(
        "-o", "--output", metavar="OUTPUT", required=True, help="The folder or s3:// prefix for the parts."
    ),
    click.option(
        "--reducers", metavar="R", type=int, help="Partitions. [default: from the size of the input]"
    ),
    click.option("--sorted", is_flag=True, help="Keep the keys in order across the parts."),
    click.option("--arg", "args", metavar="K=V", multiple=True, help="An entry of self.args. May repeat."),
    click.option("--split-size", metavar="BYTES", help="Input for each map task. [default: up to 32MiB]"),
    click.option("--lines-per-task", metavar="N", type=int, help="Spread a small input over many tasks."),
    click.option("--memory", metavar="BYTES", default="512MiB", show_default=True, help="For each worker."),
    click.option(
        "--input-format",
        metavar="NAME",
        help="lines, files, bytes, jsonl, csv, parquet, blocks, or auto for each file by its suffix; "
        "for a log's rows: access, syslog, logfmt, regex or entries. [default: the job's]",
    ),
    click.option(
        "--encoding", metavar="NAME", default="utf-8", help="Of the input, such as utf-16 or cp1252."
    ),
    click.option("--delimiter", metavar="CHAR", help="Of CSV input, such as ';' or tab. [default: found]"),
    click.option(
        "--log-format", metavar="TEXT", help="Of an access log: nginx's log_format or Apache's LogFormat."
    ),
    click.option("--log-pattern", metavar="RE2", help="Of any log: a named group for each column."),
    click.option("--zone", metavar="NAME", help="Of a log's times that name none. [default: its host's]"),
    click.option(
        "--date-order", type=click.Choice(["dmy", "mdy", "ymd"]), help="Of a log's dates, if unclear."
    ),
    click.option(
        "--skip-bad-records",
        is_flag=True,
        help="Count and pass over records that cannot be parsed or mapped.",
    ),
    click.option(
        "--format",
        type=click.Choice(["text", "csv", "jsonl", "parquet"]),
        default="text",
        help="Of the output.",
    ),
    click.option(
        "--partition-by",
        metavar="COLUMN",
        multiple=True,
        help="Put rows in folders COLUMN=VALUE. May repeat.",
    ),
    click.option("--compress", type=click.Choice(["gzip", "bzip2", "zstd"]), help="Compress the output."),
    click.option("--overwrite", is_flag=True, help="Replace the output, once the new one is whole."),
    click.option(
        "--side-file",
        "side_files",
        metavar="PATH",
        multiple=True,
        help="Send a file or folder with the job. May repeat.",
    ),
    click.option("--seed", metavar="N", type=int, default=0, help="Changes self.seed and self.random."),
    click.option(
        "--attempts",
        metavar="N",
        type=int,
        default=3,
        show_default=True,
        help="Failures of one task that end the job.",
    ),
    click.option(
        "--task-timeout",
        metavar="SECONDS",
        type=float,
        default=600,
        show_default=True,
        help="Without progress; 0 for none.",
    ),
    click.option(
        "--second-attempts/--no-second-attempts",
        default=True,
        help="Let an idle worker try a slow task too. [default: on]",
    ),
    click.option(
        "--keep-going", is_flag=True, help="If tasks fail, publish the others' results, for `job retry`."
    ),
    click.option("--alive", is_flag=True, help="Go on without the pool: input of peers that are gone."),
    click.option(
        "--peer-wait",
        metavar="SECONDS",
        type=float,
        default=60,
        show_default=True,
        help="How long to wait for a peer whose files are input.",
    ),
    click.option(
        "--files",
        metavar="URL",
        help="A folder or s3://BUCKET/PREFIX for intermediate data. [default: P2PMR_FILES]",
    ),
    store,
    options.as_json,
)

changed_patience = _all(
    click.option("--keep-going/--no-keep-going", default=None, help="[default: as before]"),
    click.option("--alive/--no-alive", default=None, help="[default: as before]"),
    click.option("--peer-wait", metavar="SECONDS", type=float, help="[default: as before]"),
)

changed_limits = _all(
    changed_patience,
    click.option("--attempts", metavar="N", type=int, help="[default: as before]"),
    click.option("--task-timeout", metavar="SECONDS", type=float, help="[default: as before]"),
    click.option("--memory", metavar="BYTES", help="[default: as before]"),
)

engine = _all(
    click.option(
        "--engine",
        type=click.Choice(["local", "pool", "ray", "dask"]),
        help="Where the workers run. [default: local, or with a pool: input the pool]",
    ),
    click.option(
        "--workers",
        metavar="W",
        type=int,
        help="Workers to start; in a pool, on each peer. [default: one for each core]",
    ),
    click.option(
        "--address",
        "--peer",
        metavar="HOST:PORT",
        multiple=True,
        help="A peer of the pool, Ray's head or Dask's scheduler. "
        "[default: as for `p2pmr run`; RAY_ADDRESS; DASK_SCHEDULER_ADDRESS]",
    ),
    options.target("The peers to work on, and to read pool: inputs from. [default: all]"),
    options.bundle,
)
