"""Finds the user's own modules that this process has imported, and that a worker would import alike."""

import os
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import lru_cache
from importlib.machinery import SourceFileLoader
from types import CodeType, FunctionType, ModuleType
from typing import Any


def loaded(files: Collection[bytes]) -> dict[str, ModuleType]:
    """Return the modules that this process has imported from these files, by name."""
    names = set(map(os.path.basename, files))

    def is_one(path: bytes) -> bool:
        return os.path.basename(path) in names and (
            os.path.abspath(path) in files or os.path.realpath(path) in files
        )

    return {
        name: module
        for name, module in sorted(sys.modules.copy().items() if files else ())
        if type(module) is ModuleType
        and isinstance(loader := vars(module).get("__loader__"), SourceFileLoader)
        and name != "__main__"
        and is_one(os.fsencode(loader.path))
    }


def was_edited(module: ModuleType) -> bool:
    """Say whether the module's file has other functions now than when it was imported."""
    with suppress(OSError, SyntaxError):  # the worker's import says what is wrong
        source = SourceFileLoader("", path := str(module.__file__)).get_data(path)
        return _is_outdated(module, _compiled(source, path))
    return False


@lru_cache(512)
def _compiled(source: bytes, path: str) -> CodeType:
    return compile(source, path, "exec", dont_inherit=True)


def _is_outdated(module: ModuleType, code: CodeType) -> bool:
    """Say whether a function of the module differs from all those of its name in the file's code."""
    present = set(_essences(code))
    names, values = {name for name, *_ in present}, list(vars(module).values())
    values += (member for each in values[:] if isinstance(each, type) for member in vars(each).values())
    codes = (each.__code__ for each in values if type(each) is FunctionType)
    # A reload leaves behind the functions that the file no longer has.
    own = (each for each in codes if each.co_filename == code.co_filename and each.co_qualname in names)
    return not all(present.issuperset(_essences(each)) for each in own)


def _essences(code: CodeType) -> Iterator[tuple[Any, ...]]:
    """Yield what decides the behaviour of the code, and of all code in it."""
    plain = tuple(each for each in code.co_consts if not isinstance(each, CodeType))
    yield code.co_qualname, code.co_code, code.co_names, plain
    for each in code.co_consts:
        yield from _essences(each) if isinstance(each, CodeType) else ()
