"""Writes the command line that asks what a form asks."""

import re
import shlex
from collections.abc import Sequence
from typing import Any

from p2pmr import values
from p2pmr.errors import BadInput
from p2pmr.queries.client.request import follows_logs
from p2pmr.queries.execution import argument_text
from p2pmr.queries.execution.calls import Field
from p2pmr.queries.net.encoding import DEFAULT_TIMEOUT, TaskDescription
from p2pmr.ui.forms import Form


def command_line(pool: Sequence[str], task: TaskDescription, form: Form, map_arg: Any) -> str:
    """Return one line for a POSIX shell. `pool` has the options that name the pool."""
    default = None if follows_logs(task.name, map_arg) else DEFAULT_TIMEOUT
    options = [
        *pool,
        *(["--on", form.on] if form.on else []),
        *["--alive"] * form.alive,
        *(["--timeout", f"{form.timeout:.15g}"] if form.timeout not in (None, default) else []),
    ]
    others = {"--gen-arg": form.gen_arg, "--reduce-arg": form.reduce_arg}
    names = set(map_arg) if isinstance(map_arg, dict) and not any(others.values()) else set()
    if task.name == "sql" and names - {"query_zone"} == {"query"}:
        zone = ["--query-zone", map_arg.get("query_zone", "UTC")]
        words = ["sql", *options, *zone, *["--"] * map_arg["query"].startswith("-"), map_arg["query"]]
    elif task.name == "exec" and names - {"shell"} == {"command"}:
        words = ["exec", *options, *["--shell"] * bool(map_arg.get("shell")), "--", *map_arg["command"]]
    else:
        flags, rest = _flags(task.fields or (), map_arg)
        texts = {"--map-arg": "" if rest is None else values.to_json(rest)} | others
        given = [word for flag, text in texts.items() if text for word in (flag, text)]
        words = ["run", *options, *given, task.name, *flags]
    return " ".join(map(_quoted, ["p2pmr", *words]))


def _quoted(word: str) -> str:
    """Quote a word, in double quotes if that keeps its single ones readable."""
    if re.search(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", word):
        raise BadInput("there is no command line to paste: a terminal would act on a control character in it")
    if "'" in word and not re.search(r"[$`\\]|!(?!=)", word):
        return '"' + word.replace('"', r"\"") + '"'
    return shlex.quote(word)


def _flags(fields: Sequence[Field], map_arg: Any) -> tuple[list[str], Any]:
    """Return the flags for the arguments that can be typed, and the rest of `map_arg`, or None."""
    if not (fields and isinstance(map_arg, dict)):
        return [], map_arg
    spelled = {each.name: _spelled(each, map_arg[each.name]) for each in fields if each.name in map_arg}
    rest = {name: value for name, value in map_arg.items() if not spelled.get(name)}
    return [word for words in spelled.values() for word in words], rest or None


def _spelled(field: Field, value: Any) -> list[str]:
    """Return the words that the command line reads back as `value`, or none."""
    flag = argument_text.own_flag(field)
    if field.kind == "bool" and isinstance(value, bool) and not field.many:
        return [flag if value else f"--no-{flag[2:]}"]
    items = value if field.many and isinstance(value, list) else [value]
    texts = [item if isinstance(item, str) else values.to_json(item) for item in items]
    try:
        read = argument_text.convert(field, texts if field.many else texts[0])
    except BadInput:
        return []
    if values.to_json(read) != values.to_json(value) or not all(text.isprintable() for text in texts):
        return []
    # On its own, a value that begins with a dash could be taken for an option of `run`.
    return [word for text in texts for word in ([f"{flag}={text}"] if text[:1] == "-" else [flag, text])]
