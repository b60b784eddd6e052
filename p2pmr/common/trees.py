"""Draws a query's tree as lines of text."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator

from p2pmr.common.names import in_order


def drawn(
    root: str, seconds: float | None, edges: Iterable[tuple[str, str, float]]
) -> Iterator[tuple[str, str]]:
    """Yield each peer's name and line, from `root` down. An edge is a parent, a child and its seconds."""
    children: defaultdict[str, dict[str, float]] = defaultdict(dict)
    for parent, child, taken in edges:
        children[parent][child] = taken
    waiting = [(root, seconds, "", "")]
    while waiting:  # a task's own tree may be a chain, too deep for recursion
        name, seconds, branch, below = waiting.pop()
        time = "" if seconds is None else f"  {seconds * 1000:.1f} ms" if seconds < math.inf else "  no reply"
        yield name, branch + name + time
        called = children.pop(name, {})
        for place, child in enumerate(reversed(in_order(called))):
            twig, gap = ("├── ", "│   ") if place else ("└── ", "    ")
            waiting.append((child, called[child], below + twig, below + gap))
