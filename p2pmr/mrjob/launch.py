"""Checks what a program asks for, and puts it in a form that can be sent to workers."""

import contextlib
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from p2pmr.common import loading
from p2pmr.errors import BadInput
from p2pmr.files.urls import refuse_credentials
from p2pmr.mrjob import arguments, compat
from p2pmr.mrjob.definition import JobDefinition
from p2pmr.mrjob.protocol import RawValueProtocol, ValueOnly
from p2pmr.mrjob.step import ROLES, MRStep

UNSUPPORTED = (
    *(f"run_{role}" for role in (*ROLES, "spark")),
    *("spark", "spark_args", "map_pairs", "combine_pairs", "reduce_pairs", "pick_protocols"),
    *("HADOOP_OUTPUT_FORMAT", "LIBJARS", "ARCHIVES", "DIRS"),
    *("hadoop_output_format", "libjars", "archives", "dirs"),
    *("set_up_logging", "configure_options", "load_options"),
)


class StepPlan(NamedTuple):
    """What the engine must know of a step to plan it without importing the program."""

    maps: bool
    combines: bool
    reduces: bool
    orders_values: bool
    reducers: int | None
    environment: Mapping[str, str]
    reads_files: bool = False
    """Whether it has `mapper_raw`."""
    commands: Mapping[str, list[str]] = {}
    """The words of each `_cmd` and `_pre_filter`, by its name."""
    config: Mapping[str, Any] = {}
    """The fields of Streaming's `JobConfig`, if the program has commands or Hadoop's properties."""
    written: tuple[str, ...] = ()
    """What tells the internal and the output protocol from others."""

    @property
    def shuffles(self) -> bool:
        return self.combines or self.reduces


class Launch(NamedTuple):
    """All that a worker needs to run the program."""

    load: Callable[[], Any]
    """A function that returns the program's class in a worker."""
    is_imported: bool
    """Whether a worker imports the class. If no import would find it, it is pickled."""
    argv: list[str]
    folder: str
    plans: list[StepPlan]
    file_names: Mapping[str, str]
    in_lines: bool = False
    """Whether pairs travel as lines, through Streaming's shuffle."""

    @property
    def runs_scripts(self) -> bool:
        return self.in_lines or any(plan.commands for plan in self.plans)


class Prepared(NamedTuple):
    """A launch, and what else it takes to submit it."""

    launch: Launch
    files: Mapping[str, str]
    """The path of each side file, by its name."""
    for_hadoop: list[dict[str, str]]
    """Each step's instructions to Hadoop."""
    options: Mapping[str, Any] = {}
    ignored: Sequence[str] = ()
    """The properties that only tune Hadoop."""
    downloads: object = None
    """The owner of files that were fetched from an object store, which last as long as it does."""


def prepared(job: JobDefinition) -> Prepared:
    if hooks := [name for name in UNSUPPORTED if getattr(job if name.isupper() else type(job), name, None)]:
        raise BadInput(f"p2pmr.mrjob does not support {', '.join(hooks)}, which {type(job).__name__} defines")
    if not job.options.no_conf:
        arguments.refuse_configuration_file()
    steps = _steps(job)
    properties = [_properties(job, step, number) for number, step in enumerate(steps)]
    plans = [_plan(job, steps, number, given) for number, given in enumerate(properties)]
    files, file_names = _files(job)
    argv = [job.mr_job_script() or sys.argv[0], *job._command_line]
    program, importer = type(job), _importer(type(job))
    launch = Launch(importer or (lambda: program), bool(importer), argv, os.getcwd(), plans, file_names)
    return Prepared(launch, files, list(map(compat.for_hadoop, properties)))


def renewed(launch: Launch, source: loading.SourceFile) -> Launch:
    """Return the launch of a program whose file now holds `source`. Raises BadInput if its steps differ."""
    load = launch.load
    if not isinstance(load, partial):
        raise BadInput("no import finds this program's class, so only `p2pmr job resume` can finish the job")
    if load.func is _from_source:
        load = partial(_from_source, source, load.args[1])
    try:
        with contextlib.chdir(launch.folder):
            plans = prepared(load()(launch.argv[1:])).launch.plans
    except Exception as error:
        raise BadInput(loading.explain(error)) from None
    if list(map(_shape, plans)) != list(map(_shape, launch.plans)):
        raise BadInput("the program now has other steps or properties; remove its output and run it again")
    if launch.plans[0].written not in ((), plans[0].written):  # finished tasks wrote by the old ones
        raise BadInput(
            "the program now has another internal or output protocol; remove its output and run it again"
        )
    plans = [old._replace(commands=new.commands) for old, new in zip(launch.plans, plans, strict=True)]
    return launch._replace(load=load, plans=plans)


def _shape(plan: StepPlan) -> StepPlan:
    return plan._replace(reducers=None, config={}, written=(), commands={name: [] for name in plan.commands})


