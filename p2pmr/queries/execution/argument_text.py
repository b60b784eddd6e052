"""Converts a task's arguments from the text that people type, on a command line or in a form."""

import re
from typing import Any

import click

from p2pmr import values
from p2pmr.errors import BadInput
from p2pmr.queries.execution.calls import Field

RUN_FLAGS = frozenset({"--peer", "--local", "--tasks", "--on", "--alive", "--dry-run", "--timeout", "--json"})
RUN_FLAGS |= {"--insecure", "--bundle", "--map-arg", "--gen-arg", "--reduce-arg", "--trace", "--help"}
RUN_FLAGS |= {"--payload-file"}
"""The options of `run`. A task's field with one of these names gets the flag --task-NAME."""
_CLICK_TYPES: dict[str, Any] = {"int": click.INT, "float": click.FLOAT, "bool": click.BOOL}
_JSON_START = re.compile(r'\s*(["\[{]|(true|false|null|-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?)\s*$)')


def from_json(name: str, text: str | None) -> Any:
    try:
        return None if text is None else values.from_json(text)
    except BadInput as error:
        raise BadInput(f"{name}: {error}") from None


def convert(field: Field, text: Any) -> Any:
    """Return the field's value for `text`, which is a list if the field takes many."""
    return [_one(field, each) for each in text] if field.many else _one(field, text)


def flag_of(field: Field) -> str:
    return f"--{field.name.replace('_', '-')}"


def own_flag(field: Field) -> str:
    """Return the flag that sets a field, and that `run` does not take for itself."""
    flag = flag_of(field)
    return f"--task-{flag[2:]}" if flag in RUN_FLAGS else flag


def _one(field: Field, text: Any) -> Any:
    if field.kind == "json":
        # Any type is possible, and a bare word may well be one, such as a date.
        return from_json(field.name, text) if _JSON_START.match(text) else text
    kind = click.Choice(field.choices) if field.choices else _CLICK_TYPES.get(field.kind)
    try:
        return kind.convert(text, None, None) if kind else text
    except click.BadParameter as error:
        raise BadInput(f"bad argument {field.name}: {error.message}") from None
