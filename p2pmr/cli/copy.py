"""`p2pmr copy`."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import click

from p2pmr.cli import options
from p2pmr.cli.query_options import QueryOptions, query_options
from p2pmr.common import names
from p2pmr.errors import BadInput

if TYPE_CHECKING:
    from p2pmr.queries.result import Result

SHOWN_CHANGES = 10
_DONE = {"created": "created", "updated": "updated", "mode": "given a new mode", "same": "unchanged"}
_TO_DO = {"created": "to create", "updated": "to update", "mode": "to get a new mode", "same": "unchanged"}


@click.command()
@query_options("local", "on", "alive", "as_json")
@click.option(
    "--exclude", metavar="GLOB", multiple=True, help="Leave out such files and folders. May repeat."
)
@click.option("-v", "--verbose", is_flag=True, help="List the first 1,000 changes, and not only ten.")
@click.option(
    "-n", "--dry-run", is_flag=True, help="Show what would change on each peer, and change nothing."
)
@click.option("--timeout", type=float, metavar="SECONDS", help="[default: 10 minutes, and 10 s for each MB]")
@options.rolling
@click.option("-r", "-R", "-p", "-a", "--recursive", is_flag=True, hidden=True, expose_value=False)
@click.argument("paths", metavar="SOURCE... DEST", nargs=-1, required=True)
def copy(
    opts: QueryOptions,
    paths: tuple[str, ...],
    exclude: tuple[str, ...],
    verbose: bool,
    dry_run: bool,
    timeout: float | None,
    batch: str | None,
    pause: float,
    stop_on_error: bool,
) -> int:
    """Copy files and folders, with their modes, to the peers that allow exec.

    Each SOURCE goes into the folder DEST, and FOLDER/ stands for what the folder holds. One file may be given
    a new name. {peer} in DEST is the peer's name, and a relative DEST starts in the peer's folder.

    A file appears whole or not at all. One that is already the same is not sent, so a repeat resumes.
    """
    from p2pmr.cli import output, rolling
    from p2pmr.cli.rolling_run import RollingRun, announce_batches
    from p2pmr.cli.transfers import transfer_bar
    from p2pmr.queries.client.copying import Copy

    *sources, dest = paths
    if not sources:
        raise BadInput(f"missing argument: after {dest}, give DEST, the path on the peers")
    size = rolling.size_of(batch, pause, stop_on_error)

    @contextlib.contextmanager
    def sending_bar() -> Iterator[Callable[[int, int], None]]:
        with transfer_bar("comparing" if dry_run else "sending") as bar:
            prepared.payload.sent = bar.bytes
            yield bar.peers

    def run(**more: Any) -> "Result":
        return opts.run(client, "copy", prepared.args, new_bar=sending_bar, payload=prepared.payload, **more)

    def show(result: "Result") -> None:
        for group in () if opts.as_json else result.value or ():
            output.say("\n".join(_lines(group, dry_run, verbose)))
        if not opts.as_json or (size and not dry_run):
            output.show_summary(result)

    with opts.client() as client:
        batches, absent = announce_batches(opts, client, "copy", size, dry_run)
        with transfer_bar("reading") as bar:
            prepared = Copy(sources, dest, dry_run, exclude, bar.bytes)
        opts = dataclasses.replace(opts, timeout=prepared.timeout if timeout is None else timeout)
        if size and not dry_run:
            result = RollingRun(run, batches, absent).run(show, pause, stop_on_error)
        else:
            show(result := run())
    if opts.as_json:
        output.show_result(result if result.value else rolling.with_no_groups(result), as_json=True)
    prepared.files.require_unchanged()
    return int(not result.complete)


def _lines(group: dict[str, Any], dry_run: bool, verbose: bool) -> Iterator[str]:
    """Yield the lines that say what changed on a group of peers."""
    from p2pmr import values
    from p2pmr.cli.transfers import size_text

    counts = [
        f"{group[key]:,} {words}" for key, words in (_TO_DO if dry_run else _DONE).items() if group[key]
    ]
    written = f"; {size_text(group['bytes'])} {'to write' if dry_run else 'written'}" * bool(group["bytes"])
    yield f"{names.as_target(group['peers'])}: {', '.join(counts) or 'no files'}{written}"
    shown = group["changes"][: None if dry_run or verbose else SHOWN_CHANGES]
    yield from (
        f"  {_TO_DO[change].split()[-1] if dry_run else change:7}  {values.cell(path)}"
        for change, path in shown
    )
    if more := group["created"] + group["updated"] + group["mode"] - len(shown):
        yield f"  and {more:,} more"
