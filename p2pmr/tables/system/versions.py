"""The SQL function `version_key`: bytes that sort as a package manager orders its versions."""

import re
from collections.abc import Callable
from typing import Any

# The marks are ordered as they sort. Every key ends in _END, so that 1.0~rc1 comes before 1.0.
_BEFORE, _END, _AFTER, _LETTERS, _NUMBER = (bytes([mark]) for mark in range(1, 6))
_APK_BEFORE, _APK_AFTER = ("alpha", "beta", "pre", "rc"), ("cvs", "svn", "git", "hg", "p")
_APK = re.compile(r"(\d+)((?:\.\d+)*)([a-z]?)((?:_[a-z]+\d*)*)(~[0-9a-f]+)?(?:-r(\d+))?", re.ASCII)


def register(connection: Any) -> None:
    """Give a DuckDB connection `version_key(version, manager := 'dpkg')`."""
    connection.create_function("version_key_of", version_key, ["VARCHAR", "VARCHAR"], "BLOB")
    connection.execute(
        "CREATE MACRO version_key(version, manager := 'dpkg') AS version_key_of(version, manager)"
    )


def version_key(version: str, manager: str = "dpkg") -> bytes:
    if manager == "apk":
        return _apk(version)
    if manager not in _PARTS:
        raise ValueError(f"no package manager {manager!r}; there are apk, {', '.join(_PARTS)}")
    epoch, rest = found.groups() if (found := re.fullmatch(r"([0-9]*):(.*)", version)) else ("", version)
    upstream, release = rest.rsplit("-", 1) if "-" in rest else (rest, "")
    return _number(epoch) + _PARTS[manager](upstream) + _PARTS[manager](release)


def _number(digits: str) -> bytes:
    digits = digits.lstrip("0")
    return len(digits).to_bytes(4) + digits.encode()


def _dpkg(part: str) -> bytes:
    """Text and numbers take turns. A tilde comes before the end, and letters before other signs."""
    key = b""
    for text, digits in re.findall(rb"(?!\Z)(\D*)(\d*)", part.encode()) or [(b"", b"")]:
        ranks = (1 if sign == ord("~") else sign if bytes([sign]).isalpha() else sign | 128 for sign in text)
        key += bytes(ranks) + _END + _number(digits.decode())
    return key + _END


def _rpm(part: str) -> bytes:
    """Only runs of letters and of digits count, and the signs ~ and ^."""
    signs = {"~": _BEFORE, "^": _AFTER}
    runs = re.findall(r"[~^]|[0-9]+|[a-zA-Z]+", part)
    return b"".join(signs.get(run) or _run(run, _LETTERS) for run in runs) + _END


def _pacman(part: str) -> bytes:
    """Letters that follow a number directly come before the end, as in 1.0rc1, and a longer gap wins."""
    runs = re.findall(r"([^0-9a-zA-Z]*)([0-9]+|[a-zA-Z]+)", part)
    return b"".join(bytes([min(len(gap), 255)]) + _run(run, _BEFORE) for gap, run in runs) + b"\0" + _END


def _run(run: str, letters: bytes) -> bytes:
    return _NUMBER + _number(run) if run.isdigit() else letters + run.encode() + _END


def _apk(version: str) -> bytes:
    if not (parts := _APK.fullmatch(version)):
        raise ValueError(f"{version!r} is no version of apk's")
    first, others, letter, suffixes, commit, revision = parts.groups()
    key = _number(first)
    for digits in others.split(".")[1:]:  # one that starts with a zero is compared as text
        key += b"\x07" + (_BEFORE + digits.encode() + _END if digits[0] == "0" else _NUMBER + _number(digits))
    key += b"\x06" + letter.encode() if letter else b""
    for name, digits in re.findall(r"([a-z]+)(\d*)", suffixes):
        place = (*_APK_BEFORE, *_APK_AFTER).index(name)
        key += (_BEFORE if name in _APK_BEFORE else b"\x05") + bytes([place, bool(digits)]) + _number(digits)
    key += b"\x04" + commit.encode() + _END if commit else b""
    return key + (b"\x03" + _number(revision) if revision else b"") + _END


_PARTS: dict[str, Callable[[str], bytes]] = {"dpkg": _dpkg, "rpm": _rpm, "pacman": _pacman}
