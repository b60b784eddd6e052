"""Bundles: one TOML file with seeds, settings and credentials. An invitation is a bundle for many peers."""

import contextlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec

from p2pmr.common import config
from p2pmr.common.addresses import PathLike
from p2pmr.common.formats import check_version
from p2pmr.errors import BadInput
from p2pmr.queries.trust import credentials, enrolments
from p2pmr.queries.trust.credentials import Credentials
from p2pmr.queries.trust.roles import Identity, Role

FORMAT = 2
"""Format 1 has no revocations, and is read as it is."""


class Bundle(NamedTuple):
    identity: Identity
    """The role and name as the file states them. Only the certificate proves them."""
    credentials: Credentials
    options: config.Options
    registrar: Credentials | None = None
    """The credentials with which a registrar signs the certificates of invited peers."""
    path: Path = Path()
    stamp: tuple[int, ...] = ()
    """The file's inode, change time and size when it was read."""
    revocations: bytes = b""
    """The authority's signed list when it issued the bundle, if it had one."""
    enrolment: Path | None = None
    """The file of the invited peer that runs from it. Without one, this host's first is meant."""

    @property
    def is_invitation(self) -> bool:
        return self.identity.role == Role.INVITATION

    def in_use(self) -> Credentials | None:
        """Return the credentials to use on this host, or None for an invitation that has not been used."""
        if not self.is_invitation:
            return credentials.renewed(self.credentials)
        enrolled = credentials.read_texts(self._enrolment_path(), "certificate", "key")
        return credentials.renewed(Credentials(self.credentials.authority, *enrolled)) if enrolled else None

    def registrar_in_use(self) -> Credentials | None:
        return self.registrar and credentials.renewed(self.registrar)

    def again(self) -> "Bundle":
        """Return the bundle as its file is now, or unchanged if that is a pipe or has been removed."""
        if _stamp(self.path) in ((), self.stamp):
            return self
        latest = read(self.path)
        return latest._replace(enrolment=self.enrolment) if latest._name() == self._name() else latest

    @contextlib.contextmanager
    def for_one_peer(self, can_enrol: bool) -> Iterator["Bundle"]:
        """Yield the invitation with an enrolment that no other peer of this home uses meanwhile."""
        with enrolments.claimed(self._name(), can_enrol) as path:
            yield self._replace(enrolment=path)

    def keep_enrolment(self, certificate: bytes, key: bytes) -> None:
        credentials.write_texts(self._enrolment_path(), certificate=certificate, key=key)

    def _enrolment_path(self) -> Path:
        return self.enrolment or enrolments.of_this_host(self._name())

    def _name(self) -> str:
        """Return what enrolments are filed under. A later invitation of the same name keeps them."""
        return credentials.fingerprint(self.credentials.authority, self.identity.name.encode())


class _Stored(msgspec.Struct, omit_defaults=True):
    format: int
    identity: str
    authority: str
    certificate: str
    key: str
    registrar_certificate: str = ""
    registrar_key: str = ""
    revocations: bytes = b""


def named(given: PathLike | Bundle | None) -> Bundle | None:
    """Return the bundle at `given`, or else at `P2PMR_BUNDLE`, if either is set."""
    if isinstance(given, Bundle):
        return given
    path = given or os.environ.get("P2PMR_BUNDLE")
    return read(Path(os.path.expanduser(path))) if path else None


def for_caller(bundle: Bundle | None) -> Credentials:
    """Return the bundle's credentials, or with no bundle, the home's own."""
    if bundle is None:
        return credentials.load("client")
    if (own := bundle.in_use()) is None:
        raise BadInput(f"{bundle.path} is an invitation, and no peer on this host has enrolled with it")
    return own


def read(path: Path) -> Bundle:
    stamp, table = _stamp(path), config.read_toml(path)
    section = table.pop("credentials", None)
    if not isinstance(section, dict):
        raise BadInput(f"{path} has no [credentials], so it is not a bundle; see `p2pmr credentials issue`")
    if isinstance(found := section.get("format"), int):
        check_version(path, found, FORMAT)
    try:
        stored = msgspec.convert(section, _Stored)
    except msgspec.ValidationError as error:
        raise BadInput(f"the [credentials] of {path} are damaged: {error}") from None
    options = config.options_in(table, path)
    if misplaced := (section.keys() - set(_Stored.__struct_fields__)) | (options.keys() & {"bundle"}):
        raise config.out_of_place(min(misplaced), path)
    authority = _pem(stored.authority)
    registrar = Credentials(authority, _pem(stored.registrar_certificate), _pem(stored.registrar_key))
    return Bundle(
        Identity.of(stored.identity),
        Credentials(authority, _pem(stored.certificate), _pem(stored.key)),
        options,
        registrar if stored.registrar_key else None,
        path.absolute(),
        stamp,
        stored.revocations,
    )


def text_of(bundle: Bundle) -> str:
    import tomli_w

    authority, certificate, key = (pem.decode() for pem in bundle.credentials)
    stored = _Stored(
        FORMAT, str(bundle.identity), authority, certificate, key, revocations=bundle.revocations
    )
    if bundle.registrar:
        stored.registrar_certificate, stored.registrar_key = (pem.decode() for pem in bundle.registrar[1:])
    table = {**bundle.options, "credentials": msgspec.to_builtins(stored)}
    return "# A p2pmr bundle. It holds a private key.\n" + tomli_w.dumps(table, multiline_strings=True)


def _stamp(path: Path) -> tuple[int, ...]:
    """Return numbers that change when the file does, or () for a pipe or a file that is gone."""
    try:
        found = path.stat()
    except (OSError, ValueError):
        return ()
    return (found.st_ino, found.st_ctime_ns, found.st_size) if stat.S_ISREG(found.st_mode) else ()


def _pem(text: str) -> bytes:
    """Return the PEM text without the indents that pasting it into another file may have added."""
    return "".join(f"{line.strip()}\n" for line in text.splitlines() if line.strip()).encode()
