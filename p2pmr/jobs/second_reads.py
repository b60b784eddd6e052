"""Finds a reducer that reads its values again after their end, where it would silently get none."""

import ast
import functools
import inspect
import textwrap
from collections.abc import Callable
from types import CodeType
from typing import Any

_CONSUMERS = frozenset(
    {"Counter", "dict", "frozenset", "list", "max", "min", "set", "sorted", "sum", "tuple"}
)


def name_read_twice(method: Callable[..., Any] | None) -> str:
    """Return the name of a reducer's values if its source uses them after surely reading them all, or ""."""
    code, place = getattr(method, "__code__", None), 1 + inspect.ismethod(method)
    if not code or code.co_argcount <= place:
        return ""
    return name if _reads_twice(code, name := code.co_varnames[place]) else ""


@functools.lru_cache(256)
def _reads_twice(code: CodeType, name: str) -> bool:
    try:
        (function,) = ast.parse(textwrap.dedent(inspect.getsource(code))).body
    except (OSError, SyntaxError, ValueError):
        return False
    if not (isinstance(function, ast.FunctionDef) and function.name == code.co_name):
        return False
    if any(not isinstance(use.ctx, ast.Load) for use in _uses(function, name)):
        return False  # as after `values = list(values)`
    reads = 0
    for statement in function.body:
        reads += len(_uses(statement, name)) if reads else _full_reads(statement, name)
    return reads > 1


def _uses(tree: ast.AST, name: str) -> list[ast.Name]:
    return [node for node in ast.walk(tree) if isinstance(node, ast.Name) and node.id == name]


def _full_reads(node: ast.AST, name: str) -> int:
    """Return how often this code is sure to read the iterator `name` to its end."""

    def read_of(source: ast.AST) -> int:
        if isinstance(source, ast.GeneratorExp):
            return read_of(source.generators[0].iter)
        return int(source.id == name) if isinstance(source, ast.Name) else _full_reads(source, name)

    match node:
        case ast.Call(func=ast.Name(id=called), args=[source]) if called in _CONSUMERS:
            return read_of(source)
        case ast.ListComp() | ast.SetComp() | ast.DictComp():
            return read_of(node.generators[0].iter)
        case ast.For():
            return 0 if any(isinstance(each, ast.Break) for each in ast.walk(node)) else read_of(node.iter)
        case ast.If(test=first) | ast.IfExp(test=first) | ast.BoolOp(values=[first, *_]):
            return _full_reads(first, name)
        case ast.Assign() | ast.AnnAssign() | ast.AugAssign() | ast.Expr() | ast.Return():
            pass
        case ast.stmt() | ast.Lambda() | ast.GeneratorExp():
            return 0
    return sum(_full_reads(child, name) for child in ast.iter_child_nodes(node))
