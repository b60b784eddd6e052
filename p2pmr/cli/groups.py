"""Prints the outputs of `exec`, with equal ones grouped as by `clush -b`."""

from collections.abc import Iterator
from typing import Literal

from p2pmr.cli.output import say
from p2pmr.common.command_outputs import Groups, Output, differences, label, peers_by
from p2pmr.common.names import as_target

RULE = "-" * 15
SHOWN_ABOVE = "(a long output, shown above)"

View = Literal["whole", "diff", "none"]


def show(groups: Groups, view: View) -> None:
    show_outputs(groups, view)
    if lines := list(_remarks(groups)):
        say("\n".join(lines), err=True)


def show_after_lines(groups: Groups, view: View) -> None:
    """Print the summary of a live run: on stderr, which peers printed the same, and what if that is short."""
    outputs = [
        (Output(SHOWN_ABOVE if out.digest else out.text, ""), peers)
        for out, peers in peers_by(groups, "stdout")
    ]
    if view == "diff":
        show_outputs(groups, view)
    if lines := [*_blocks(outputs if view == "whole" else []), *_exit_codes(groups)]:
        say("\n".join(lines), err=True)


def show_outputs(groups: Groups, view: View) -> None:
    lines_of = differences if view == "diff" else _blocks
    if view != "none" and (lines := list(lines_of(peers_by(groups, "stdout")))):
        say("\n".join(lines))


def _blocks(outputs: list[tuple[Output, list[str]]]) -> Iterator[str]:
    for (text, _), peers in outputs:
        if text:
            yield from (RULE, label(peers), RULE, text.removesuffix("\n"))


def _remarks(groups: Groups) -> Iterator[str]:
    for (text, _), peers in peers_by(groups, "stderr"):
        names = as_target(peers)
        yield from (f"{names}: {line}" for line in text.removesuffix("\n").split("\n") if text)
    for cut, peers in peers_by(groups, "truncated"):
        if cut:
            yield f"p2pmr: {label(peers)}: output was cut; see --max-output"
    yield from _exit_codes(groups)


def _exit_codes(groups: Groups) -> Iterator[str]:
    for code, peers in peers_by(groups, "exit_code"):
        if code:
            yield f"p2pmr: {label(peers)}: exited with exit code {code}"