def protocols(job: JobDefinition, plans: Sequence[StepPlan], step: int, role: str) -> tuple[Any, Any]:
    """Return the protocols that a step's method reads and writes.

    Commands do not count: the first method reads the input's protocol, and the last writes the output's.
    A combiner reads and writes what its mapper writes.
    """
    methods = [
        (number, name)
        for number, plan in enumerate(plans)
        for name, runs in (("mapper", plan.maps), ("reducer", plan.reduces))
        if runs and f"{name}_cmd" not in plan.commands
    ]
    place = step, "reducer" if role == "reducer" else "mapper"
    if place not in methods:
        return RawValueProtocol(), RawValueProtocol()
    writes = job.output_protocol() if place == methods[-1] else job.internal_protocol()
    if role == "combiner":
        return writes, writes
    return job.input_protocol() if place == methods[0] else job.internal_protocol(), writes


def _steps(job: JobDefinition) -> list[MRStep]:
    steps = list(job.steps())
    if not steps:
        raise BadInput(f"{type(job).__name__} defines no mapper, reducer or steps")
    for number, step in enumerate(steps):
        if not isinstance(step, MRStep):
            kind = f"{type(step).__module__}.{type(step).__name__}"
            raise BadInput(f"p2pmr.mrjob does not support {kind} as a step; use p2pmr.mrjob.MRStep")
        if number and step["mapper_raw"]:
            raise BadInput("only the first step can have mapper_raw")
    return steps


def _properties(job: JobDefinition, step: MRStep, number: int) -> dict[str, str]:
    classes = {
        compat.PARTITIONER: job.partitioner(),
        "mapred.input.format.class": None if number else job.hadoop_input_format(),
    }
    properties = compat.combined(classes, job.jobconf(), job.options.jobconf, step["jobconf"] or {})
    refuse_credentials(properties)
    return properties


def _plan(job: JobDefinition, steps: Sequence[MRStep], number: int, properties: dict[str, str]) -> StepPlan:
    step = steps[number]
    ends_in_mapper = number == len(steps) - 1 and not step.has("reducer")
    shuffled = job.output_protocol() if ends_in_mapper else job.internal_protocol()
    return StepPlan(
        maps=number == 0 or step.has("mapper") or step.has("combiner") or ends_in_mapper,
        combines=step.has("combiner"),
        reduces=step.has("reducer"),
        # mrjob sorts by what comes first on a line, which with no key is the value.
        orders_values=bool(job.sort_values()) or isinstance(shuffled, ValueOnly),
        reducers=compat.reducers(properties),
        environment=compat.variables(properties) | job.options.cmdenv,
        reads_files=bool(step["mapper_raw"]),
        commands=step.commands(),
        written=(_identity(job.internal_protocol()), _identity(job.output_protocol())),
    )


def _identity(protocol: Any) -> str:
    """Return a protocol's name, and for the program's own the code with which it writes."""
    kind = type(protocol)
    code = getattr(getattr(protocol, "write", None), "__code__", None)
    if not code or protocol.write.__module__.startswith("p2pmr."):
        return kind.__name__
    texts = [each for each in code.co_consts if isinstance(each, str | bytes | int)]
    return f"{kind.__name__} {code.co_code.hex()} {code.co_names} {texts}"


def _files(job: JobDefinition) -> tuple[dict[str, str], dict[str, str]]:
    """Return the path of each shipped file by its name, and the name of each file that an option gives."""
    paths: dict[str, str] = {}

    def add(entry: str, *, may_rename: bool) -> str:
        path, _, name = entry.rpartition("#") if "#" in os.path.basename(entry) else (entry, "", "")
        name, path = name or os.path.basename(path.rstrip(os.sep)), os.path.realpath(arguments.expanded(path))
        if not (os.path.isfile(path) or os.path.isdir(path)):
            raise BadInput(f"{entry}, which is to travel with the job, is not a file or a folder")
        while paths.setdefault(name, path) != path:
            if not may_rename:
                raise BadInput(f"two of the job's files are named {name}; rename one as in PATH#NAME")
            name = f"{len(paths)}-{name}"
        return name

    declared = job.files()
    for entry in [declared] if isinstance(declared, str) else declared:
        add(entry, may_rename=False)
    for entry in job.options.upload_files or ():
        add(entry, may_rename=False)
    names = {}
    for option in job._file_options:
        given = getattr(job.options, option.dest)
        for entry in given if type(given) is list else [given]:
            # A default may be the name of one of FILES, or of nothing.
            if entry and (given != option.default or (entry not in paths and os.path.isfile(entry))):
                names[entry] = add(entry, may_rename=True)
    return paths, names


def _importer(program: type[JobDefinition]) -> Callable[[], Any] | None:
    module, path = sys.modules.get(program.__module__), program.mr_job_script()
    if not (module and path and os.path.isfile(path) and getattr(module, program.__name__, None) is program):
        return None
    if module.__name__ == "__main__" and not module.__package__:
        return partial(_from_source, loading.read(Path(path).resolve()), program.__name__)
    return partial(
        _from_module, module.__spec__.name if module.__spec__ else module.__name__, program.__name__
    )


def _from_source(source: loading.SourceFile, name: str) -> Any:
    if program := getattr(loading.run(source), name, None):
        return program
    raise BadInput(f'workers cannot import {name}; define it outside `if __name__ == "__main__"`')


def _from_module(module: str, name: str) -> Any:
    return getattr(import_module(module), name)
