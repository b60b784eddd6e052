"""The credentials in a home: its own authority's, made on first use, and renewed certificates and keys."""

import hashlib
import re
import socket
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from p2pmr.common import home
from p2pmr.common.atomic import drafting
from p2pmr.errors import BadInput
from p2pmr.queries.trust.roles import Identity, Role

FORMAT = 1
_MARKER = "format.json"
_MAX_ROTATIONS = 100_000


class LocalAddress(str):
    """A `LocalPool` peer's address. It is called with the home's credentials whatever `P2PMR_BUNDLE` is."""


class Credentials(NamedTuple):
    authority: bytes
    certificate: bytes
    key: bytes


def folder() -> Path:
    return home.folder() / "credentials"


def exist() -> bool:
    return home.read_record(folder() / _MARKER, FORMAT) is not None


def load(kind: Literal["peer", "client", "ca"]) -> Credentials:
    made = ensure()
    return renewed(Credentials(*(_read(made / name) for name in ("ca.pem", f"{kind}.pem", f"{kind}.key"))))


def ensure() -> Path:
    """Return the home's credentials folder, creating it if need be. Racing processes get the same one."""
    if not exist():
        _publish(_first_files())
        if not exist():
            raise BadInput(
                f"{folder()} has no {_MARKER}, so it does not hold p2pmr credentials; move it away"
            )
    return folder()


def renewed(credentials: Credentials, in_home: Path | None = None) -> Credentials:
    """Return the latest credentials that this home has in place of these: a new certificate, or key too."""
    for _ in range(_MAX_ROTATIONS):
        path = _renewal_path(credentials, in_home)
        record = home.read_record(path, FORMAT) or {}
        names = [name for name in Credentials._fields if name in record or name == "certificate"]
        if not (record and (texts := read_texts(path, *names))):
            break
        earlier, credentials = credentials, credentials._replace(**dict(zip(names, texts, strict=True)))
        if credentials.key == earlier.key:
            break
    return credentials


def keep_renewed(old: Credentials, new: Credentials) -> None:
    write_texts(_renewal_path(old), **new._asdict())


def read_texts(path: Path, *names: str) -> list[bytes] | None:
    record = home.read_record(path, FORMAT)
    try:
        return None if record is None else [record[name].encode() for name in names]
    except (KeyError, AttributeError):
        raise BadInput(f"{path} is damaged; restore or remove it") from None


def write_texts(path: Path, **texts: bytes) -> None:
    home.write_record(path, FORMAT, {name: text.decode() for name, text in texts.items()})


def fingerprint(*texts: bytes) -> str:
    """Return a hash of PEM texts that ignores line ends and other white space."""
    return hashlib.sha256(b" ".join(word for text in texts for word in text.split())).hexdigest()[:32]


def export(credentials: Credentials, destination: Path) -> list[Path]:
    """Write the authority's certificate and the caller's certificate and key, and return their paths."""
    files = dict(zip(("ca.pem", "client.pem", "client.key"), credentials, strict=True))
    for name, data in files.items():
        if (destination / name).exists() and _read(destination / name) != data:
            raise BadInput(f"{destination / name} exists already, with other content")
    home.make_private(destination)
    for name, data in files.items():
        home.write_private(destination / name, data)
    return [destination / name for name in files]


def host_name() -> str:
    """Return this host's name, as a certificate can have it."""
    from p2pmr.queries.trust.authority import MAX_NAME_CHARS

    return re.sub(r"^\W|[^\w.-]", "_", socket.gethostname() or "host", flags=re.ASCII)[:MAX_NAME_CHARS]


def _renewal_path(credentials: Credentials, in_home: Path | None = None) -> Path:
    return (in_home or home.folder()) / "renewed" / f"{fingerprint(credentials.key)}.json"


def _first_files() -> dict[str, bytes]:
    from p2pmr.queries.trust import authority

    root = authority.create()
    files = {"ca.pem": root.certificate, "ca.key": root.key}
    for kind, role in (("peer", Role.PEER), ("client", Role.OPERATOR)):
        identity = Identity(role, host_name())
        files[f"{kind}.pem"], files[f"{kind}.key"] = authority.issue(root, identity)
    return files


def _publish(files: dict[str, bytes]) -> None:
    """Put the folder in place whole, unless one with files is there."""
    with suppress(OSError), drafting(folder()) as draft:
        home.make_private(draft)
        for name, data in files.items():
            home.write_private(draft / name, data)
        home.write_record(draft / _MARKER, FORMAT, {})


def _read(path: Path) -> bytes:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    if b"-----END " not in data:
        raise BadInput(f"{path} is not a whole PEM file")
    return data
