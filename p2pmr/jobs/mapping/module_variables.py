"""Finds the variables of the user's own modules that were set after the import, as by `config.RATE = 2`.

A worker imports those modules itself, and so would see the values in their files. What a module computes as
it is imported is not sent, since it may be large, or be about the host.
"""

import ast
import dataclasses
import os
import sys
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from enum import EnumType
from importlib.machinery import SourceFileLoader
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

from p2pmr.common import logs
from p2pmr.jobs.calls import generators, pickles

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def loaded(files: Collection[bytes]) -> dict[str, ModuleType]:
    """Return the modules that this process has imported from these files, by name."""
    return {
        name: module
        for name, module in sorted(sys.modules.copy().items() if files else ())
        if type(module) is ModuleType
        and type(loader := vars(module).get("__loader__")) is SourceFileLoader
        and name != "__main__"
        and os.fsencode(os.path.abspath(loader.path)) in files
    }


def changed(modules: Collection[ModuleType]) -> pickles.Variables:
    """Return each variable that has another value than its file gives it, and that can be pickled.

    One that cannot, such as a connection that is opened on first use, is left for the worker to make, with a
    warning.
    """
    found: pickles.Variables = []
    for module in modules:
        with suppress(OSError, SyntaxError):  # the worker's import says what is wrong
            path = str(module.__file__)
            tree = ast.parse(SourceFileLoader("", path).get_data(path))
            if _is_outdated(module, compile(tree, path, "exec", dont_inherit=True)):
                logs.warning(f"{path} was edited after its import; workers use the file as it is now")
            else:
                found += filter(_can_be_sent, _changed(module, f"{module.__name__}:", tree.body))
    return found + list(_imported_copies(found, modules))


def _imported_copies(
    found: pickles.Variables, modules: Collection[ModuleType]
) -> Iterator[tuple[str, str, Any]]:
    """Yield the other names of these variables, as after `from config import SETTINGS`."""
    sent = {(owner, name) for owner, name, _ in found}
    marks = {_mark(name, value) for _, name, value in found}
    for module in modules if found else ():
        for name, value in sorted(vars(module).items()):
            if _mark(name, value) in marks and (f"{module.__name__}:", name) not in sent:
                yield f"{module.__name__}:", name, value


def _mark(name: str, value: Any) -> tuple[int, str]:
    """Return what tells a variable's copies. Equal constants may be one object by chance."""
    return id(value), name * (type(value) in (*pickles.SCALARS, tuple))


def _can_be_sent(variable: tuple[str, str, Any]) -> bool:
    owner, name, value = variable
    try:
        return bool(pickles.sent(value))
    except Exception as error:
        logs.warning(
            f"workers have {owner.replace(':', '.').rstrip('.')}.{name} as its file sets it: {error}"
        )
        return False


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


def _changed(owner: Any, where: str, body: list[ast.stmt]) -> Iterator[tuple[str, str, Any]]:
    """Yield the changed variables of a module or of a class in it, whose statements are `body`."""
    bound = Counter(name for statement in body for name in _bound(statement))
    plain: dict[str, ast.AST] = {}
    for statement in body:
        match statement:
            case ast.Assign([ast.Name(name)], given) | ast.AnnAssign(ast.Name(name), _, given) if given:
                plain[name] = given
            case ast.ClassDef(name) | ast.FunctionDef(name, decorator_list=[]):
                plain[name] = statement
    is_module = isinstance(owner, ModuleType)
    for name, value in sorted(vars(owner).items()):
        node = plain.get(name) if bound[name] == 1 else None
        if name.startswith("__") or isinstance(value, ModuleType):
            continue
        if isinstance(node, ast.ClassDef):
            if is_module and isinstance(value, type) and not isinstance(value, EnumType):
                yield from _changed(value, where + name, node.body)
        elif isinstance(node, ast.FunctionDef):
            if is_module and getattr(value, "__qualname__", "") != name:
                yield where, name, value
        elif (
            generators.is_generator(value)
            or (is_module and not (bound[name] or bound["*"]))
            or (node and (is_module or not hasattr(value, "__get__")) and _may_differ(node, value))
        ):
            yield where, name, value


def _bound(node: ast.AST) -> Iterator[str]:
    """Yield the names that a statement binds or may change as it runs, outside any function or class."""
    match node:
        case ast.AnnAssign(value=None) | ast.Lambda():
            return
        case ast.If(ast.Compare(ast.Name("__name__"), [ast.Eq()])):
            return
        case ast.Name(name, ast.Store()) | ast.Expr(ast.Call(ast.Attribute(ast.Name(name)))):
            yield name
        case ast.Subscript(ast.Name(name), _, ast.Store()) | ast.Attribute(ast.Name(name), _, ast.Store()):
            yield name
        case ast.alias(name, other):
            yield other or name.partition(".")[0]
    if isinstance(node, _DEFINITIONS):
        yield node.name
    else:
        yield from (name for inner in ast.iter_child_nodes(node) for name in _bound(inner))


def _may_differ(node: Any, value: Any) -> bool:
    """Say whether a value is not the constant that its file gives, or is a record made from constants."""
    kind = type(value)
    if isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] == kind.__name__:
        is_record = dataclasses.is_dataclass(kind) or kind in (dict, list, set, SimpleNamespace)
        return is_record and all(map(_is_constant, (*node.args, *node.keywords)))
    if not _is_constant(node):
        return False
    first = eval(compile(ast.Expression(node), "", "eval"))
    with suppress(Exception):  # as when it now holds an array
        return type(first) is not kind or bool(first != value)
    return True


def _is_constant(node: ast.AST) -> bool:
    return not any(isinstance(each, ast.Name | ast.Call | ast.Lambda) for each in ast.walk(node))
