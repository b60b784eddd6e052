"""The table that a peer keeps on disk, so that after a restart it still knows whom to expect."""

from pathlib import Path
from urllib.parse import quote

import msgspec

from p2pmr import home
from p2pmr.errors import BadInput
from p2pmr.node.table import Member, Table

FORMAT = 1


def path_for(name: str) -> Path:
    return home.folder() / "peers" / f"{quote(name, safe='')[:200]}.json"


def load(path: Path) -> Table:
    record = home.read_record(path, FORMAT) or {"members": []}
    try:
        return Table().put(Table().news_in(msgspec.convert(record.get("members"), list[Member])))
    except msgspec.ValidationError:
        raise BadInput(f"{path} is damaged; restore or remove it") from None


def save(path: Path, table: Table) -> None:
    home.make_private(path.parent)
    home.write_record(
        path, FORMAT, {"members": msgspec.to_builtins([table.members[name] for name in table.ring])}
    )
