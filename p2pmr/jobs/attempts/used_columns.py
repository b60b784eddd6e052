"""Finds the columns that a mapper uses by reading its bytecode, so that the others need not be parsed.

Code that a mapper calls can also find its argument by name, as DuckDB does for `FROM batch`. So columns are
left out only if the mapper reaches nothing but plain data and libraries that are known not to do that.
"""

import dis
import inspect
from collections.abc import Iterator, Sequence
from functools import lru_cache
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

from p2pmr.jobs.job import Job, Method
from p2pmr.jobs.programs.pickles import SCALARS

_REACH_VARIABLES = {"locals", "vars", "dir", "eval", "exec", "query", "breakpoint", "f_locals"}
_REACH_ANYTHING = {"getattr", "globals", "__import__", "__getattribute__", "__dict__", "__class__"}
_UNSAFE_NAMES = _REACH_VARIABLES | _REACH_ANYTHING
_LIBRARIES = {"builtins", "collections", "datetime", "decimal", "json", "math", "numpy", "pyarrow", "re"}
_GETTERS = ("get", "column")
_PUSHES = ("LOAD_FAST", "LOAD_CONST", "LOAD_SMALL_INT", "LOAD_GLOBAL", "LOAD_DEREF")


def of(mapper: Method, place: int) -> frozenset[str] | None:
    """Return the names that a mapper looks up in its argument at `place`, or None if it may use any column.

    Every use of the argument must be `row["name"]`, `row.get("name")` or `batch.column("name")`.
    """
    owner = None
    if inspect.ismethod(mapper):
        owner, mapper, place = mapper.__self__, mapper.__func__, place + 1
    if not (inspect.isfunction(mapper) and (uses := _in_code(mapper.__code__, place))):
        return None
    try:
        return frozenset(uses) if all(map(_is_plain, _within_reach(mapper, owner))) else None
    except ValueError:  # a variable of an outer function has no value yet
        return None


def only_yielded(mapper: Method) -> frozenset[str]:
    """Return the columns that a batch mapper only yields as they are. `of` must have found its columns."""
    uses = _in_code(mapper.__code__, int(inspect.ismethod(mapper))) or {}
    return frozenset(name for name, is_only_yielded in uses.items() if is_only_yielded)


def _within_reach(function: FunctionType, owner: object) -> Iterator[object]:
    """Yield whatever the names in a function may stand for, on `self` too."""
    yield function.__defaults__, function.__kwdefaults__
    yield from (cell.cell_contents for cell in function.__closure__ or ())
    codes = [function.__code__]
    for code in codes:
        codes += filter(inspect.iscode, code.co_consts)
        for name in (*code.co_names, "__getattr__"):
            yield function.__globals__.get(name)
            if owner is not None:
                yield inspect.getattr_static(owner, name, None)
        imports = (step.argval for step in dis.get_instructions(code) if step.opname == "IMPORT_NAME")
        yield from map(ModuleType, imports)


def _is_plain(thing: Any, depth: int = 3) -> bool:
    """Say whether something is data, or belongs to `Job` or to one of the known libraries."""
    if isinstance(thing, dict | list | tuple | set | frozenset):
        members = [*thing, *thing.values()] if isinstance(thing, dict) else thing
        if not SCALARS.issuperset(map(type, members)) and not (
            depth and all(_is_plain(member, depth - 1) for member in members)
        ):
            return False
    if isinstance(thing, BuiltinFunctionType):
        return thing.__name__ not in _UNSAFE_NAMES and _is_plain(thing.__self__)
    if isinstance(thing, ModuleType):
        return thing.__name__.partition(".")[0] in _LIBRARIES
    # A property or a bound method is of a built-in type, whatever code it holds.
    is_code = callable(thing) or hasattr(thing, "__get__")
    module = str(getattr(thing, "__module__", "") if is_code else type(thing).__module__)
    return module == Job.__module__ or module.partition(".")[0] in _LIBRARIES


@lru_cache(16)
def _in_code(code: CodeType, place: int) -> dict[str, bool] | None:
    """Return the names that are looked up in an argument, each with whether it is only ever yielded."""
    if place >= code.co_argcount or _UNSAFE_NAMES.intersection(code.co_names):
        return None
    if (variable := code.co_varnames[place]) in code.co_cellvars:  # an inner function uses it
        return None
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    uses: dict[str, bool] = {}
    for at, step in enumerate(steps):
        # From Python 3.13 one instruction may name two variables. It leaves the last on top of the stack.
        variables = step.argval if isinstance(step.argval, tuple) else (step.argval,)
        if step.opcode in dis.haslocal and variable in variables:
            is_on_top = "LOAD_FAST" in step.opname and variable not in variables[:-1]
            if not is_on_top or (name := _looked_up(steps[at + 1 : at + 5])) is None:
                return None
            uses[name] = uses.get(name, True) and _is_yielded(steps[at:])
    return uses


def _is_yielded(steps: Sequence[dis.Instruction]) -> bool:
    """Say whether the lookup at the start of these instructions goes straight into a yielded tuple."""
    end = next(at for at, step in enumerate(steps) if step.opname in ("BINARY_SUBSCR", "BINARY_OP", "CALL"))
    depth, is_packed = 1, False  # the place of the column, or of its tuple, from the top of the stack
    for step in steps[end + 1 :]:
        if step.opname == "BUILD_TUPLE" and step.argval >= depth:
            depth, is_packed = 1, True
        elif depth == 1 and not step.opname.startswith(_PUSHES):
            return is_packed and step.opname == "YIELD_VALUE"
        elif step.opcode in dis.hasjrel or (depth := depth + dis.stack_effect(step.opcode, step.arg)) <= 1:
            break
    return False


def _looked_up(steps: Sequence[dis.Instruction]) -> str | None:
    """Return the name that these instructions look up in the object on top of the stack, if they do so."""
    match [(step.opname, step.argrepr if step.opname == "BINARY_OP" else step.argval) for step in steps]:
        case [("LOAD_CONST", str(name)), ("BINARY_SUBSCR", _) | ("BINARY_OP", "[]"), *_]:
            return name
        case [("LOAD_METHOD" | "LOAD_ATTR", getter), ("LOAD_CONST", str(name)), *rest] if getter in _GETTERS:
            match rest:
                case [("PRECALL" | "CALL", 1), *_]:
                    return name
                case [("LOAD_CONST" | "LOAD_SMALL_INT", _), ("PRECALL" | "CALL", 2)]:
                    return name
    return None
