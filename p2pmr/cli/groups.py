"""The groups of `exec`, printed as `clush -b` prints them."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from p2pmr.cli.output import say
from p2pmr.names import fold

RULE = "-" * 15

Groups = list[dict[str, Any]]


def show(groups: Groups, diff: bool) -> None:
    outputs = _by(groups, "stdout")
    if lines := list(_differences(outputs) if diff else _blocks(outputs)):
        say("\n".join(lines))
    if lines := list(_remarks(groups)):
        say("\n".join(lines), err=True)


def _blocks(outputs: list[tuple[str, list[str]]]) -> Iterator[str]:
    for text, peers in outputs:
        if text:
            yield from (RULE, _label(peers), RULE, text.removesuffix("\n"))


def _differences(outputs: list[tuple[str, list[str]]]) -> Iterator[str]:
    import difflib

    for text, peers in outputs[1:]:
        common, majority = outputs[0]
        yield from difflib.unified_diff(
            _lines(common), _lines(text), _label(majority), _label(peers), lineterm=""
        )


def _lines(text: str) -> list[str]:
    *whole, rest = text.split("\n")
    return [*whole, f"{rest}\n\\ No newline at the end"] if rest else whole


def _remarks(groups: Groups) -> Iterator[str]:
    for text, peers in _by(groups, "stderr"):
        label = fold(peers)
        yield from (f"{label}: {line}" for line in text.removesuffix("\n").split("\n") if text)
    yield from (
        f"p2pmr: {_label(peers)}: output was cut; see --max-output"
        for cut, peers in _by(groups, "truncated")
        if cut
    )
    yield from (
        f"p2pmr: {_label(peers)}: exited with exit code {code}"
        for code, peers in _by(groups, "exit_code")
        if code
    )


def _by(groups: Groups, field: str) -> list[tuple[Any, list[str]]]:
    """The peers that agree in one field, the most first."""
    peers: defaultdict[Any, list[str]] = defaultdict(list)
    for group in groups:
        peers[group[field]] += group["peers"]
    return sorted(peers.items(), key=lambda item: -len(item[1]))


def _label(peers: list[str]) -> str:
    return fold(peers) + (f" ({len(peers)})" if len(peers) > 1 else "")
