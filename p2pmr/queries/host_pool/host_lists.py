"""Reads lists of hosts as clush and Slurm write them."""

import re
from collections.abc import Iterable
from pathlib import Path

from p2pmr.errors import BadInput
from p2pmr.queries.node import targets

MAX_HOSTS = 1000
_TERM = re.compile(r"(!?)((?:\[[^\[\]]*\]|[^\s,!])+)")
_STEPPED = re.compile(r"(?<=[\[,])([0-9]{1,9})-([0-9]{1,9})/([1-9][0-9]{0,8})(?=[,\]])")
_DESTINATION = re.compile(
    r"(?:(\w[\w.@\\-]*)@)?(?:(\w[\w.-]*)(?::([0-9]{1,5}))?|([0-9a-f]+:[0-9a-f:]+))", re.A
)


def read(path: Path) -> str:
    """Return the text of a hosts file without its comments."""
    try:
        return re.sub(r"#.*", "", path.read_text("utf-8-sig"))
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        raise BadInput(f"{path} is not UTF-8 text; save it in that encoding") from None


def by_name(lists: Iterable[str]) -> dict[str, str]:
    """Return each destination in these lists, under the name of its peer."""
    found: dict[str, str] = {}
    for leaves_out, term in (term for text in lists for term in _TERM.findall(text)):
        for destination in _expanded(term.removeprefix("ssh://")):
            _, host, port = parts(destination)
            name = f"{host}-{port}" if port else host
            if leaves_out:
                if not found:
                    raise BadInput(f"!{term[:200]} leaves out only hosts that are named before it")
                found.pop(name, None)
            elif found.setdefault(name, destination) != destination:
                raise BadInput(f"{found[name]} and {destination} would both be named {name}")
            if len(found) > MAX_HOSTS:
                raise BadInput(f"`pool up` takes at most {MAX_HOSTS:,} hosts")
    if not found:
        raise BadInput("the list of hosts is empty")
    return found


def _expanded(term: str) -> list[str]:
    def numbers(stepped: re.Match[str]) -> str:
        chosen = range(int(stepped[1]), int(stepped[2]) + 1, int(stepped[3]))[: MAX_HOSTS + 1]
        return ",".join(str(number).zfill(len(stepped[1])) for number in chosen)

    if term.startswith("@"):
        raise BadInput(f'groups are not read; write "$(nodeset -f {term[:200]})"')
    try:
        return targets.expand(_STEPPED.sub(numbers, term), targets.MAX_NAMES)
    except BadInput:
        raise BadInput(
            f"bad hosts {term[:200]!r}: expected ranges such as web[01-20,22], of at most {MAX_HOSTS:,} hosts"
        ) from None


def parts(destination: str) -> tuple[str, str, str]:
    """Return the user, host and port of `[USER@]HOST[:PORT]`. Those that are absent are empty."""
    if len(destination) > 120 or not (match := _DESTINATION.fullmatch(destination)):
        raise BadInput(f"bad host {destination[:200]!r}: expected [USER@]HOST[:PORT], such as web[01-20]")
    return match[1] or "", match[2] or match[4], match[3] or ""
