"""The command line. Commands import what they need when they run, so `--help` stays quick."""

import os
import signal
import sys
from typing import Any

import click

from p2pmr.common import VERSION, lazy_pandas
from p2pmr.errors import Error
from p2pmr.process import collector

_COMMANDS = {
    "run": "query:run",
    "sql": "sql:sql",
    "exec": "execute:execute",
    "copy": "copy:copy",
    "result": "detached:result",
    "stop": "detached:stop",
    "fetch": "fetch:fetch",
    "members": "members:members",
    "tasks": "tasks:tasks",
    "task": "tasks:task",
    "forget": "members:forget",
    "job": "job:job",
    "worker": "job:worker",
    "store": "store:store",
    "streaming": "streaming:streaming",
    "peer": "peer:peer",
    "pool": "pool:pool",
    "credentials": "credentials:credentials",
    "sign": "sign:sign",
    "doctor": "doctor:doctor",
    "simulate": "simulate:simulate",
    "ui": "ui:ui",
    "completion": "completion:completion",
}


class _Commands(dict[str, Any]):
    """Loads only the command that is asked for."""

    def get(self, name: str, default: Any = None) -> Any:
        if name not in self:
            return default
        module, _, attribute = self[name].partition(":")
        return getattr(__import__(f"p2pmr.cli.{module}", fromlist=[attribute]), attribute)


@click.group(
    commands=_Commands(_COMMANDS),
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(VERSION)
def commands() -> None:
    """MapReduce with no master. Try: p2pmr run --local 8 wordcount FILE...

    Exit status: 0 complete; 1 something failed or is missing, or no peer matched; 2 bad usage or input;
    3 no peer reachable, or access refused; 4 a detached command still runs.
    """


def main() -> None:
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    collector.collect_rarely()
    lazy_pandas.install()
    Error.names_flags = True
    _open_closed_streams()
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        sys.exit(commands.main(prog_name="p2pmr", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(2)
    except click.ClickException as error:
        _fail(_task_hint() or " ".join(error.format_message().split()), 2)
    except Error as error:
        _fail(str(error), error.exit_status)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python fails again as it flushes on exit
        _fail(f"{error.filename or 'cannot write'}: {error.strerror or error}", 1)
    except (click.Abort, KeyboardInterrupt):
        sys.exit(128 + signal.SIGINT)


def _task_hint() -> str:
    """Return how to run a task, if one was given in place of a command."""
    from importlib.metadata import entry_points

    word = "".join(sys.argv[1:2])
    is_task = word not in _COMMANDS and word in entry_points(group="p2pmr.tasks").names
    return f"{word} is a task, so write `p2pmr run {word}`" if is_task else ""


def _open_closed_streams() -> None:
    """Open /dev/null for each closed standard stream, or the first sockets would take their numbers."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, stream := open(os.devnull, mode))  # noqa: SIM115
            os.set_inheritable(stream.fileno(), True)


def _fail(message: str, status: int) -> None:
    from p2pmr.values import printable

    click.echo(f"p2pmr: {printable(message)}", err=True)
    sys.exit(status)
