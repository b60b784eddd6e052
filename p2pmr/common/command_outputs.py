"""Compares what a command printed on its peers, for the command line and the dashboard."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from p2pmr.common.names import as_target

MAX_COMPARED_LINES = 5000
"""The longest output that is compared in full, which takes time in the square of its lines."""

Groups = list[dict[str, Any]]


class Output(NamedTuple):
    text: str
    digest: str
    """The hash of the whole stream if `text` is only its start, and otherwise empty."""


def differences(outputs: list[tuple[Output, list[str]]]) -> Iterator[str]:
    """Yield the lines that say how each output differs from the first."""
    import difflib

    for (text, _), peers in outputs[1:]:
        ((common, _), majority), odd = outputs[0], _lines(text)
        heading = f"--- {label(majority)}", f"+++ {label(peers)}"
        if text == common:
            yield from (*heading, "@@ they differ after the cut; see --max-output @@")
        elif common.count("\n") * len(odd) > MAX_COMPARED_LINES**2:
            yield from (*heading, *_first_difference(_lines(common), odd))
        else:
            yield from difflib.unified_diff(_lines(common), odd, label(majority), label(peers), lineterm="")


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


def peers_by(groups: Groups, field: str) -> list[tuple[Any, list[str]]]:
    """Return the peers that agree in one field, the most first. Streams must agree past their cut too."""
    peers: defaultdict[Any, list[str]] = defaultdict(list)
    for group in groups:
        is_stream = field in ("stdout", "stderr")
        key = Output(group[field], group.get(f"{field}_sha256", "")) if is_stream else group[field]
        peers[key] += group["peers"]
    return sorted(peers.items(), key=lambda item: -len(item[1]))


def label(peers: list[str]) -> str:
    return as_target(peers) + (f" ({len(peers)})" if len(peers) > 1 else "")


def ending(group: dict[str, Any]) -> str:
    """Return the state of a detached command's group, with its exit code."""
    return f"exited with {group['exit_code']}" if group["state"] == "exited" else str(group["state"])
