"""Checks whether the installed packages that a job imports are still those that it was submitted with."""

import os
import re
import site
import sys
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from glob import escape, glob
from importlib.machinery import PathFinder
from itertools import filterfalse
from pathlib import Path

from p2pmr.common import loading

ANY = loading.ANY
_OF_THIS_INSTALL = re.compile(rb"^\.\./|\.dist-info/|\.pyc,").search
"""Scripts, the installer's notes and bytecode, which differ between two installs of the same code."""


def installed(path: Sequence[str] | None = None) -> list[str]:
    """Return each package that an import would find on `path`, as NAME-VERSION.

    Folders are only listed, since every job that imports a package pays for this.
    """
    found: dict[str, str] = {}
    for folder in sys.path if path is None else path:
        for info in map(Path, sorted(glob(os.path.join(escape(folder), "*-*.*-info")))):
            found.setdefault(_name(info.stem), _stamp(info))
    return sorted(found.values())


def versions(stamps: Iterable[str]) -> dict[str, set[str]]:
    """Return the versions by name. A list of format 1 also has those that another folder hides."""
    found: dict[str, set[str]] = {}
    for stamp in stamps:
        found.setdefault(_name(stamp), set()).add(re.sub(r"-py\d.*", "", stamp.partition("-")[2]))
    return found


def changed(
    before: Collection[str], imported: Collection[str], path: Sequence[str] | None = None
) -> list[str]:
    """Return the packages that differ from `before` and that an `imported` module needs, directly or not."""
    if not imported:
        return []
    then, now = versions(before), versions(installed(path))
    names = {name for name in {*then, *now} if then.get(name, set()).isdisjoint(now.get(name, ()))}
    names.discard("p2pmr")  # what it stores has a format version
    if not names:
        return []
    # An import that is not known may be of any package that was there, but not of one that came since.
    possible = set(then) if ANY in imported else set()
    return sorted(names & possible.union(_needed(set(imported) - {ANY}, then.keys() & now.keys())))


def adopted(before: Collection[str], path: Sequence[str]) -> list[str]:
    """Return `before` with the versions on `path` in place of its own."""
    here = installed(path)
    names = set(map(_name, here))
    return sorted([*here, *(stamp for stamp in before if _name(stamp) not in names)])


def importable(modules: Iterable[str], path: Sequence[str] | None = None) -> list[str]:
    PathFinder.invalidate_caches()
    return sorted(name for name in modules if name == ANY or PathFinder.find_spec(name, path))


def added_path() -> tuple[list[bytes], list[bytes]]:
    """Return the folders that the program itself has put before and after Python's own on `sys.path`."""
    own = tuple(os.path.join(root, "") for root in (sys.prefix, sys.base_prefix, site.getusersitepackages()))
    given = {
        os.path.abspath(folder) for folder in os.environ.get("PYTHONPATH", "").split(os.pathsep) if folder
    }
    before: list[bytes] = []
    after: list[bytes] = []
    side = before
    for folder in map(os.path.abspath, sys.path):
        if folder in given or os.path.join(folder, "").startswith(own):
            side = after
        else:
            side.append(os.fsencode(folder))
    return before, after


def _name(stamp: str) -> str:
    return _normal(stamp.partition("-")[0])


def _stamp(info: Path) -> str:
    with suppress(OSError):
        # From a folder or git, a version tells nothing. Conda's packages only name where they were built.
        if (info / "direct_url.json").exists() and not _is_from_conda(info):
            files = filterfalse(_OF_THIS_INSTALL, (info / "RECORD").read_bytes().splitlines())
            return f"{info.stem}-{zlib.crc32(b''.join(sorted(files)))}"
    return info.stem


def _is_from_conda(info: Path) -> bool:
    return (installer := info / "INSTALLER").exists() and installer.read_bytes().strip() == b"conda"


def _needed(modules: Collection[str], on_both_sides: Collection[str]) -> Iterator[str]:
    """Yield the packages behind `modules`. One that only some platforms need may be absent from a side."""
    from importlib import metadata

    providers, seen = metadata.packages_distributions(), set()
    waiting = [name for module in modules for name in providers.get(module, [module])]
    while waiting:
        if (name := _normal(waiting.pop())) not in seen:
            seen.add(name)
            yield name
            with suppress(metadata.PackageNotFoundError):
                for need in metadata.requires(name) or ():
                    other, condition = _normal(re.split(r"[^\w.-]", need)[0]), need.partition(";")[2]
                    if not condition or ("extra ==" not in condition and other in on_both_sides):
                        waiting.append(other)


def _normal(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()
