"""Shows values to people: as rows of a table, and as text that is safe in a terminal."""

import re
from functools import cache
from typing import Any

from p2pmr.values.json_form import sorted_members, to_text
from p2pmr.values.kinds import all_of


def tabulate(value: Any) -> tuple[list[str], list[list[Any]]]:
    """Return the column names, if any, and the rows for a value that has no `render` of its own."""
    if isinstance(value, dict):
        return ["key", "value"], [[key, item] for key, item in value.items()]
    if isinstance(value, set | frozenset):
        value = [list(member) if isinstance(member, tuple) else member for member in sorted_members(value)]
    if not isinstance(value, list):
        return [], [[value]]
    if value and all_of(value, {dict}) and all(item.keys() == value[0].keys() for item in value):
        return [cell(key) for key in value[0]], [[item[key] for key in value[0]] for item in value]
    return [], value if all_of(value, {list}) else [[item] for item in value]


def cell(value: Any) -> str:
    """Return a value as one line of text that cannot drive a terminal."""
    if isinstance(value, bytes):
        value = value.decode(errors="surrogateescape")
    elif hasattr(value, "tolist"):
        value = str(value.tolist())
    return printable(value if isinstance(value, str) else to_text(value), keep="")


@cache
def _unprintable(keep: str) -> re.Pattern[str]:
    """Return a pattern for controls, line separators, bidirectional overrides and stray bytes."""
    controls = "".join(chr(code) for code in range(0x20) if chr(code) not in keep)
    return re.compile(f"[{controls}\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str, keep: str = "\n\t") -> str:
    """Return `text` with what a terminal would act on written as backslash escapes."""

    if text.isprintable():  # quicker than the search
        return text

    def escape(match: re.Match[str]) -> str:
        if "\udc80" <= match[0] <= "\udcff":
            return f"\\x{ord(match[0]) & 0xFF:02x}"
        return match[0].encode("unicode_escape").decode()

    return _unprintable(keep).sub(escape, text)
