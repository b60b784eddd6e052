"""Job properties, which reach a task through its environment."""

import os
import re
from collections.abc import Mapping
from typing import Any

from p2pmr.errors import BadInput

INPUT_FILE = ("mapreduce.map.input.file", "map.input.file")
PARTITION = ("mapreduce.task.partition", "mapred.task.partition")
IS_MAP = ("mapreduce.task.ismap", "mapred.task.is.map")
REDUCERS = ("mapreduce.job.reduces", "mapred.reduce.tasks")
_JOB_NAME = ("mapreduce.job.name", "mapred.job.name")
_SYNONYMS = {name: names for names in (INPUT_FILE, PARTITION, IS_MAP, REDUCERS, _JOB_NAME) for name in names}
_HADOOP_PREFIXES = ("mapreduce.", "mapred.", "map.", "stream.", "num.key.", "yarn.", "dfs.", "fs.", "io.")


def jobconf_from_env(name: str, default: Any = None) -> Any:
    if name.startswith(_HADOOP_PREFIXES) and name not in _SYNONYMS:
        raise BadInput(f"p2pmr.mrjob does not support the property {name}")
    return os.environ.get(_variable(name), default)


def variables(properties: Mapping[str, Any]) -> dict[str, str]:
    """Return the environment that holds these properties, under their old and new names."""
    return {
        _variable(synonym): str(value).lower() if isinstance(value, bool) else str(value)
        for name, value in properties.items()
        for synonym in _SYNONYMS.get(name, [name])
        if value is not None
    }


def reducers(properties: Mapping[str, Any]) -> int | None:
    """Return the number of reducers that a step asks for. Refuses any other instruction to Hadoop."""
    for name in properties:
        if name.startswith(_HADOOP_PREFIXES) and name not in (*REDUCERS, *_JOB_NAME):
            raise BadInput(f"p2pmr.mrjob does not support the property {name}")
    given = variables(properties).get(_variable(REDUCERS[0]))
    if given is not None and not (given.isdecimal() and int(given)):
        raise BadInput(f"{REDUCERS[0]} must be a whole number, 1 or more, not {given!r}")
    return None if given is None else int(given)


def _variable(name: str) -> str:
    return re.sub("[.=]", "_", name)
