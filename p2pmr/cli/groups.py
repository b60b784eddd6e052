"""Prints the outputs of `exec`, with equal ones grouped as by `clush -b`."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from p2pmr.cli.output import say
from p2pmr.common.names import as_target

RULE = "-" * 15
SHOWN_ABOVE = "(a long output, shown above)"

MAX_COMPARED_LINES = 5000
"""The longest output that is compared in full, which takes time in the square of its lines."""

View = Literal["whole", "diff", "none"]
Groups = list[dict[str, Any]]


class _Stream(NamedTuple):
    text: str
    digest: str
    """The hash of the whole stream if `text` is only its start, and otherwise empty."""


def show(groups: Groups, view: View) -> None:
    show_outputs(groups, view)
    if lines := list(_remarks(groups)):
        say("\n".join(lines), err=True)


def show_after_lines(groups: Groups, view: View) -> None:
    """Print the summary of a live run: on stderr, which peers printed the same, and what if that is short."""
    outputs = [
        (_Stream(SHOWN_ABOVE if out.digest else out.text, ""), peers) for out, peers in _by(groups, "stdout")
    ]
    if view == "diff":
        show_outputs(groups, view)
    if lines := [*_blocks(outputs if view == "whole" else []), *_exit_codes(groups)]:
        say("\n".join(lines), err=True)


def show_outputs(groups: Groups, view: View) -> None:
    lines_of = _differences if view == "diff" else _blocks
    if view != "none" and (lines := list(lines_of(_by(groups, "stdout")))):
        say("\n".join(lines))


def _blocks(outputs: list[tuple[_Stream, list[str]]]) -> Iterator[str]:
    for (text, _), peers in outputs:
        if text:
            yield from (RULE, _label(peers), RULE, text.removesuffix("\n"))


def _differences(outputs: list[tuple[_Stream, list[str]]]) -> Iterator[str]:
    import difflib

    for (text, _), peers in outputs[1:]:
        ((common, _), majority), odd = outputs[0], _lines(text)
        heading = f"--- {_label(majority)}", f"+++ {_label(peers)}"
        if text == common:
            yield from (*heading, "@@ they differ after the cut; see --max-output @@")
        elif common.count("\n") * len(odd) > MAX_COMPARED_LINES**2:
            yield from (*heading, *_first_difference(_lines(common), odd))
        else:
            yield from difflib.unified_diff(_lines(common), odd, _label(majority), _label(peers), lineterm="")


def _first_difference(common: list[str], odd: list[str]) -> Iterator[str]:
    place = next(
        (at for at, (a, b) in enumerate(zip(common, odd, strict=False)) if a != b), min(len(common), len(odd))
    )
    yield f"@@ too long to compare in full; the first difference is at line {place + 1} @@"
    yield from (f"-{line}" for line in common[place : place + 1])
    yield from (f"+{line}" for line in odd[place : place + 1])


def _lines(text: str) -> list[str]:
    *whole, rest = text.split("\n")
    return [*whole, f"{rest}\n\\ No newline at the end"] if rest else whole


def _remarks(groups: Groups) -> Iterator[str]:
    for (text, _), peers in _by(groups, "stderr"):
        label = as_target(peers)
        yield from (f"{label}: {line}" for line in text.removesuffix("\n").split("\n") if text)
    for cut, peers in _by(groups, "truncated"):
        if cut:
            yield f"p2pmr: {_label(peers)}: output was cut; see --max-output"
    yield from _exit_codes(groups)


def _exit_codes(groups: Groups) -> Iterator[str]:
    for code, peers in _by(groups, "exit_code"):
        if code:
            yield f"p2pmr: {_label(peers)}: exited with exit code {code}"


def _by(groups: Groups, field: str) -> list[tuple[Any, list[str]]]:
    """Return the peers that agree in one field, the most first. Streams must agree past their cut too."""
    peers: defaultdict[Any, list[str]] = defaultdict(list)
    for group in groups:
        is_stream = field in ("stdout", "stderr")
        key = _Stream(group[field], group.get(f"{field}_sha256", "")) if is_stream else group[field]
        peers[key] += group["peers"]
    return sorted(peers.items(), key=lambda item: -len(item[1]))


def _label(peers: list[str]) -> str:
    return as_target(peers) + (f" ({len(peers)})" if len(peers) > 1 else "")
