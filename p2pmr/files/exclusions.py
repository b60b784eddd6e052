"""The globs of --exclude."""

import fnmatch
import os
import re
from collections.abc import Sequence

from p2pmr.errors import BadInput

_BRACES = re.compile(r"(?<!\[)\{[^{},]*,[^{}]*\}")


class Exclusions:
    """Globs, each of which matches any run of names in a path, or if absolute, its start."""

    def __init__(self, globs: Sequence[str], bases: Sequence[Sequence[str]]) -> None:
        self._bases = [os.path.join(folder, "") for folders in bases for folder in folders]
        for glob in filter(_BRACES.search, globs):
            raise BadInput(
                f"--exclude {glob}: a glob has no {{a,b}}; repeat --exclude, or write [{{] for a brace"
            )
        self.globs = [(glob.startswith("/") or "://" in glob, names_in(glob)) for glob in globs]
        if not all(names for _, names in self.globs):
            raise BadInput("--exclude needs a name or a glob, such as '*.gz'")

    def cover(self, path: str, is_spelt_out: bool) -> bool:
        """Say whether `path` is left out. It `is_spelt_out` if the caller's pattern was absolute."""
        # The names of the folders above a --data-dir are not the caller's concern.
        below = next((path[len(base) :] for base in self._bases if f"{path}/".startswith(base)), path)
        whole, depth = names_in(path), len(names_in(below))
        for is_absolute, names in self.globs:
            # A glob may begin in a folder that the caller spelt out, if it ends below the --data-dir.
            above = len(names) - 1 if is_spelt_out and "**" not in names else 0
            run = whole if is_absolute else whole[max(0, len(whole) - depth - above) :]
            if _starts_with(run, names if is_absolute else ["**", *names]):
                return True
        return False


def names_in(path: str) -> list[str]:
    return [name for name in path.split("/") if name not in ("", ".")]


def _starts_with(names: Sequence[str], globs: Sequence[str]) -> bool:
    """Say whether the first `names` match `globs`, one each, where `**` matches any number."""
    places = [0]
    for glob in globs:
        if glob == "**":
            places = list(range(places[0], len(names) + 1))
        elif not (places := [at + 1 for at in places if at < len(names) and _is_like(names[at], glob)]):
            return False
    return True


def _is_like(name: str, glob: str) -> bool:
    return name == glob or fnmatch.fnmatchcase(name, glob)
