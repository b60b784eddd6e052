"""Parses a Hadoop Streaming command line: its flags, commands, path patterns and key options."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from p2pmr.errors import BadInput
from p2pmr.jobs.streaming.job_config import KeyRange


class Usage(BadInput):
    exit_status = 1


_MANY_VALUES = {"input", "file"}
_ONE_VALUE = {
    *("output", "mapper", "combiner", "reducer", "numReduceTasks", "partitioner", "inputformat"),
    *("outputformat", "io", "files", "archives", "cacheFile", "cacheArchive", "cmdenv", "D", "jobconf", "fs"),
    *("workers", "store", "memory", "encoding"),
    *("engine", "address", "peer", "on", "bundle", "peer-wait"),
}
_NO_VALUE = {"lazyOutput", "overwrite", "background", "keep-going", "no-second-attempts", "alive"}
_REPEATING = {"D", "jobconf", "cmdenv", "files", "archives", "cacheFile", "cacheArchive", *_MANY_VALUES}
_REPEATING |= {"address", "peer"}
_TUNING_WITH_VALUE = {"jt", "libjars", "mapdebug", "reducedebug", "tokenCacheFile", "cluster"}
_TUNING = {"verbose", "debug"}
_REFUSED = {
    "inputreader": "records are lines",
    "conf": "give its properties with -D",
    "additionalconfspec": "give its properties with -D",
    "dfs": "paths are local",
}
_WORD = re.compile(r"""'([^']*)'?|"([^"]*)"?|([^ ]+)""")
_KEY_OPTION = re.compile(
    r"\s*-(?:k\s*(\d{1,9})(?:\.(\d{1,9}))?([nr]*)(?:,(\d{1,9})(?:\.(\d{1,9}))?([nr]*))?|([nr]+))"
)


@dataclass
class Flags:
    given: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    properties: list[tuple[str, str]] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)

    def one(self, name: str, default: str = "") -> str:
        return self.given[name][0] if self.given[name] else default

    def seconds(self, name: str, default: float) -> float:
        try:
            return float(self.one(name, str(default)))
        except ValueError:
            raise Usage(f"--{name} must be a number of seconds, not {self.one(name)!r}") from None


def parse(words: Sequence[str]) -> Flags:
    flags, rest = Flags(), list(reversed(words))
    while rest:
        word = rest.pop()
        name, value = _name_and_value(word)
        if name in _REFUSED:
            raise Usage(f"-{name} is not supported: {_REFUSED[name]}")
        if name not in _MANY_VALUES | _ONE_VALUE | _NO_VALUE | _TUNING | _TUNING_WITH_VALUE:
            raise Usage(f"unknown option {word!r}; quote a command that has spaces, or see --help")
        if value is None and name not in _NO_VALUE | _TUNING:
            if not rest:
                raise Usage(f"{word} needs a value")
            value = rest.pop()
        if name in _TUNING | _TUNING_WITH_VALUE:
            flags.ignored.append(f"-{name}")
        elif name in ("D", "jobconf"):
            flags.properties.append(assignment(word, value or ""))
        elif flags.given[name] and name not in _REPEATING:
            raise Usage(f"{word} is given twice")
        else:
            flags.given[name].append("true" if value is None else value)
        while name in _MANY_VALUES and rest and not rest[-1].startswith("-"):
            flags.given[name].append(rest.pop())
    for name in ("input", "output"):
        if not flags.one(name):
            raise Usage(f"-{name} is required; see --help")
    return flags


def _name_and_value(word: str) -> tuple[str, str | None]:
    if word.startswith("-D") and word != "-D":
        return "D", word[2:]
    name, equals, value = word.lstrip("-").partition("=")
    return (name if word.startswith("-") else ""), (value if equals else None)


def assignment(flag: str, text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise Usage(f"{flag} takes NAME=VALUE, not {text!r}")
    return name, value


def command(text: str) -> list[str]:
    """Split a command into words as Hadoop does.

    Words end at spaces. One that starts with a quote ends at the same quote. Nothing else is special.
    """
    return ["".join(match) for match in _WORD.findall(text)]


def patterns(text: str) -> list[str]:
    """Return the paths in an `-input`. Commas separate paths, and within braces alternatives."""
    found: list[str] = []
    outer: list[tuple[list[str], list[str]]] = []
    current = [""]
    for token in re.findall(r"[{},]|[^{},]+", text):
        if token == "{":
            outer.append((found, current))
            found, current = [], [""]
        elif token == ",":
            found, current = found + current, [""]
        elif token == "}" and outer:
            choices, (found, starts) = found + current, outer.pop()
            if len(starts) * len(choices) > 100_000:
                raise Usage(f"the braces in {text} make more than 100,000 paths")
            current = [start + choice for start in starts for choice in choices]
        else:
            current = [start + token for start in current]
    if outer:
        raise Usage(f"a brace in {text} is not closed")
    return [pattern for pattern in found + current if pattern]


def key_ranges(options: str) -> list[KeyRange]:
    """Return the ranges that options in the style of `sort` describe. Raises ValueError."""
    if _KEY_OPTION.sub("", options).strip():
        raise ValueError("must consist of -n, -r and -k FIELD[.CHAR][nr][,FIELD[.CHAR][nr]]")
    matches = _KEY_OPTION.findall(options)
    shared, ranges = "".join(match[-1] for match in matches), []
    for first, first_char, own, last, last_char, more, _ in filter(lambda match: match[0], matches):
        letters = own + more or shared
        span = KeyRange(int(first), int(first_char or 1), int(last or 0), int(last_char or 0))
        if not (span.first_field and span.first_char):
            raise ValueError("must count fields and characters from 1")
        ranges.append(replace(span, numeric="n" in letters, reverse="r" in letters))
    return ranges or ([KeyRange(numeric="n" in shared, reverse="r" in shared)] if shared else [])
