"""Finds task classes and describes them. It runs as a child, so that a peer imports no user's file."""

import inspect
import os
import re
from collections.abc import Collection, Iterator
from typing import Any

import msgspec

from p2pmr import values
from p2pmr.common import helper_modules, loading, logs, misspelling
from p2pmr.errors import BadInput
from p2pmr.process.children import parent_channel
from p2pmr.queries.execution import arguments
from p2pmr.queries.execution.calls import SURVEY_METHODS, Source, TaskInfo
from p2pmr.queries.task import Task

METHODS = frozenset({"map", "reduce", "generate_tree", "on_error", "finish", "render"}) | SURVEY_METHODS
_SETTINGS = ("Args", "name", "runs_code")
_OTHER_NAMES = {
    "mapper": "map",
    "reducer": "reduce",
    "combiner": "reduce",
    "finalize": "finish",
    "finalise": "finish",
    "reducer_final": "finish",
    "on_failure": "on_error",
    "Arguments": "Args",
}


def check_name(name: Any) -> str:
    if (
        not isinstance(name, str)
        or not re.fullmatch(r"\w[\w.:-]{0,127}", name)
        or re.search(r"\.py(:|$)", name)
    ):
        raise BadInput('it needs a name of letters, digits and "_.:-", such as name = "busiest"')
    return name


def describe(
    cls: Any, source: Source, origin: str, built_in: bool = False, version: str = "", internal: bool = False
) -> TaskInfo:
    """Return the description of a task class. Raises BadInput if the class cannot be used."""
    try:
        if not (isinstance(cls, type) and issubclass(cls, Task)):
            raise BadInput("it is not a subclass of p2pmr.Task")
        if not (built_in or internal):
            misspelling.refuse(cls, Task, METHODS, _SETTINGS, _OTHER_NAMES)
        name = check_name(getattr(cls, "name", None)) if not internal else cls.name
        overrides = frozenset(
            method for method in METHODS if getattr(cls, method) is not getattr(Task, method)
        )
        needed = {"map", "reduce", *(SURVEY_METHODS if overrides & SURVEY_METHODS else ())}
        if absent := sorted(needed - overrides):
            raise BadInput(f"it has no {absent[0]} method")
        if yielding := [
            m for m in ("map", "reduce", "finish") if inspect.isgeneratorfunction(getattr(cls, m))
        ]:
            raise BadInput(f"its {yielding[0]} must `return` one value; only a p2pmr.Job yields pairs")
        asynchronous = {method for method in METHODS if inspect.iscoroutinefunction(getattr(cls, method))}
        if others := sorted(asynchronous - {"map"}):
            raise BadInput(f"only map may be async, not {others[0]}")
        chosen = cls.inline or (METHODS if asynchronous else ())
        inline = frozenset(chosen) if isinstance(chosen, Collection) else METHODS
        if not inline <= METHODS:
            raise BadInput(f"inline must be True, False or a set of: {', '.join(sorted(METHODS))}")
        fields = None if cls.Args is None else arguments.fields(cls.Args)
    except BadInput as error:
        raise BadInput(f"cannot use {getattr(cls, '__name__', cls)} from {origin}: {error}") from None
    return TaskInfo(
        name=name,
        version=str(cls.version) or source.digest or version,
        help=values.printable(inspect.cleandoc(cls.__doc__ or "")),
        origin=values.printable(origin),
        source=source,
        fields=fields,
        inline=inline | asynchronous,
        overrides=overrides,
        record_tree=bool(cls.record_tree),
        built_in=built_in,
        runs_code=bool(cls.runs_code),
        preload=getattr(cls, "preload", "") if built_in else "",
    )


def _installed(problems: list[str]) -> Iterator[TaskInfo]:
    """Yield the installed tasks. A broken package only adds to `problems`, so that a peer still starts."""
    from importlib.metadata import entry_points

    for point in {point.value: point for point in entry_points(group="p2pmr.tasks")}.values():
        try:
            source = Source(point.attr or "", point.module)
            built_in = point.module.startswith("p2pmr.builtin.")
            version = point.dist.version if point.dist and not built_in else ""
            yield describe(point.load(), source, point.module, built_in, version)
        except Exception as error:
            problems.append(f"left out the installed task {point.name!r}: {loading.explain(error)}")


def _in_files(paths: list[str]) -> Iterator[TaskInfo]:
    for path, named_outright in loading.python_files(paths).items():
        file = loading.read(path)
        helper_modules.use(str(path.parent))
        module, helpers = loading.run(file), loading.helpers_of(file)
        classes = {
            cls: attribute
            for attribute, cls in vars(module).items()
            if isinstance(cls, type) and issubclass(cls, Task) and cls.__module__ == module.__name__
            if hasattr(cls, "name") or not (cls.__subclasses__() or cls.map is Task.map)  # not a mere base
        }
        if named_outright and not classes:
            raise BadInput(f"{path} defines no subclass of p2pmr.Task with a name")
        for cls, attribute in classes.items():
            yield describe(cls, Source(attribute, file=file, helpers=helpers), str(path))


def main() -> None:
    parent = parent_channel()
    logs.configure_as_parent()
    if logs.are_wanted():  # what a file prints as it loads reaches the log, escaped, when a call loads it
        for stream in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    paths, with_installed = msgspec.msgpack.decode(parent.receive())
    tasks, problems, refusal = [], list[str](), ""
    try:
        tasks = [*(_installed(problems) if with_installed else ()), *_in_files(list(map(os.fsdecode, paths)))]
    except BadInput as error:
        refusal = loading.explain(error)
    parent.send(msgspec.msgpack.encode((tasks, problems, refusal)))


if __name__ == "__main__":
    main()
