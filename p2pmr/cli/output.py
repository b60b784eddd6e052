"""Prints results to stdout and all else to stderr. Text from a peer cannot control the terminal."""

import contextlib
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import Any

import click

from p2pmr import values
from p2pmr.common import trees
from p2pmr.common.names import as_target, in_order
from p2pmr.queries.result import Result, json_of

MAX_PADDED_WIDTH = 60
"""The most that a column is padded to, so that one long cell does not widen all of it."""


def say(text: str, err: bool = False) -> None:
    click.echo(values.printable(text), err=err)


def show_json(value: Any) -> None:
    say(values.to_json(value))


def show_result(result: Result, as_json: bool) -> None:
    if as_json:
        say(json_of(result))
        return
    if isinstance(result.value, str):
        say(result.value)
    elif result.answered or result.value.rows != [[None]]:
        show_table(result.value.columns, result.value.rows)
        if result.value.note:
            say(result.value.note, err=True)
    show_peers(result)


def show_peers(result: Result) -> None:
    """Print the query's tree, if it was traced, and who answered."""
    if result.tree:
        say("\n".join(_tree_lines(result)), err=True)
    show_summary(result)


def _tree_lines(result: Result) -> Iterator[str]:
    notes = dict.fromkeys(result.failed, "failed") | dict.fromkeys(result.missing, "missing")
    edges = [(edge.parent, edge.child, edge.seconds) for edge in result.tree]
    for name, line in trees.drawn(*edges[0][1:], edges):
        yield f"{line}  {notes.get(name, '')}".rstrip()


def show_summary(result: Result) -> int:
    """Print the notes, the failures and one line on who answered. Return 1 if incomplete, and else 0."""
    lines = [f"{as_target(names)}: note: {values.cell(text)}" for text, names in result.notes.items()]
    lines += [f"{as_target(names)} failed: {message}" for message, names in grouped(result.failed)]
    expected = result.answered + len(result.failed) + len(result.missing) + len(result.skipped)
    parts = [
        f"{result.answered} of {expected} peers answered in {result.elapsed:.3f} s",
        f"tree height {result.height}",
    ]
    if result.scope:
        parts.append(limit(result.scope))
    if result.failed:
        parts.append(f"failed: {as_target(result.failed)}")
    parts += [f"missing: {as_target(names)} ({why})" for why, names in grouped(result.why_missing)]
    if result.stopped_early:
        parts.append("stopped early")
    if result.skipped:
        parts.append(f"skipped: {as_target(result.skipped)}")
    say("\n".join([*lines, "; ".join(parts)]), err=True)
    return int(not result.complete)


def show_records(records: list[dict[str, Any]], as_json: bool) -> None:
    if as_json:
        show_json(records)
    else:
        show_table(*values.tabulate(records))


def show_table(columns: Sequence[Any], rows: Sequence[Sequence[Any]]) -> None:
    textual = {place for row in rows for place, item in enumerate(row) if type(item) not in (int, float)}
    if columns or rows:
        click.echo(table_text(columns, rows, set(range(max(map(len, [columns, *rows])))) - textual))


def table_text(columns: Sequence[Any], rows: Sequence[Sequence[Any]], numeric: set[int]) -> str:
    """Return the rows under their header, with the `numeric` columns aligned to the right."""
    rows = [columns, *rows] if columns else rows
    by_column = enumerate(zip_longest(*rows, fillvalue=""))
    padded = [_padded(items, to_right=place in numeric) for place, items in by_column] or [[""] * len(rows)]
    return "\n".join("  ".join(row).rstrip(" ") for row in zip(*padded, strict=True))


def _padded(items: Sequence[Any], to_right: bool) -> list[str]:
    """Return a column's cells at one width."""
    cells = [item if type(item) is str and item.isprintable() else values.cell(item) for item in items]
    widths = list(map(len if all(map(str.isascii, cells)) else _width, cells))
    width, pad = min(max(widths), MAX_PADDED_WIDTH), str.rjust if to_right else str.ljust
    return [pad(cell, width - own + len(cell)) for cell, own in zip(cells, widths, strict=True)]


@contextlib.contextmanager
def progress_bar() -> Iterator[Callable[[int, int], None] | None]:
    """Yield a function that shows progress as a bar, or None if stderr is no terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    with contextlib.ExitStack() as stack:
        bars: list[Any] = []

        def report(answered: int, expected: int) -> None:
            if not bars:
                from rich import console, progress

                columns = (
                    progress.BarColumn(),
                    progress.MofNCompleteColumn(),
                    "peers",
                    progress.TimeElapsedColumn(),
                )
                # Items are written to the real streams, for which rich would put stand-ins.
                bar = progress.Progress(
                    *columns,
                    console=console.Console(stderr=True),
                    transient=True,
                    redirect_stdout=False,
                    redirect_stderr=False,
                )
                bars.extend((stack.enter_context(bar), bar.add_task("")))
            bars[0].update(bars[1], completed=answered, total=expected)

        yield report


def grouped(reasons: Mapping[str, str]) -> list[tuple[str, list[str]]]:
    groups = defaultdict(list)
    for name in in_order(reasons):
        groups[reasons[name]].append(name)
    return list(groups.items())


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def limit(scope: str) -> str:
    return f"limited to {values.cell(scope)}"
