"""`p2pmr run`."""

import dataclasses
from typing import TYPE_CHECKING, Any

import click

from p2pmr.cli import options, suggestions
from p2pmr.cli.query_options import QueryOptions, query_options
from p2pmr.errors import BadInput, UnknownTask

if TYPE_CHECKING:
    from p2pmr.queries.client import Client


class _KeepsSeparator(click.Command):
    """A command that keeps `--`, which click would drop, for the task's own parser."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["typed"] = args[: args.index("--")] if "--" in args else list(args)
        if "--" in args:
            args.insert(args.index("--"), "--")
        return super().parse_args(ctx, args)


@click.command(cls=_KeepsSeparator, add_help_option=False, context_settings={"ignore_unknown_options": True})
@query_options()
@click.option("--map-arg", metavar="JSON", help="The argument of map, in place of or beside ARGs.")
@click.option("--gen-arg", metavar="JSON", help="The argument of generate_tree.")
@click.option("--reduce-arg", metavar="JSON", help="The argument of reduce.")
@options.payload("A file of any size, which each map reads as ctx.payload.")
@click.option("--trace", is_flag=True, help="Also show the query's tree, with a time for each peer.")
@click.option("--help", "wants_help", is_flag=True, help="Show this message, or after TASK the task's own.")
@click.argument(
    "words", metavar="TASK [ARG]...", nargs=-1, type=click.UNPROCESSED, shell_complete=suggestions.task
)
def run(opts: QueryOptions, trace: bool, wants_help: bool, words: tuple[str, ...], **given: Any) -> int:
    """Run TASK on every peer and print the folded answer. Ctrl-C prints what is folded so far.

    The items that its maps emit are printed first, as they come.

    TASK is a name, or FILE.py[:NAME] to ship with the query to the peers that allow exec.
    """
    if words[:1] == ("--",):
        words = words[1:]
    if words[:1] == ("-h",) or (wants_help and not words):
        click.echo(click.get_current_context().get_help())
        return 0
    if not words:
        raise BadInput("run needs a TASK; `p2pmr run --help` says more")
    if words[0].startswith("-"):
        raise click.NoSuchOption(words[0])

    from p2pmr.cli import items, output, task_arguments
    from p2pmr.queries.execution import argument_text, shipping
    from p2pmr.queries.task import CutTable

    name, words = words[0], words[1:]
    shipped = shipping.task_in(name) if shipping.is_file(name) else None
    for key in ("map_arg", "gen_arg", "reduce_arg"):
        given[key] = argument_text.from_json(f"--{key.replace('_', '-')}", given[key])
    if wants_help:
        click.echo(task_arguments.help_for(shipped or _describe(name, opts)))
        return 0
    if opts.tasks and opts.local is None and not shipped:
        given["version"] = _describe(name, opts).version
        with opts.client() as client:
            try:
                client.tasks(name)
            except UnknownTask:
                raise UnknownTask(
                    f"the pool was started without {name!r}; to ship it, run its FILE.py"
                ) from None
    typed = click.get_current_context().meta["typed"]
    after_name = typed[typed.index(name) + 1 :] if name in typed else []
    late_flags = argument_text.RUN_FLAGS.intersection(word.partition("=")[0] for word in after_name)
    with opts.client() as client:
        if words or late_flags or opts.dry_run:
            described = shipped or client.tasks(name)[0]
            task_arguments.refuse_ambiguous(described, late_flags)
            if words:
                given["map_arg"] = task_arguments.parse(described, words, given["map_arg"])
        if opts.dry_run:
            return opts.show_who_would_run(client, "exec" if shipped else name)
        if name == "exec":
            return _run_exec(opts, client, trace=trace, **given)
        from p2pmr.queries.client.request import follows_logs

        if follows_logs(name, given["map_arg"]):
            from p2pmr.cli import following

            return following.follow(opts, client, given["map_arg"])
        form = "json" if opts.as_json else "rendered"
        printer = items.Printer(opts.as_json)
        result = opts.run(client, shipped or name, form=form, trace=trace, show_items=printer, **given)
    if printer.has_printed and not opts.as_json and getattr(result.value, "rows", None) == [[None]]:
        output.show_peers(result)
    else:
        output.show_result(result, opts.as_json)
    return 0 if result.complete and (opts.as_json or not isinstance(result.value, CutTable)) else 1


def _run_exec(opts: QueryOptions, client: "Client", **given: Any) -> int:
    """Run the task `exec` with the guards and the exit status of `p2pmr exec`."""
    from p2pmr import values
    from p2pmr.cli import live, output, rolling, stdio

    advice = "use `p2pmr exec` with --stdin or --no-stdin"
    if stdio.input_is_waiting():
        raise BadInput(f"input is waiting, so nothing was run; {advice}")
    printer = live.LinePrinter(opts.as_json)
    shown = result = opts.run(client, "exec", stop_if_unread=True, show_items=printer, **given)
    printer.finish()
    if not opts.as_json:
        shown = dataclasses.replace(
            result, form="rendered", data=values.encode(values.tabulate(result.value))
        )
    output.show_result(shown, opts.as_json)
    if stdio.input_is_waiting():
        output.say(f"p2pmr: input came late, and the command ran without it; {advice}", err=True)
        return 1
    return rolling.exit_status(result)


def _describe(name: str, opts: QueryOptions) -> Any:
    """Return the task's description from this machine, or else from the pool."""
    from p2pmr.queries.execution import catalog

    known = catalog.discover(opts.tasks) if opts.tasks or not opts.peers else {}
    if name in known:
        return known[name]
    if opts.local is not None:
        raise catalog.unknown_task(name, known)
    with opts.client() as client:
        return client.tasks(name)[0]
