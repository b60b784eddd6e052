"""Gives each item or task its own stream of a random generator that all of them use.

Each worker has a copy of such a generator, so they would otherwise all draw the same numbers.
"""

import contextlib
import functools
import hashlib
import random
import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from types import CodeType, FunctionType, MethodType
from typing import Any

_MOST_ARGUMENTS = 100
"""A longer item is data, and is not searched for a generator."""


def _kinds() -> tuple[type, ...]:
    numpy = sys.modules.get("numpy.random")
    return random.Random, *((numpy.Generator, numpy.RandomState) if numpy else ())


def is_generator(value: Any) -> bool:
    return issubclass(type(value), _kinds()) and not isinstance(value, random.SystemRandom)


def in_variables(roots: Iterable[Any], modules: Collection[str]) -> list[Any]:
    """Return the generators in the variables of these functions, and in objects of the classes of `modules`.

    Those in a list or a dict do not count, since each of them is usually meant for one item.
    """
    seen, waiting = dict[int, Any](), list(roots)
    while waiting:
        if id(value := waiting.pop()) not in seen:
            seen[id(value)] = value
            waiting += variables(value, modules)
    return list(filter(is_generator, seen.values()))


def variables(value: Any, modules: Collection[str]) -> list[Any]:
    """Return what a function holds or names, or the attributes of a class of `modules` or of its object."""
    kind = type(value)
    if kind is functools.partial:
        return [value.func, *value.args, *value.keywords.values()]
    if kind is MethodType:
        return [value.__func__, value.__self__]
    if kind is FunctionType:
        found = [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
        for cell in value.__closure__ or ():
            with contextlib.suppress(ValueError):  # it is empty
                found.append(cell.cell_contents)
        names = _names(value.__code__) if value.__module__ in modules else []
        return found + [value.__globals__.get(name) for name in names]
    if (value if isinstance(value, type) else kind).__module__ in modules:
        classes = value.__bases__ if isinstance(value, type) else [kind]
        return [*classes, *getattr(value, "__dict__", {}).values()]
    return []


def _names(code: CodeType) -> list[str]:
    inner = (name for each in code.co_consts if isinstance(each, CodeType) for name in _names(each))
    return [*code.co_names, *inner]


def in_several(items: Sequence[Any]) -> list[Any]:
    """Return the generators that several items are, or hold as one of their members."""
    kinds, found, times = _kinds(), dict[int, Any](), Counter[int]()
    for item in items:
        is_group = isinstance(item, tuple | list | dict) and len(item) <= _MOST_ARGUMENTS
        members = (item.values() if isinstance(item, dict) else item) if is_group else (item,)
        if held := {id(member): member for member in members if isinstance(member, kinds)}:
            found |= held
            times.update(held.keys())
    return [found[key] for key, count in times.items() if count > 1]


def draw(generator: Any) -> bytes:
    """Return some bytes from a generator, which moves it on."""
    return generator.randbytes(16) if isinstance(generator, random.Random) else generator.bytes(16)


def seeder(generators: Sequence[Any]) -> Callable[[bytes], None]:
    """Return a function that seeds each generator from its present state and the key of an item."""
    bases = list(map(draw, generators))

    def seed(key: bytes) -> None:
        for generator, base in zip(generators, bases, strict=True):
            number = int.from_bytes(hashlib.sha256(base + key).digest())
            if isinstance(generator, random.Random):
                generator.seed(number)
            else:  # in place, since the function holds it
                bits = getattr(generator, "bit_generator", None) or generator._bit_generator
                bits.__init__(number)
                generator.__init__(bits)

    return seed


def pythons_and_numpys() -> list[Any]:
    """Return the global generators, which an import or a model may have seeded alike in all workers."""
    modules = filter(None, map(sys.modules.get, ("random", "numpy.random")))
    return [module.random.__self__ for module in modules]
