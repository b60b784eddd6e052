"""The credentials folder of a p2pmr home: made on first use, issued for other hosts, exported for tools."""

import os
import shutil
import socket
from pathlib import Path
from typing import Literal, NamedTuple

from p2pmr import home
from p2pmr.errors import BadInput
from p2pmr.trust.roles import Identity, Role

FORMAT = 1
_FOLDER = "credentials"
_MARKER = "format.json"
_HOST_FILES = ("ca.pem", "peer.pem", "peer.key", "client.pem", "client.key")


class Credentials(NamedTuple):
    authority: bytes
    certificate: bytes
    key: bytes


def load(kind: Literal["peer", "client"]) -> Credentials:
    folder = ensure()
    return Credentials(*(_read(folder / name) for name in ("ca.pem", f"{kind}.pem", f"{kind}.key")))


def ensure() -> Path:
    """The home's credentials folder. Of several processes that find none, one's wins, and all use it."""
    folder = home.folder() / _FOLDER
    if not _holds_credentials(folder):
        from p2pmr.trust import authority

        pair = authority.create()
        _publish(folder, {"ca.key": pair[1], **_host_files(pair, socket.gethostname(), Role.OPERATOR)})
        if not _holds_credentials(folder):
            raise BadInput(f"{folder} has no {_MARKER}, so it does not hold p2pmr credentials; move it away")
    return folder


def issue(host: str, role: Role, destination: Path) -> None:
    """Make `destination` a p2pmr home for another host. It never holds the authority's key."""
    folder = ensure()
    if not (folder / "ca.key").exists():
        raise BadInput(
            f"{folder} has no ca.key; issue credentials on the host that made the pool's authority"
        )
    files = _host_files((_read(folder / "ca.pem"), _read(folder / "ca.key")), host, role)
    if not _publish(destination / _FOLDER, files):
        raise BadInput(f"{destination / _FOLDER} exists already")


def install(source: Path) -> Path | None:
    """Use issued credentials in this home. Returns where the earlier ones were moved, if there were any."""
    if not _holds_credentials(source / _FOLDER):
        raise BadInput(f"{source} was not made by `p2pmr credentials issue`")
    files = {name: _read(source / _FOLDER / name) for name in _HOST_FILES}
    folder, backup = home.folder() / _FOLDER, None
    while not _publish(folder, files):
        backup = folder.rename(folder.with_name(f"{_FOLDER}.replaced-{os.urandom(4).hex()}"))
    return backup


def export(destination: Path) -> list[Path]:
    """Write the authority's certificate and the caller's certificate and key, and return their paths."""
    files = dict(zip(("ca.pem", "client.pem", "client.key"), load("client"), strict=True))
    for name, data in files.items():
        if (destination / name).exists() and _read(destination / name) != data:
            raise BadInput(f"{destination / name} exists already, with other content")
    home.make_private(destination)
    for name, data in files.items():
        home.write_private(destination / name, data)
    return [destination / name for name in files]


def _host_files(pair: tuple[bytes, bytes], host: str, role: Role) -> dict[str, bytes]:
    from p2pmr.trust import authority

    issued = (*authority.issue(pair, Identity(Role.PEER, host)), *authority.issue(pair, Identity(role, host)))
    return dict(zip(_HOST_FILES, (pair[0], *issued), strict=True))


def _publish(folder: Path, files: dict[str, bytes]) -> bool:
    """Put the folder in place whole, unless one with files is there."""
    draft = home.make_private(folder.with_name(f".{folder.name}.{os.urandom(6).hex()}"))
    try:
        for name, data in files.items():
            home.write_private(draft / name, data)
        home.write_record(draft / _MARKER, FORMAT, {})
        draft.rename(folder)
    except OSError:
        return False
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return True


def _holds_credentials(folder: Path) -> bool:
    return home.read_record(folder / _MARKER, FORMAT) is not None


def _read(path: Path) -> bytes:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    if b"-----END " not in data:
        raise BadInput(f"{path} is not a whole PEM file")
    return data
