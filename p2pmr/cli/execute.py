"""`p2pmr exec`."""

import functools
import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from p2pmr.cli import options
from p2pmr.cli.query_options import QueryOptions, query_options
from p2pmr.errors import BadInput

if TYPE_CHECKING:
    from p2pmr.queries.client import Client
    from p2pmr.queries.result import Result


_NOT_FOUND = 127
_CHOICES = "add --stdin to give it to the command, or --no-stdin to leave it alone"


class _Exec(click.Command):
    """A command that refuses its own options after COMMAND, where they would be passed on."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        typed = list(args)
        rest = super().parse_args(ctx, args)
        if ctx.resilient_parsing:  # Tab was pressed
            return rest
        command = ctx.params["command"]
        ours = {flag for option in self.params for flag in option.opts if flag.startswith("--")}
        late = [word for word in command if word.partition("=")[0] in ours]
        if late and typed[: -len(command)][-1:] != ["--"]:  # or a late --on would run it everywhere
            raise BadInput(
                f"put {late[0]} before the command, or if it is the command's own, put -- before that"
            )
        return rest


@click.command("exec", cls=_Exec, context_settings={"allow_interspersed_args": False})
@query_options()
@click.option("--shell", is_flag=True, help="Join the words, and give them to /bin/sh.")
@click.option(
    "--script",
    type=click.Path(dir_okay=False, allow_dash=True),
    metavar="FILE",
    help="Run this local file, or with - the input, of up to 15 MiB, with the words as its arguments.",
)
@click.option(
    "--stdin/--no-stdin",
    "pass_stdin",
    default=None,
    help="Give this command's input to each peer's, or leave it alone. With neither, input is an error.",
)
@click.option(
    "--max-output",
    type=int,
    metavar="BYTES",
    help="Per stream and peer. [default: 1 MiB, less past 32 peers]",
)
@click.option("--live", is_flag=True, help="Print each line as it comes, after its peer's name.")
@click.option(
    "--detach",
    is_flag=True,
    help="Print an id for `result` and `stop`, and return once it has started. The timeout is then 7 days.",
)
@click.option("--diff", is_flag=True, help="Show how the odd outputs differ from the most common one.")
@click.option(
    "--restart",
    is_flag=True,
    help="Then restart each peer on which it succeeded, and wait for that to come back. Needs no COMMAND.",
)
@options.rolling
@click.argument("command", metavar="-- COMMAND...", nargs=-1, type=click.UNPROCESSED)
def execute(
    opts: QueryOptions,
    script: str | None,
    pass_stdin: bool | None,
    detach: bool,
    diff: bool,
    restart: bool,
    batch: str | None,
    pause: float,
    stop_on_error: bool,
    **args: Any,
) -> int:
    """Run COMMAND on the peers that allow exec, and print equal outputs once.

    In a rolling run the first Ctrl-C lets the batch finish and prints the target that remains.
    """
    from p2pmr.cli import groups, output, rolling, stdio
    from p2pmr.cli.rolling_run import RollingRun, announce_batches
    from p2pmr.queries.execution.command import MAX_INPUT_BYTES, check_size, default_max_output

    size = rolling.size_of(batch, pause, stop_on_error)
    if detach:
        _refuse_with_detach(
            batch=size, live=args["live"], diff=diff, restart=restart, local=opts.local is not None
        )
    if script is not None:
        if args["shell"]:
            raise BadInput("a script runs by its #! line or by sh, so --script takes no --shell")
        if script == "-" and pass_stdin:
            raise BadInput("--script - takes the input for the script, so it takes no --stdin")
        args.update(
            script=_read_script(script, MAX_INPUT_BYTES + 1),
            command=["script" if script == "-" else os.path.basename(script), *args["command"]],
        )
    if restart and not args["command"]:
        args.update(command=[":"], shell=True)
    if not args["command"]:
        raise BadInput("missing argument: give a COMMAND, or --script FILE")
    if pass_stdin and not opts.dry_run:
        args["stdin"] = sys.stdin.buffer.read(MAX_INPUT_BYTES + 1)
    check_size(args)

    def has_stray_input() -> bool:
        return pass_stdin is None and stdio.input_is_waiting()

    printer = None
    if live := args.pop("live"):
        from p2pmr.cli.live import SUMMARY_BYTES, LinePrinter

        args["live"], printer = True, LinePrinter(opts.as_json)
        if args["max_output"] is None and not (diff or opts.as_json):
            args["max_output"] = SUMMARY_BYTES
    needs_shell = " " in args["command"][0] and not args["shell"] and script is None

    def show(result: "Result") -> None:
        if printer:
            printer.finish()
        if not opts.as_json:
            show_groups = groups.show_after_lines if live else groups.show
            show_groups(result.value or [], "none" if size and diff else "diff" if diff else "whole")
            if needs_shell and any(group["exit_code"] == _NOT_FOUND for group in result.value or ()):
                output.say(
                    "p2pmr: the first word has a space; for a whole command line, add --shell", err=True
                )
        if size or not opts.as_json:
            output.show_summary(result)

    with opts.client() as client:
        batches, absent = announce_batches(opts, client, "exec", size, opts.dry_run)
        if opts.dry_run:
            return opts.show_who_would_run(client, "exec")
        if has_stray_input():  # as late as can be, since a pipe's writer starts when this command does
            raise BadInput(f"input is waiting, so nothing was run; {_CHOICES}")
        if detach:
            from p2pmr.cli import detached

            return max(detached.start(opts, client, args), _report_late_input(has_stray_input()))
        run: Callable[..., Result] = functools.partial(
            opts.run, client, "exec", args, stop_if_unread=True, show_items=printer
        )
        if restart:
            run = functools.partial(_run_and_restart, run, client, opts.timeout)
        if size:
            if args["max_output"] is None and batches:  # one cut for all, or equal outputs would differ
                args["max_output"] = default_max_output(len(batches[0]))
            result = RollingRun(run, batches, absent).run(show, pause, stop_on_error, has_stray_input)
            if diff and not opts.as_json:  # the majority is known only now
                groups.show_outputs(result.value, "diff")
        else:
            show(result := run())
    if opts.as_json:
        output.show_result(result if result.value else rolling.with_no_groups(result), as_json=True)
    return _report_late_input(has_stray_input()) or rolling.exit_status(result, live)


def _run_and_restart(run: Callable[..., "Result"], client: "Client", timeout: float, **more: Any) -> "Result":
    from p2pmr.queries.client.restarting import Restart, after_command

    return after_command(run(**more), functools.partial(Restart, client.run, client.credentials), timeout)


def _report_late_input(has_come: bool) -> int:
    if has_come:
        click.echo(f"p2pmr: input came late, and the command ran without it; {_CHOICES}", err=True)
    return int(has_come)


def _refuse_with_detach(**given: object) -> None:
    reasons = {
        "batch": "nobody would stay to start the later batches",
        "live": "`p2pmr result` shows the output so far",
        "diff": "give that to `p2pmr result`",
        "restart": "nobody would stay to see the peers come back",
        "local": "those peers end with this command; start a pool with `p2pmr pool up`",
    }
    for option, is_given in given.items():
        if is_given:
            raise BadInput(f"--detach takes no --{option}: {reasons[option]}")


def _read_script(path: str, size: int) -> bytes:
    try:
        with click.open_file(path, "rb") as file:
            return bytes(file.read(size))
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
