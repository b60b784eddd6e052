"""Prints the lines of `grep --follow` as they come."""

import contextlib
import sys
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

import click

from p2pmr import values
from p2pmr.cli import items, output
from p2pmr.cli.query_options import QueryOptions

if TYPE_CHECKING:
    from p2pmr.queries.client import Client


def follow(opts: QueryOptions, client: "Client", map_arg: dict[str, Any]) -> int:
    """Follow until a signal, the timeout or a closed stdout. Return 1 if lines may be missing."""
    source = click.get_current_context().get_parameter_source("timeout")
    result = opts.run(
        client,
        "grep",
        map_arg,
        timeout=None if source is click.core.ParameterSource.DEFAULT else opts.timeout,
        stop_if_unread=True,
        show_items=partial(_show_lines, opts.as_json),
        presence=items.show_presence,
        notes=_show_note,
        new_bar=contextlib.nullcontext,
    )
    return output.show_summary(result)


def _show_lines(as_json: bool, lines: Sequence[tuple[str, Any]]) -> None:
    if as_json:
        texts = [values.printable(values.to_json({"peer": peer, **line})) for peer, line in lines]
    else:
        texts = [_text(peer, line) for peer, line in lines]
    items.write(sys.stdout, "\n".join([*texts, ""]))


def _text(peer: str, line: dict[str, Any]) -> str:
    if "break" in line:
        return "--"
    mark = "-" if "context" in line else ":"
    return _label(peer, line["path"]) + f"{mark} " + values.printable(line["text"], keep="\t")


@lru_cache(maxsize=4096)
def _label(peer: str, path: str) -> str:
    return values.cell(f"{peer}: {path}")


def _show_note(peers: str, text: str) -> None:
    items.write(sys.stderr, values.cell(f"p2pmr: {peers}: {text}") + "\n")
