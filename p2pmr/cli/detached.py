"""`p2pmr exec --detach`, `p2pmr result` and `p2pmr stop`."""

import math
import signal
from collections import defaultdict
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from p2pmr.cli import suggestions
from p2pmr.cli.query_options import QueryOptions, query_options
from p2pmr.cli.signals import on_signals
from p2pmr.common import names
from p2pmr.common.command_outputs import ending
from p2pmr.errors import BadInput

if TYPE_CHECKING:
    from p2pmr.queries.client import Client
    from p2pmr.queries.client.detached import Report

_EXIT_STATUS = {"succeeded": 0, "failed": 1, "running": 4}
_WITHOUT_OUTPUT = ("unreachable", "expired", "no record")


def start(opts: QueryOptions, client: "Client", args: dict[str, Any]) -> int:
    """Start a command, print its id, and return 1 unless every target has started it."""
    from p2pmr.cli import output
    from p2pmr.queries.net.stopper import Stopper

    stopper, timeout = Stopper(), _given_timeout(opts)
    with on_signals(stopper.stop, signals=[signal.SIGINT]):  # some may have started, so the id is printed
        started = client.detach(args, on=opts.on, alive=opts.alive, timeout=timeout, stopper=stopper)
    if opts.as_json:
        fields = {name: getattr(started, name) for name in ("id", "complete", "missing", "failed", "notes")}
        output.show_json(fields | {"started": started.value or []})
    else:
        output.say(started.id)
        output.show_summary(started)
    return int(not started.complete)


@click.command()
@query_options("timeout", "as_json")
@click.option("--wait", is_flag=True, help="Wait for its end; with --timeout, for that long at most.")
@click.option("--diff", is_flag=True, help="Show how the odd outputs differ from the most common one.")
@click.argument("command_id", metavar="[ID]", required=False, shell_complete=suggestions.detached_id)
def result(opts: QueryOptions, wait: bool, diff: bool, command_id: str | None) -> int:
    """Show the state and output of a detached command, or with no ID list the recent ones.

    Exit status: 0 it has exited with 0 on every target; 4 it still runs on some; 1 neither.
    """
    if command_id is None and (wait or diff):
        raise BadInput("--wait and --diff need the id of a command")
    with opts.client() as client:
        if command_id is None:
            return _list(opts, client)
        if wait:
            report = client.result(command_id, wait=_given_timeout(opts) or math.inf)
        else:
            report = client.result(command_id, timeout=opts.timeout)
    _show(report, opts.as_json, diff)
    return _EXIT_STATUS[report["state"]]


@click.command()
@query_options("timeout", "as_json")
@click.argument("command_id", metavar="ID", shell_complete=suggestions.detached_id)
def stop(opts: QueryOptions, command_id: str) -> int:
    """End a detached command and all that it started, with SIGTERM and 2 s later SIGKILL.

    Exit status: 0 it runs nowhere any more; 1 it may still run on some peer.
    """
    from p2pmr.cli import output

    with opts.client() as client:
        report = client.stop(command_id, timeout=opts.timeout)
    if opts.as_json:
        output.show_json(report)
    else:
        _show_states(report)
    return int(any(group["state"] in ("running", "unreachable") for group in report["groups"]))


def _given_timeout(opts: QueryOptions) -> float | None:
    source = click.get_current_context().get_parameter_source("timeout")
    if source is ParameterSource.DEFAULT:
        return None
    if not opts.timeout > 0:
        raise BadInput(f"the timeout must be above 0, not {opts.timeout:g}")
    return opts.timeout


def _list(opts: QueryOptions, client: "Client") -> int:
    from p2pmr.cli import output

    listed = client.detached(timeout=opts.timeout)
    if opts.as_json:
        output.show_result(listed, as_json=True)
        return int(not listed.complete)
    rows = [
        [
            each["id"],
            f"{each['started'].astimezone():%Y-%m-%d %H:%M:%S}",
            *(each[key] for key in ("operator", "targets")),
            _counts(each),
            each["command"],
        ]
        for each in listed.value or ()
    ]
    output.show_table(["id", "started", "operator", "targets", "state", "command"], rows)
    return output.show_summary(listed)


def _show(report: "Report", as_json: bool, diff: bool) -> None:
    from p2pmr.cli import groups, output

    if as_json:
        output.show_json(report)
        return
    with_output = [group for group in report["groups"] if group["state"] not in _WITHOUT_OUTPUT]
    groups.show([group | {"exit_code": 0} for group in with_output], "diff" if diff else "whole")
    _show_states(report)
    output.say(f"{report['state']}: {_counts(report)}", err=True)


def _show_states(report: "Report") -> None:
    from p2pmr.cli import output

    states = {
        peer: ending(group) + (f" ({group['why']})" if group["why"] else "")
        for group in report["groups"]
        for peer in group["peers"]
    }
    lines = [f"p2pmr: {names.as_target(peers)}: {state}" for state, peers in output.grouped(states)]
    output.say("\n".join(lines), err=True)


def _counts(report: "Report") -> str:
    counts: defaultdict[str, int] = defaultdict(int)
    for group in report["groups"]:
        counts[ending(group)] += len(group["peers"])
    return ", ".join(f"{count} {state}" for state, count in counts.items())
