"""Gives a program's commands and Hadoop properties the meaning that they have for `p2pmr streaming`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from p2pmr.errors import BadInput
from p2pmr.jobs.streaming.flags import Flags
from p2pmr.jobs.streaming.job_config import Cut, JobConfig
from p2pmr.jobs.streaming.shipping import ShippedFiles
from p2pmr.jobs.streaming.translation import Translated, translate
from p2pmr.mrjob import compat
from p2pmr.mrjob.definition import JobDefinition
from p2pmr.mrjob.launch import Prepared, StepPlan, protocols
from p2pmr.mrjob.protocol import ValueOnly

_SORTED_VALUES = {
    "stream.num.map.output.key.fields": "2",
    compat.PARTITIONER: "KeyFieldBasedPartitioner",
    "mapreduce.partition.keypartitioner.options": "-k1,1",
}
_ALL_FIELDS = Cut(fields=1 << 30)
_OF_KEYS = ("map_output", "field_separator", "partitioner", "partition_by", "sort_by")
_OF_TEXT = (
    *("input_cut", "sends_key", "lines_per_map", "packs_files", "map_input_separator"),
    *("reduce_input_separator", "reduce_output", "output_separator"),
)


def applied(job: JobDefinition, prepared: Prepared) -> Prepared:
    """Return the prepared program with a streaming configuration for each step.

    Pairs travel as lines if a command or a property needs them so. A filter of the input does not.
    """
    launch, shipped = prepared.launch, ShippedFiles()
    steps, plans, in_lines = [], [], False
    for number, (plan, given) in enumerate(zip(launch.plans, prepared.for_hadoop, strict=True)):
        step, plain = (_translated(job, plan, each, shipped) for each in (given, {}))
        sets_keys = compat.PARTITIONER in given or _differ(step.config, plain.config, _OF_KEYS)
        sets_text = _differ(step.config, plain.config, _OF_TEXT)
        hooks = plan.commands.keys() - ([] if number else ["mapper_pre_filter"])
        in_lines |= bool(sets_keys or sets_text or hooks or (plan.reducers == 0 and plan.shuffles))
        if job.sort_values() and not (sets_keys or sets_text):  # a command's lines may have more fields
            step = step._replace(config=replace(step.config, map_output=_ALL_FIELDS))
        steps.append(step)
        # As in Hadoop: with more reducers, such keys could be split or lose their order.
        plans.append(plan._replace(reducers=1) if sets_keys and plan.reducers is None else plan)
    launch = launch._replace(in_lines=in_lines or bool(shipped.files))
    files = prepared.files
    if launch.runs_scripts:
        for name, path in files.items():
            shipped.add_file(Path(path), name)
        files = {item.stored_as: str(path) for item, path in shipped.files.items()}
    for number, step in enumerate(steps):
        config = msgspec.to_builtins(replace(step.config, shipped=list(shipped.files)), builtin_types=[bytes])
        plans[number] = plans[number]._replace(config=config)
        if launch.in_lines and plans[number].reducers is None and _has_one_key(job, plans, number):
            plans[number] = plans[number]._replace(reducers=1)
    return prepared._replace(
        launch=launch._replace(plans=plans),
        files=files,
        options=_options(steps, prepared.for_hadoop),
        ignored=list(dict.fromkeys(name for step in steps for name in step.ignored)),
        downloads=shipped,
    )


def _translated(
    job: JobDefinition, plan: StepPlan, given: Mapping[str, str], shipped: ShippedFiles
) -> Translated:
    """Return the streaming job that a step would be, with `cat` in place of its own code."""
    flags = Flags(
        properties=list(compat.combined(_SORTED_VALUES if job.sort_values() else {}, given).items())
    )
    roles = {"mapper": True, "combiner": plan.combines and plan.reduces, "reducer": plan.shuffles}
    flags.given.update({role: ["cat"] for role, runs in roles.items() if runs})
    try:
        return translate(flags, shipped)
    except BadInput as error:
        raise BadInput(str(error)) from None  # whose exit status was Hadoop's


def _differ(one: JobConfig, other: JobConfig, names: Sequence[str]) -> bool:
    return any(getattr(one, name) != getattr(other, name) for name in names)


def _has_one_key(job: JobDefinition, plans: Sequence[StepPlan], step: int) -> bool:
    """Say whether a step's reducer is a method that reads None as the key of every line."""
    plan = plans[step]
    is_method = plan.reduces and "reducer_cmd" not in plan.commands
    return is_method and isinstance(protocols(job, plans, step, "reducer")[0], ValueOnly)


def _options(steps: Sequence[Translated], properties: Sequence[Mapping[str, str]]) -> dict[str, Any]:
    """Return the engine's options that properties set. Limits hold for all steps, so the widest wins."""
    given = {name for step in properties for name in step}
    options: dict[str, Any] = {"compress": steps[-1].options.compress}
    if not all(step.options.second_attempts for step in steps):
        options["second_attempts"] = False
    if any(name.endswith(".maxattempts") for name in given):
        options["attempts"] = max(step.options.attempts for step in steps)
    if "mapreduce.task.timeout" in given:
        timeouts = [step.options.task_timeout for step in steps]
        options["task_timeout"] = min(timeouts) and max(timeouts)
    return options
