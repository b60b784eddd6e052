"""What the page may ask for, and the arguments that its form stands for."""

from typing import Any

import msgspec

from p2pmr.errors import BadInput
from p2pmr.queries.client import detached
from p2pmr.queries.execution import argument_text, shipping
from p2pmr.queries.net.encoding import TaskDescription

OTHER_CALLERS = ("copy", "fetch", *detached.TASKS)
"""The tasks that need a caller of their own, which the page is not."""
_HIDDEN_FIELDS = {"exec": "live", "sql": "output"}
"""The page sets the first itself, and the second asks for a value that is not for people."""


class Form(msgspec.Struct, forbid_unknown_fields=True):
    """A query as it was typed into the page. The three arguments are JSON text."""

    task: str
    fields: dict[str, str] = {}
    map_arg: str = ""
    gen_arg: str = ""
    reduce_arg: str = ""
    on: str = ""
    alive: bool = False
    timeout: float | None = None
    """By default a minute, and for following logs 7 days."""


def check_name(task: str) -> None:
    is_internal = task.startswith(".") and not shipping.is_file(task)  # these administer peers
    if is_internal or task in OTHER_CALLERS:
        raise BadInput(f"the dashboard cannot run {task}; use the command line")
    if not task or shipping.is_file(task):
        raise BadInput("the dashboard runs a task by its name; to ship a file, use `p2pmr run`")


def offered(task: TaskDescription) -> TaskDescription:
    """Return the task without the fields that the page cannot use."""
    hidden = _HIDDEN_FIELDS.get(task.name)
    return task._replace(fields=task.fields and tuple(each for each in task.fields if each.name != hidden))


def map_arg(task: TaskDescription, form: Form) -> Any:
    given = argument_text.from_json("map_arg", form.map_arg or None)
    if form.fields:
        if not isinstance(given, dict | None):
            raise BadInput("beside the fields, map_arg must be a JSON object")
        given = (given or {}) | _converted(task, form.fields)
    if isinstance(given, dict) and (hidden := _HIDDEN_FIELDS.get(task.name)) in given:
        raise BadInput(f"the dashboard cannot run {task.name} with {hidden}; use the command line")
    if task.name == "exec" and "command" in form.fields and given.get("shell"):
        given["command"] = [form.fields["command"]]  # as words, its lines would be joined into one command
    return given


def _converted(task: TaskDescription, texts: dict[str, str]) -> dict[str, Any]:
    declared, found = {each.name: each for each in task.fields or ()}, dict[str, Any]()
    for name, text in texts.items():
        if name not in declared:
            raise BadInput(f"{task.name} has no argument {name!r} now; choose the task again")
        if task.name == "exec" and name in ("stdin", "script"):  # text, also where it looks like JSON
            found[name] = text
        else:
            lines = [line for line in text.split("\n") if line]
            found[name] = argument_text.convert(declared[name], lines if declared[name].many else text)
    return found
