"""Lists the tables that a query can name, for people and for an editor."""

from typing import NamedTuple

from p2pmr.tables.registry import format_of
from p2pmr.tables.source import FILENAME, Source
from p2pmr.tables.sql import sources


class Listed(NamedTuple):
    names: list[str]
    """Its name, and then the others that it answers to."""
    call: str
    """How a query writes it, such as `read_csv(paths)`."""
    columns: list[str]
    """Those that it always has."""
    more: str
    """What its other columns are, if it has any."""

    def columns_text(self) -> str:
        own = self.columns.index(sources.PEER)
        return ", ".join(filter(None, [*self.columns[:own], self.more, *self.columns[own:]]))


def known_tables() -> list[Listed]:
    formats = sources.FILE_TABLES | {name: name for name in sources.SYSTEM_TABLES}
    return [
        _listed(format, [name for name in formats if formats[name] == format])
        for format in dict.fromkeys(formats.values())
    ]


def _listed(format: str, names: list[str]) -> Listed:
    is_regex, has_files = format == "regex", names[0] in sources.FILE_TABLES
    schema = getattr(
        format_of(Source(format=format, pattern="(?P<_>)" if is_regex else None)), "schema", None
    )
    own = [name for name in schema.names if name != "_"] if schema else []
    return Listed(
        names,
        f"{names[0]}(paths{', pattern' * is_regex})" if has_files else names[0],
        list(dict.fromkeys([*own, sources.PEER, *[FILENAME] * has_files])),
        "GROUPS" if is_regex else "" if schema else "THE FILES' OWN",
    )
