"""Options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from p2pmr.cli import suggestions
from p2pmr.errors import BadInput

_Command = TypeVar("_Command", bound=Callable[..., Any])

peers = click.option(
    "--peer",
    "peers",
    metavar="HOST:PORT",
    multiple=True,
    help="The peer to call; repeat it for more to fall back on. "
    "[default: P2PMR_PEER, then the pool of `pool up`, then the bundle's seeds, then 127.0.0.1:7470]",
)
bundle = click.option(
    "--bundle", metavar="FILE", help="Call with its credentials, and its seeds. [default: P2PMR_BUNDLE]"
)
timeout = click.option(
    "--timeout", default=60.0, show_default=True, metavar="SECONDS", help="The reply comes by then."
)
insecure = click.option("--insecure", is_flag=True, help="No TLS. Accepted on loopback only.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
tasks = click.option(
    "--tasks", metavar="FILE_OR_DIR", multiple=True, help="Python files with task classes. May repeat."
)
data_dirs = click.option(
    "--data-dir", "data_dirs", metavar="DIR", multiple=True, help="Serve files only from here. May repeat."
)


def rolling(command: _Command) -> _Command:
    """Give a command the options of a rolling run."""
    batch = click.option(
        "--batch", metavar="N|P%", help="Run on this many peers at a time. The timeout is per batch."
    )
    pause = click.option(
        "--pause", type=click.FloatRange(0, 1e6), default=0.0, metavar="SECONDS", help="Between batches."
    )
    stop = click.option(
        "--stop-on-error", is_flag=True, help="Skip the batches after one with an error or a missing peer."
    )
    return batch(pause(stop(command)))


def payload(help: str) -> Callable[[_Command], _Command]:
    return click.option("--payload-file", "payload", type=Path, metavar="FILE", help=help)


def target(help: str) -> Callable[[_Command], _Command]:
    """Return the option `--on`. It is refused twice, since the last would undo an exclusion in the first."""

    def only_one(_context: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> str | None:
        if len(given) > 1:
            raise BadInput("--on is given twice; join the targets with `and` or `or`")
        return given[0] if given else None

    return click.option(
        "--on",
        metavar="TARGET",
        multiple=True,
        callback=only_one,
        help=help,
        shell_complete=suggestions.target,
    )
