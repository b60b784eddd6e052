"""Parses a task's ARGs on the command line, by the description that its peer gives."""

import re
from collections.abc import Sequence, Set
from typing import Any, Protocol

import click

from p2pmr import values
from p2pmr.errors import BadInput
from p2pmr.queries.execution import argument_text, arguments
from p2pmr.queries.execution.argument_text import flag_of
from p2pmr.queries.execution.calls import Field


class Described(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def help(self) -> str: ...
    @property
    def fields(self) -> tuple[Field, ...] | None: ...


def parse(task: Described, words: Sequence[str], map_arg: Any) -> dict[str, Any]:
    """Return the map argument that the words give. Any field can be a --flag; bare words fill the rest."""
    if task.fields is None:
        raise BadInput(f"{task.name} declares no Args, so it takes no {words[0]!r}; pass JSON with --map-arg")
    if not isinstance(map_arg, dict | None):
        raise BadInput("beside ARGs, --map-arg must be a JSON object")
    context = _command(task).make_context(task.name, _spelled_out(task.fields, words))
    named = (context.params[_key(place)] for place in range(len(task.fields)))
    texts = {
        field.name: text for field, text in zip(task.fields, named, strict=True) if text not in (None, ())
    }
    given = dict(map_arg or {})
    bare = context.params["bare"]
    literal = set(words[words.index("--") + 1 :]) if "--" in words else set()
    if unknown := [word for word in bare if word not in literal and _looks_like_option(word)]:
        raise BadInput(f"{task.name} has no option {unknown[0]}; `p2pmr run {task.name} --help` lists them")
    texts |= arguments.in_order([field for field in task.fields if field.name not in {*texts, *given}], bare)
    for field in task.fields:
        if field.name in texts:
            text = texts[field.name]
            if isinstance(text, tuple) and not field.many:
                if len(text) > 1:
                    raise BadInput(f"{flag_of(field)} is given twice")
                text = text[0]
            given[field.name] = argument_text.convert(field, text)
    from p2pmr.queries.client.sql import with_own_zone

    return with_own_zone(task.fields, given)


def _spelled_out(fields: Sequence[Field], words: Sequence[str]) -> list[str]:
    """Return the words with short options, such as -iF or -C3, as long ones.

    Click would also take their letters out of a bare word such as '-1 item'.
    """
    short = {field.short: field for field in fields if field.short}
    with_value = {flag_of(field) for field in fields if field.kind != "bool"}
    spelled: list[str] = []
    for word in words:
        match = re.fullmatch(r"-([A-Za-z]+)([0-9]*)", word)
        is_value = "--" in spelled or (spelled and spelled[-1] in with_value)
        if match and not is_value and set(match[1]) <= set(short):
            spelled += [flag_of(short[letter]) for letter in match[1]]
            spelled[-1] += f"={match[2]}" if match[2] else ""
        else:
            spelled.append(word)
    return spelled


def refuse_ambiguous(task: Described, flags: Set[str]) -> None:
    """Refuse any of `flags`, the options of `run` after the task's name, that is also a task's field."""
    for flag in flags & {flag_of(field) for field in task.fields or ()}:
        raise BadInput(
            f"{flag} could be for run or for {task.name}: put it before the task, or use --task-{flag[2:]}"
        )


def help_for(task: Described) -> str:
    command = _command(task)
    return values.printable(command.get_help(click.Context(command, info_name=f"p2pmr run {task.name}")))


def _command(task: Described) -> click.Command:
    fields = task.fields or ()
    usage = " ".join(field.name.upper() + "..." * field.many for field in fields if field.required)
    params: list[click.Parameter] = [_option(place, field) for place, field in enumerate(fields)]
    params.append(click.Argument(["bare"], nargs=-1, metavar=usage or "[ARG]..." * bool(fields)))
    settings = {"ignore_unknown_options": True}  # so that -5 is a number
    return click.Command(task.name, settings, params=params, help=task.help, add_help_option=False)


def _option(place: int, field: Field) -> click.Option:
    flag = argument_text.own_flag(field)
    text = f"{field.help} [default: {field.default}]" if field.default not in ("", "False") else field.help
    text += f" [short: -{field.short}]" if field.short else ""
    if field.kind == "bool" and not field.many:
        return click.Option([_key(place), f"{flag}/--no-{flag[2:]}"], default=None, help=text.strip())
    metavar = "|".join(field.choices) or {"str": "TEXT", "float": "NUMBER"}.get(
        field.kind, field.kind.upper()
    )
    return click.Option([_key(place), flag], multiple=True, metavar=metavar, help=text.strip())


def _key(place: int) -> str:
    return f"field{place}"


def _looks_like_option(word: str) -> bool:
    return word.startswith("-") and word.lstrip("-")[:1].isalpha()
