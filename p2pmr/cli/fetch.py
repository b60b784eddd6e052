"""`p2pmr fetch`."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial

import click

from p2pmr.cli.query_options import QueryOptions, query_options
from p2pmr.common import names
from p2pmr.errors import BadInput


@click.command()
@query_options("local", "on", "alive", "as_json")
@click.option("--overwrite", is_flag=True, help="Replace files in FOLDER that differ from the peer's.")
@click.option(
    "--exclude", metavar="GLOB", multiple=True, help="Leave out such files and folders. May repeat."
)
@click.option("--timeout", type=float, metavar="SECONDS", help="[default: 7 days]")
@click.option("-r", "-R", "-p", "-a", "-v", "--recursive", is_flag=True, hidden=True, expose_value=False)
@click.argument("words", metavar="PATH... FOLDER", nargs=-1, required=True)
def fetch(
    opts: QueryOptions,
    words: tuple[str, ...],
    overwrite: bool,
    exclude: tuple[str, ...],
    timeout: float | None,
) -> int:
    """Fetch files, folders or globs that the peers serve, into FOLDER/PEER/.

    A file appears whole or not at all. One that is already the same is not sent, so a repeat resumes.
    """
    from p2pmr.cli import output
    from p2pmr.cli.transfers import size_text, transfer_bar
    from p2pmr.process import resources
    from p2pmr.queries.client.fetching import Fetch
    from p2pmr.queries.node.query import MAX_TIMEOUT

    @contextlib.contextmanager
    def fetching_bar() -> Iterator[Callable[[int, int], None]]:
        with transfer_bar("fetching") as bar:
            prepared.report = bar.bytes
            yield bar.peers

    *paths, folder = words
    if not paths:
        raise BadInput(f"missing argument: after {folder}, give FOLDER, where the files are to go")
    resources.allow_most_open_files()
    prepared = Fetch(paths, folder, overwrite, exclude)
    with opts.client() as client:
        seconds = MAX_TIMEOUT if timeout is None else timeout
        run = partial(opts.run, client, "fetch", timeout=seconds, new_bar=fetching_bar, prints_items=False)
        result = prepared.run(run)
    if opts.as_json:
        output.show_result(result, as_json=True)
        return int(not result.complete)
    groups = defaultdict(list)
    for peer, got in result.value.items():
        same = f", {got['same']:,} unchanged" * bool(got["same"])
        groups[f"{got['fetched']:,} fetched{same}; {size_text(got['bytes'])} written"].append(peer)
    for text, peers in groups.items():
        output.say(f"{names.as_target(peers)}: {text}")
    return output.show_summary(result)
