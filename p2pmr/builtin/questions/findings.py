"""What the peers learn about the lines beside their values, and what the caller is told of it."""

from typing import Any

import msgspec
from msgspec.structs import astuple

from p2pmr.builtin import conditions
from p2pmr.builtin.questions.selection import MAX_VALUE_BYTES, Selection, needed
from p2pmr.errors import BadInput
from p2pmr.tables import account
from p2pmr.tables.account import Account, sentences

FAULTS = account.FAULTS | {
    "no_field": "without the field",
    "no_duration": "with no duration in seconds (give --log-format, or its place as in --by -1)",
    "no_time": "without a time that can be read",
    "not_number": "where the field is not a plain number (see --decimal)",
    "too_long": f"with a value past {MAX_VALUE_BYTES:,} bytes",
}


class Findings(msgspec.Struct):
    account: Account = msgspec.field(default_factory=Account)
    present: set[str] = set()
    """The needed fields that some line had."""
    matched: set[int] = set()
    """The places of the equalities that some line met."""
    others: set[str] = set()
    """Some fields of the lines that lacked a needed one."""
    not_numbers: set[str] = set()
    """The fields that had something else where a number was needed."""
    numbers: set[str] = set()
    """The fields that had a number."""
    has_rows: bool = False
    has_time: bool = False

    def save(self) -> Any:
        return msgspec.to_builtins(self)

    @staticmethod
    def load(saved: Any) -> "Findings":
        return msgspec.convert(saved, Findings)

    def merged(self, other: "Findings") -> "Findings":
        pairs = zip(astuple(self)[1:], astuple(other)[1:], strict=True)
        return Findings(self.account.merged(other.account), *(mine | theirs for mine, theirs in pairs))

    def absent(self, args: Selection) -> list[str]:
        return [name for name in needed(args) if name not in self.present]

    def report(self, args: Selection) -> dict[str, Any]:
        """Return an answer's `lines` and any `hints`. Raises BadInput if no line could have been used."""
        lines = self.account.report()
        if not self.has_rows:
            return {"lines": lines}
        if problem := self._problem(args, lines):
            raise BadInput("\n".join([problem, *sentences(lines, FAULTS)[1:]]))
        unmatched = (each for place, each in enumerate(args.conditions()) if place not in self.matched)
        hints = list(filter(None, map(conditions.hint, unmatched)))
        return {"lines": lines} | ({"hints": hints} if hints else {})

    def _problem(self, args: Selection, lines: dict[str, Any]) -> str | None:
        if absent := self.absent(args):
            others = f"; their fields include: {', '.join(sorted(self.others)[:40])}" if self.others else ""
            return f"no line has the field {absent[0]!r}{others}"
        if args.is_timed() and not self.has_time:
            remedy = "if a field holds it, name that with --time; for PST or the like, give --zone"
            return f"no line has a time that can be read; {remedy}"
        if (
            not lines["used"]
            and "not_number" in lines["unusable"]
            and (names := self.not_numbers - self.numbers)
        ):
            return f"no line has a number in {f'the field {min(names)!r}' if min(names) else 'the match'}"
        return None if lines["used"] or lines["filtered"] else "no line could be used"


def notes_on(value: dict[str, Any]) -> list[str]:
    """Return the sentences that go under an answer's table."""
    return [*sentences(value["lines"], FAULTS), *value.get("hints", ())]
