"""Finds misspelled members of a user's class, which the engine would pass over in silence."""

import dis
import inspect
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from itertools import pairwise
from types import CodeType, FunctionType
from typing import Any

from p2pmr.errors import BadInput

_COMMON = ("map", "reduce")
"""Libraries have these names too, so only `self.map` shows that the class uses its own."""
_WRAPPED = ("__func__", "__wrapped__", "fget", "func")
"""Where static methods, caches, properties and partials keep their function."""


def refuse(
    cls: type, base: type, methods: Collection[str], settings: Collection[str], others: Mapping[str, str]
) -> None:
    """Raise BadInput if `cls` has a member that nothing uses, under a wrong name for one that `base` reads.

    A wrong name is one letter off, or is among `others`, which maps the names that other tools use to ours.
    """
    ours = {*methods, *settings, *dir(base)}
    members = {name: item for owner in _owners(cls, base) for name, item in vars(owner).items()}
    for name, member in members.items():
        if name in ours or name.startswith("_"):
            continue
        is_method = inspect.isroutine(member)
        choices = set(methods if is_method else settings)
        right = others.get(name) if others.get(name) in choices else _meant(name, choices - set(members))
        if not right or (is_method and any(members.get(own) is member for own in ours)):
            continue
        loads = _loads(cls, base)
        may_be_used = ("getattr", "self") in loads or any(name in pair for pair in loads)
        if not (is_read(cls, base, name) if name in _COMMON else may_be_used):
            raise BadInput(
                f"{cls.__name__} defines `{name}`, which p2pmr would ignore: a {base.__name__} spells it "
                f"`{right}`. If it is meant for something else, call it `_{name}`"
            )


def is_read(cls: type, base: type, name: str) -> bool:
    """Say whether the code of `cls` has `self.NAME`, or reads it from the class."""
    holders = ("self", "cls", *(owner.__name__ for owner in cls.__mro__))
    return not _loads(cls, base).isdisjoint((holder, name) for holder in holders)


def _owners(cls: type, base: type) -> list[type]:
    return [owner for owner in reversed(cls.__mro__) if owner not in base.__mro__]


def _meant(name: str, choices: Iterable[str]) -> str | None:
    """Return the choice that is one letter off. The ends of `mapper2` and `reduce_x` are on purpose."""

    def shortened(word: str) -> set[str]:
        word = word.lower().replace("_", "")
        return {word[:place] + word[place + 1 :] for place in range(len(word) + 1)}

    if name[-1].isdigit() or name[-2:-1] == "_":
        return None
    alike = (choice for choice in choices if choice[0].lower() == name[0].lower())
    return min((choice for choice in alike if shortened(choice) & shortened(name)), default=None)


def _loads(cls: type, base: type) -> set[tuple[str, str]]:
    """Return each name or text that the class's code loads, after the one before it: ("self", "map").

    The class's code includes the functions that it names.
    """
    found: set[tuple[str, str]] = set()
    waiting: list[Any] = [item for owner in _owners(cls, base) for item in vars(owner).values()]
    seen = set()
    while waiting:
        if not isinstance(item := waiting.pop(), FunctionType):
            wrapped = (inspect.getattr_static(item, key, None) and getattr(item, key) for key in _WRAPPED)
            waiting += (each for each in wrapped if isinstance(each, FunctionType))
        elif item not in seen:
            seen.add(item)
            names = _names(item.__code__)
            found.update(pairwise(names))
            waiting += filter(inspect.isfunction, map(item.__globals__.get, names))
            for cell in item.__closure__ or ():
                with suppress(ValueError):  # the variable is not set yet
                    waiting += filter(inspect.isfunction, [cell.cell_contents])
    return found


def _names(code: CodeType) -> list[str]:
    names: list[str] = []
    for step in dis.get_instructions(code):
        if isinstance(step.argval, CodeType):
            names += _names(step.argval)
        elif step.opname != "EXTENDED_ARG":
            parts = step.argval if isinstance(step.argval, tuple) else [step.argval]
            names += (part if "LOAD" in step.opname and isinstance(part, str) else "" for part in parts)
    return names
