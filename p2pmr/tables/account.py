"""The account of the lines that a scan read. Importing this loads neither Arrow nor NumPy."""

from collections.abc import Mapping
from typing import Any

import msgspec

USED, FILTERED, MALFORMED = "used", "filtered", "malformed"
AT_MOST = "used_at_most"
"""In a report, says that a join may have dropped some of the lines that count as used."""
EXAMPLE_CHARACTERS = 200
FAULTS = {MALFORMED: "not in the format"}


class Account(msgspec.Struct):
    """Counts each record once: as used, as filtered, or under the kind of fault that made it unusable.

    A record is a line, or the lines of one CSV row or one entry. Blank lines and headers are not counted.
    """

    counts: dict[str, int] = {}
    examples: dict[str, str] = {}
    """The least line of each kind of fault, which is the same in any order of reading."""

    def add(self, kind: str, count: int, example: str | None = None) -> None:
        if count:
            self.counts[kind] = self.counts.get(kind, 0) + count
        if example is not None:
            example = example[:EXAMPLE_CHARACTERS]
            self.examples[kind] = min(example, self.examples.get(kind, example))

    def update(self, other: "Account") -> None:
        for kind, count in other.counts.items():
            self.add(kind, count, other.examples.get(kind))

    def merged(self, other: "Account") -> "Account":
        """Return the sum of two accounts."""
        both = Account(dict(self.counts), dict(self.examples))
        both.update(other)
        return both

    def report(self) -> dict[str, Any]:
        """Return the account as an answer's `lines`."""
        unusable = {
            kind: count for kind, count in sorted(self.counts.items()) if kind not in (USED, FILTERED)
        }
        return {
            "read": sum(self.counts.values()),
            USED: self.counts.get(USED, 0),
            FILTERED: self.counts.get(FILTERED, 0),
            "unusable": unusable,
            "examples": {kind: self.examples[kind] for kind in unusable if kind in self.examples},
        }


def sentences(lines: dict[str, Any], faults: Mapping[str, str] = FAULTS) -> list[str]:
    """Return a report as people read it: one sentence on the lines used, and one for each kind of fault."""
    filtered = f"; {lines[FILTERED]:,} filtered out" if lines[FILTERED] else ""
    used = f"{lines[USED]:,} of {lines['read']:,} lines"
    if lines.get(AT_MOST):
        used = f"at most {used}, as a join may drop some"
    said = [f"Used {used}{filtered}."]
    for kind, count in lines["unusable"].items():
        example = lines["examples"].get(kind, "").replace("\n", r"\n")
        said.append(
            f"Could not use {count:,} {faults.get(kind, kind)}" + f", such as: {example}" * bool(example)
        )
    return said
