"""Finding a member of a user's class that was meant for the engine, which would pass over it in silence."""

import inspect
from collections.abc import Collection, Iterable, Mapping
from types import CodeType, FunctionType
from typing import Any

from p2pmr.errors import BadInput

_LIKENESS = 0.8


def refuse(
    cls: type, base: type, methods: Collection[str], settings: Collection[str], others: Mapping[str, str]
) -> None:
    """Raise BadInput if `cls` has a member that nothing uses, with a name close to one that `base` reads.

    `others` maps the names that other tools use to ours.
    """
    owners = [owner for owner in cls.__mro__ if owner not in base.__mro__]
    ours = {*methods, *settings, *dir(base)}
    strange = [(name, o) for o in owners for name in vars(o) if name not in ours and not name.startswith("_")]
    for name, owner in strange:
        member = vars(owner)[name]
        is_method = inspect.isroutine(member)
        right = others.get(name) if is_method == (others.get(name) not in settings) else None
        if not right:
            right = _nearest(name, set(methods if is_method else settings) - set(vars(owner)))
        if not right or any(item is member for key, item in vars(owner).items() if key in ours and is_method):
            continue
        if name not in _names_used(
            item for each in owners for item in vars(each).values() if item is not member
        ):
            raise BadInput(
                f"{cls.__name__} defines `{name}`, which p2pmr would ignore: a {base.__name__} spells it "
                f"`{right}`. If it is meant for something else, call it `_{name}`"
            )


def _nearest(name: str, choices: Iterable[str]) -> str | None:
    from difflib import get_close_matches

    by_case = {choice.lower(): choice for choice in choices}
    return next(map(by_case.get, get_close_matches(name.lower(), sorted(by_case), 1, _LIKENESS)), None)


def _names_used(members: Iterable[Any]) -> set[str]:
    """Return the attributes and texts in the code of `members`, and of the functions that they name."""
    names: set[str] = set()
    waiting: list[tuple[Any, Mapping[str, Any]]] = [(member, {}) for member in members]
    seen = set()
    while waiting:
        item, scope = waiting.pop()
        inner: Iterable[Any] = ()
        if isinstance(item, str):
            names.add(item)
        elif isinstance(item, tuple | list | frozenset):
            inner = (part for part in item if isinstance(part, str | tuple))
        elif isinstance(item, CodeType):
            names.update(item.co_names)
            called = map(scope.get, item.co_names)
            inner = [*item.co_consts, *(each for each in called if isinstance(each, FunctionType))]
        elif isinstance(item, FunctionType) and item not in seen:
            seen.add(item)
            scope, inner = item.__globals__, [item.__code__, *map(_content, item.__closure__ or ())]
        elif not isinstance(item, FunctionType | type):
            wrapped = (inspect.getattr_static(item, key, None) and getattr(item, key) for key in _WRAPPED)
            inner = (each for each in wrapped if isinstance(each, FunctionType))
        waiting += [(part, scope) for part in inner]
    return names


_WRAPPED = ("__func__", "__wrapped__", "fget", "func")
"""Where static methods, caches, properties and partials keep their function."""


def _content(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # the variable is not set yet
        return None
