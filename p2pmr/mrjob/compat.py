"""Job properties, which reach a task through its environment."""

import os
import re
from collections.abc import Mapping
from functools import cache
from typing import Any

from p2pmr.errors import BadInput
from p2pmr.jobs.streaming.properties import names_of, new_name

REDUCERS = "mapreduce.job.reduces"
PARTITIONER = "mapred.partitioner.class"
_HADOOP_PREFIXES = (
    *("mapreduce.", "mapred.", "map.", "stream.", "num.key.", "yarn.", "dfs.", "fs.", "io."),
    *("textinputformat.", "key.value.separator.", "reduce.output.key.", "tmpfiles", "tmparchives"),
)
_NEVER_SET = re.compile(r"mapreduce\.(task\.output\.dir|job\.local\.dir|job\.cache\..*)|job\.local\.dir")
"""mrjob's runners set these, so a program's default for one would be a wrong answer."""


def jobconf_from_env(name: str, default: Any = None) -> Any:
    if _variable(name) not in os.environ and _NEVER_SET.fullmatch(new_name(name)):
        raise BadInput(f"p2pmr.mrjob does not support the property {name}")
    return os.environ.get(_variable(name), default)


def combined(*layers: Mapping[str, Any]) -> dict[str, str]:
    """Return properties as text, by their new names. A later layer wins, and None removes a property."""
    merged = {new_name(name): value for layer in layers for name, value in layer.items()}
    return {
        name: str(value).lower() if isinstance(value, bool) else str(value)
        for name, value in merged.items()
        if value is not None
    }


def variables(properties: Mapping[str, str]) -> dict[str, str]:
    """Return the environment that holds these properties, under their old and new names."""
    return {_variable(each): value for name, value in properties.items() for each in names_of(name)}


def for_hadoop(properties: Mapping[str, str]) -> dict[str, str]:
    """Return the instructions to Hadoop, other than the job's name and a number of reducers above 0."""
    plain = {"mapreduce.job.name", REDUCERS} if reducers(properties) else {"mapreduce.job.name"}
    return {
        name: value
        for name, value in properties.items()
        if name.startswith(_HADOOP_PREFIXES) and name not in plain
    }


def reducers(properties: Mapping[str, str]) -> int | None:
    """Return the number of reducers that a step asks for."""
    given = properties.get(REDUCERS)
    if given is not None and not given.isdecimal():
        raise BadInput(f"{REDUCERS} must be a whole number, 0 or more, not {given!r}")
    return None if given is None else int(given)


@cache
def _variable(name: str) -> str:
    return re.sub("[.=]", "_", name)
