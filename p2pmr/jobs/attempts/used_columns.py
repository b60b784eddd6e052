"""Finds the columns that a mapper uses by reading its bytecode, so that the others need not be parsed."""

import dis
import inspect
from collections.abc import Sequence
from functools import lru_cache
from types import CodeType

from p2pmr.jobs.job import Method

_REACH_VARIABLES = {"locals", "vars", "eval", "exec", "breakpoint", "set_trace", "f_locals"}
_GETTERS = ("get", "column")


def of(mapper: Method, place: int) -> frozenset[str] | None:
    """Return the names that a mapper looks up in its argument at `place`, or None if it may use any column.

    Every use of the argument must be `row["name"]`, `row.get("name")` or `batch.column("name")`.
    """
    if inspect.ismethod(mapper):
        mapper, place = mapper.__func__, place + 1
    return _in_code(mapper.__code__, place) if inspect.isfunction(mapper) else None


@lru_cache(16)
def _in_code(code: CodeType, place: int) -> frozenset[str] | None:
    if place >= code.co_argcount or _REACH_VARIABLES.intersection(code.co_names):
        return None
    if (variable := code.co_varnames[place]) in code.co_cellvars:  # an inner function uses it
        return None
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    names = set()
    for at, step in enumerate(steps):
        # From Python 3.13 one instruction may name two variables. It leaves the last on top of the stack.
        variables = step.argval if isinstance(step.argval, tuple) else (step.argval,)
        if step.opcode in dis.haslocal and variable in variables:
            is_on_top = "LOAD_FAST" in step.opname and variable not in variables[:-1]
            if not is_on_top or (name := _looked_up(steps[at + 1 : at + 5])) is None:
                return None
            names.add(name)
    return frozenset(names) or None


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
