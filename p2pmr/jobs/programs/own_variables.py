"""Takes down the variables of the user's own modules, for `p2pmr.map` and for a job given as a class."""

import sys
from collections.abc import Collection
from contextlib import suppress
from types import CodeType, FunctionType, ModuleType
from typing import Any

from p2pmr.common import logs
from p2pmr.jobs.programs import generators, own_modules, variables
from p2pmr.jobs.programs.digests import Digests


class OwnVariables:
    """The variables of some modules as they are now. What the modules in `by_value` define is sent whole."""

    def __init__(self, modules: dict[str, ModuleType], by_value: Collection[str]) -> None:
        self.modules, self._by_value = modules, {"__main__", *by_value}
        self._files = {
            name: str(module.__file__)
            for name, module in modules.items()
            if name not in by_value and not own_modules.was_edited(module)
        }
        self._found = found = variables.Snapshot(self._files)
        self.values = list(found.values.values())
        self._places = [
            place
            for group in found.groups
            for place in group.places
            if variables.has_identity(found.values[place])
        ]
        self.shared = [found.values[place] for place in self._places]
        """The objects that other pickles must refer to, and not copy."""
        self.needs: dict[str, list[Any]] = {}
        """The code and the modules that each group of variables needs, by the name of one of them."""
        self.versions: dict[str, bytes] = {}
        """A hash of each group that is the same in every process."""
        for group in found.groups:
            self._note(group)

    def _note(self, group: variables.Group) -> None:
        name, version = ".".join(group.places[0]), group.digest
        held, given = self._found.held[group.digest], [self._found.values[place] for place in group.places]
        homes = {_module_of(each) for each in held} & sys.modules.keys()
        code = [each for each in held if type(each) is CodeType]
        self.needs[name] = [code, [sys.modules[home] for home in sorted(homes - self._by_value)]]
        # Their pickles differ between processes. The hash that does not is slower, and takes no lock.
        if code or homes & self._by_value or not {set, frozenset}.isdisjoint(map(type, held)):
            with suppress(Exception):
                version = Digests(by_name=False).of(given)
        if not any(map(generators.is_generator, given)):  # with no seed, it is another in each process
            self.versions[name] = version

    @property
    def sent(self) -> variables.Sent:
        return (
            self._files,
            [(each.places, each.digest, each.data) for each in self._found.groups],
            self._places,
        )

    def warn(self) -> None:
        """Name what the workers will not have as this process has it."""
        for name in self.modules.keys() - self._files.keys() - self._by_value:
            path = self.modules[name].__file__
            logs.warning(f"{path} was edited after its import; workers use the file as it is now")
        for place, error in self._found.unsendable.items():
            logs.warning(f"workers have {'.'.join(place)} as its file sets it: {error}")


def _module_of(value: Any) -> str:
    """Return the name of a module, or of the one that defines a class or function, or else ""."""
    if issubclass(type(value), type | FunctionType):
        return str(value.__module__)
    return value.__name__ if type(value) is ModuleType else ""
