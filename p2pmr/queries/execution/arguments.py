"""Lists the fields of a task's `Args`, and builds one from a caller's `map_arg`."""

import dataclasses
import pathlib
import typing
from collections.abc import Sequence
from functools import cache
from typing import Any

import msgspec
from msgspec import inspect

from p2pmr.errors import BadInput
from p2pmr.queries.execution.calls import Field

_KINDS: dict[type, Any] = {
    inspect.StrType: "str",
    inspect.DecimalType: "str",  # as JSON, it would be rounded to a float first
    inspect.IntType: "int",
    inspect.FloatType: "float",
    inspect.BoolType: "bool",
}


@cache
def fields(declared: Any) -> tuple[Field, ...]:
    try:
        return tuple(map(_field, _record(declared).fields))
    except (TypeError, ValueError, NameError, AttributeError) as error:
        raise BadInput(f"Args must be a class with annotated fields: {error}") from None


def build(declared: Any, given: Any) -> Any:
    """Return an instance of `declared`. A dict names fields; a list or a single value fills them in order."""
    known = fields(declared)
    if not isinstance(given, dict):
        given = in_order(known, [] if given is None else given if isinstance(given, list) else [given])
    names = [field.name for field in known]
    if unknown := [key for key in given if key not in names]:
        raise BadInput(f"unknown argument {unknown[0]!r}; the task takes: {', '.join(names) or 'none'}")
    if absent := [field.name for field in known if field.required and field.name not in given]:
        after_list = any(field.many for field in known[: names.index(absent[0])])
        raise BadInput(
            f"missing argument {absent[0]!r}" + f"; on the command line, use --{absent[0]}" * after_list
        )
    given = {
        **given,
        **{f.name: [given[f.name]] for f in known if f.many and isinstance(given.get(f.name), str)},
    }
    record = _record(declared)
    if isinstance(record, inspect.NamedTupleType):
        given = [given.get(field.name, field.default) for field in record.fields]
    try:
        return msgspec.convert(given, record.cls, dec_hook=_path_from_text)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise BadInput(f"bad argument: {str(error).replace('`$.', '`')}") from None


def in_order(known: Sequence[Field], items: Sequence[Any]) -> dict[str, Any]:
    """Give bare arguments to the fields in order, passing over flags. A list field takes all that remain."""
    given: dict[str, Any] = {}
    rest = list(items)
    for field in known:
        if rest and field.kind != "bool":
            given[field.name], rest = (rest, []) if field.many else (rest[0], rest[1:])
    if rest:
        raise BadInput(f"unexpected argument {rest[0]!r}")
    return given


def paths_in(declared: Any, args: Any) -> list[list[str]]:
    """Return the patterns of each `Paths` field that is set."""
    named = (field.name for field in fields(declared) if field.is_paths)
    found = (args.get(name) if isinstance(args, dict) else getattr(args, name, None) for name in named)
    return [paths for paths in found if paths]


def exclude_in(args: Any) -> list[str]:
    """Return the globs in the field `exclude`, which apply to every field of paths."""
    given = args.get("exclude") if isinstance(args, dict) else getattr(args, "exclude", None)
    return given if isinstance(given, list) and all(isinstance(glob, str) and glob for glob in given) else []


def _path_from_text(kind: Any, given: Any) -> Any:
    is_path = isinstance(kind, type) and issubclass(kind, pathlib.PurePath)
    return kind(given) if is_path and isinstance(given, str) else given


@cache
def _record(declared: Any) -> Any:
    """Return msgspec's description of an `Args` class. A plain class is made a dataclass first."""
    record = inspect.type_info(declared)
    if isinstance(record, inspect.CustomType):  # a plain class with annotations
        for base in reversed(declared.__mro__[:-1]):
            dataclasses.dataclass(base, kw_only=True)
        record = inspect.type_info(declared)
    names = {field.name for field in getattr(record, "fields", ())} | set(typing.get_type_hints(declared))
    for name, default in vars(declared).items():
        is_like_a_field = not name.startswith("_") and isinstance(default, str | int | float | list | None)
        if is_like_a_field and name not in names:
            raise TypeError(f"{name} has no annotation")
    return record


def _field(field: inspect.Field) -> Field:
    kind, notes, many = field.type, dict[str, Any](), False
    while True:
        if isinstance(kind, inspect.Metadata):
            notes = {**(kind.extra_json_schema or {}), **notes}
            kind = kind.type
        elif isinstance(kind, inspect.UnionType) and kind.includes_none and len(kind.types) == 2:
            kind = next(each for each in kind.types if not isinstance(each, inspect.NoneType))
        elif isinstance(kind, inspect.CollectionType) and not many:
            kind, many = kind.item_type, True
        else:
            break
    choices: Sequence[Any] = ()
    if isinstance(kind, inspect.LiteralType):
        choices = kind.values
    elif isinstance(kind, inspect.EnumType):
        choices = [member.value for member in kind.cls]
    textual = bool(choices) and all(isinstance(choice, str) for choice in choices)
    if isinstance(kind, inspect.CustomType) and issubclass(kind.cls, pathlib.PurePath):
        kind = inspect.StrType()
    return Field(
        name=field.encode_name,
        kind="str" if textual else _KINDS.get(type(kind), "json"),
        many=many,
        required=field.required,
        default="" if field.default is msgspec.NODEFAULT or field.default is None else str(field.default),
        help=notes.get("description", ""),
        choices=tuple(choices) if textual else (),
        is_paths=notes.get("title") == "Paths",
        short=notes.get("short", ""),
    )
