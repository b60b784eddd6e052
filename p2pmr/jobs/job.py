"""The classes with which an author defines a bulk job, and the checks of such a definition."""

import contextlib
import dataclasses
import dis
import functools
import inspect
import numbers
import random
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise
from types import CodeType
from typing import Any, Literal

import msgspec

from p2pmr.common import misspelling
from p2pmr.errors import BadInput
from p2pmr.jobs import hooks, second_reads

Method = Callable[..., Any]
Aggregate = Literal["sum", "min", "max", "count"]
MAX_COUNTERS = 10_000


class To(msgspec.Struct, frozen=True, gc=False):
    """A key that names its partition: `yield To(3, key), value`."""

    partition: int
    key: Any


@dataclasses.dataclass(frozen=True, kw_only=True)
class Step:
    """One map, and the shuffle and reduce after it. The fields are those that a `Job` may define."""

    mapper_init: Method | None = None
    mapper: Method | None = None
    batch_mapper: Method | None = None
    mapper_final: Method | None = None
    combiner_init: Method | None = None
    combiner: Method | None = None
    combiner_final: Method | None = None
    reducer_init: Method | None = None
    reducer: Method | None = None
    reducer_final: Method | None = None
    fold_start: Method | None = None
    fold: Method | None = None
    fold_merge: Method | None = None
    fold_finish: Method | None = None
    aggregate: Aggregate | Mapping[str, Aggregate] | None = None
    partitioner: Method | None = None
    order_by: Method | None = None
    sort_values: bool = False
    partitions: int | None = None
    """The number of reducers of this step, whatever --reducers says."""

    def __post_init__(self) -> None:
        ordered = self.order_by or self.sort_values
        rules = {
            "give `mapper` or `batch_mapper`, not both": self.mapper and self.batch_mapper,
            "give `order_by` or `sort_values`, not both": self.order_by and self.sort_values,
            "give only one of `reducer`, `fold` and `aggregate`": (
                sum(map(bool, (self.reducer, self.fold, self.aggregate))) > 1
            ),
            "`fold` and `aggregate` are their own combiners": self.combiner and (self.fold or self.aggregate),
            "`combiner_init` and `combiner_final` need a `combiner`": (
                not self.combiner and (self.combiner_init or self.combiner_final)
            ),
            "`fold_start`, `fold_merge` and `fold_finish` need a `fold`": (
                not self.fold and (self.fold_start or self.fold_merge or self.fold_finish)
            ),
            "`fold_merge` needs a `fold_start`": self.fold_merge and not self.fold_start,
            "the order of values means nothing to an `aggregate`": self.aggregate and ordered,
            "`partitions` must be a whole number, at least 1": (
                self.partitions is not None
                and not (isinstance(self.partitions, int) and self.partitions >= 1)
            ),
        }
        for rule, broken in rules.items():
            if broken:
                raise BadInput(rule)
        for part in ("fold", "fold_merge", "order_by"):
            if returned(getattr(self, part)) == {"None"}:
                raise BadInput(f"`{part}` must `return` {'a key' if part == 'order_by' else 'the new state'}")
        for part, method in vars(self).items():
            if inspect.isgeneratorfunction(method) and "pair" in returned(method):
                raise BadInput(
                    f"the {part} both yields and has `return key, value`, which would drop that pair; "
                    "write `yield key, value` and then `return`"
                )
        for part in ("combiner", "reducer"):
            if name := second_reads.name_read_twice(getattr(self, part)):
                raise BadInput(
                    f"the {part} reads `{name}` twice, and would get nothing the second time; "
                    f"use one loop, or begin with `{name} = list({name})`"
                )
        for name in self.aggregates.values():
            if name not in ("sum", "min", "max", "count"):
                raise BadInput(f"unknown aggregate {name!r}: use sum, min, max or count")

    @property
    def aggregates(self) -> Mapping[str, Aggregate]:
        """Return the aggregate of each field of the result. A lone aggregate has the empty name."""
        return {"": self.aggregate} if isinstance(self.aggregate, str) else self.aggregate or {}

    @property
    def shuffles(self) -> bool:
        """Say whether the step has a shuffle and a reduce."""
        mapping = ("mapper_init", "mapper", "batch_mapper", "mapper_final")
        return any(part for name, part in vars(self).items() if name not in mapping)


def returned(method: Method | None) -> frozenset[str]:
    """Return what a function's code can be seen to end with: "None", "pair" or "other"."""
    return _returned(code) if (code := getattr(method, "__code__", None)) else frozenset()


@functools.lru_cache(256)
def _returned(code: CodeType) -> frozenset[str]:
    def kind(before: dis.Instruction, end: dis.Instruction) -> str:
        if end.opname == "RETURN_VALUE" and end.is_jump_target:
            return "other"
        maker = end if end.opname == "RETURN_CONST" else before
        if not maker.opname.endswith(("_CONST", "_CONSTANT")):
            return "pair" if (maker.opname, maker.argval) == ("BUILD_TUPLE", 2) else "other"
        is_pair = isinstance(maker.argval, tuple) and len(maker.argval) == 2
        return "pair" if is_pair else "None" if maker.argrepr == "None" else "other"

    steps = pairwise(dis.get_instructions(code))
    return frozenset(kind(*two) for two in steps if two[1].opname in ("RETURN_VALUE", "RETURN_CONST"))


@dataclasses.dataclass
class Workspace:
    """The side files that one attempt's `Job` is given, and the counters and timers that it fills."""

    side_files: Mapping[str, str] = dataclasses.field(default_factory=dict)
    counters: dict[tuple[str, str], float] = dataclasses.field(default_factory=dict)
    timers: dict[str, float] = dataclasses.field(default_factory=dict)
    signs_of_life: int = 0
    write: Callable[[str, Any], None] | None = None
    """Takes a row for a side output, while an attempt runs."""


class Job:
    """A bulk job.

    Define `mapper`, `combiner`, `reducer` or any other field of `Step`; or `steps` for a chain.

    Each attempt at a task has an instance of its own.
    """

    input_format: str = "lines"
    log_format: str | None = None
    """For the input format access: nginx's `log_format` or Apache's `LogFormat`."""
    log_pattern: str | None = None
    """For the input format regex: RE2, with a named group for each column."""
    log_columns: Sequence[str] = ()
    """The only columns of a log to parse, which saves time."""
    sorted: bool = False
    """Whether the job always runs as with --sorted."""
    inputs_as_given: bool = False
    """Whether to read the inputs in the order given, and a file as often as it is named."""
    side_files: Sequence[str] = ()
    """Files that travel with the job, relative to the file that defines it."""
    args: Mapping[str, Any] = {}
    """The --arg options. Set on the class, it gives the allowed names, with their defaults and types."""

    task_id: int = 0
    """The number of this map task or partition, the same on every retry."""
    source: str | None = None
    """The path of the file that is being read."""
    peer: str | None = None
    """The peer whose file is being read, if the input is `pool:`."""
    reducers: int = 0
    """The number of partitions of this step."""
    seed: int = 0
    """A number that differs between tasks, and is the same on every retry. `random` starts from it."""

    def __new__(cls) -> "Job":
        # Not in __init__, which a subclass may define without calling ours.
        job = super().__new__(cls)
        job._workspace = Workspace()
        job.random = random.Random(0)
        return job

    _workspace: Workspace
    random: random.Random

    def steps(self) -> Sequence[Step]:
        names = (field.name for field in dataclasses.fields(Step))
        parts = {name: getattr(self, name) for name in names if hasattr(self, name)}
        if not parts:
            raise BadInput(f"{type(self).__name__} defines no mapper, reducer or steps")
        return [Step(**parts)]

    def increment_counter(self, group: str, name: str, n: float = 1) -> None:
        """Add `n` to a counter. Only the attempt that wins its task is counted."""
        workspace = self._workspace
        if type(n) is not int:
            if not isinstance(n, numbers.Real):
                raise TypeError(f"a counter takes a number, not {n!r}")
            n = int(n) if isinstance(n, numbers.Integral) else float(n)
        workspace.signs_of_life += 1
        try:
            workspace.counters[group, name] += n
        except KeyError:
            if len(workspace.counters) >= MAX_COUNTERS:
                raise BadInput(f"a task may have at most {MAX_COUNTERS:,} counters") from None
            workspace.counters[group, name] = n

    def write(self, name: str, row: Any) -> None:
        """Add a dict or an Arrow table to the side output in `_NAME/`, which is committed with the task."""
        if not self._workspace.write:
            raise BadInput("`write` works only in a running task, such as in a mapper or a reducer")
        self._workspace.write(name, row)

    @contextlib.contextmanager
    def timer(self, name: str) -> Iterator[None]:
        """Add up the seconds spent in `with self.timer("parse"):`, which `job status` shows."""
        timers, start = self._workspace.timers, time.perf_counter()
        try:
            yield
        finally:
            timers[name] = timers.get(name, 0.0) + time.perf_counter() - start

    def side_file(self, name: str) -> str:
        """Return the path of this worker's copy of a side file, by its base name."""
        known = self._workspace.side_files
        if name not in known:
            raise BadInput(f"no side file is named {name!r}; the job has: {', '.join(known) or 'none'}")
        return known[name]


hooks.declare(Job)
_SETTINGS = ("aggregate", "input_format", "partitions", "reducers", "side_files", "sort_values", "sorted")
_OTHER_NAMES = {
    "map": "mapper",
    "reduce": "reducer",
    "combine": "combiner",
    "partition": "partitioner",
    "map_batch": "batch_mapper",
    "map_batches": "batch_mapper",
    "mapper_batch": "batch_mapper",
    "batch_map": "batch_mapper",
    "map_init": "mapper_init",
    "map_final": "mapper_final",
    "setup": "mapper_init",
    "cleanup": "mapper_final",
    "finish": "reducer_final",
    "mapper_finish": "mapper_final",
    "reducer_finish": "reducer_final",
    "mapper_finalize": "mapper_final",
    "reducer_finalize": "reducer_final",
    "fold_init": "fold_start",
    "fold_final": "fold_finish",
    "num_reducers": "reducers",
}


def check_spelling(job: type[Job]) -> None:
    """Raise BadInput if the class has a method or a setting under a name that the engine does not read."""
    methods = {"steps", *(field.name for field in dataclasses.fields(Step))} - set(_SETTINGS)
    if job.steps is Job.steps:
        misspelling.refuse(job, Job, methods, _SETTINGS, _OTHER_NAMES)
    else:  # it names its methods as it likes
        others = {"map": "mapper", "reduce": "reducer"}
        settings = ("input_format", "side_files", "sort_values", "sorted")
        misspelling.refuse(job, Job, others.values(), settings, others)


def checked_steps(job: Job) -> Sequence[Step]:
    """Return a new job's steps. Raises BadInput if the engine would replace or ignore one of its members."""
    cls = type(job)
    replaced = [name for name in ("source", "seed", "task_id") if getattr(job, name) != getattr(Job, name)]
    for name in replaced + ["random"] * hasattr(cls, "random"):
        hint = "; --seed chooses the job's seed" * (name in ("seed", "random"))
        raise BadInput(f"{cls.__name__} sets `{name}`, which p2pmr sets for each task: rename yours{hint}")
    steps = job.steps()
    if not (isinstance(steps, list | tuple) and steps and all(isinstance(step, Step) for step in steps)):
        raise BadInput("`steps` must return a list of one or more p2pmr.Step")
    author = next(owner for owner in cls.__mro__ if "steps" in vars(owner))
    for name in vars(steps[0]) if author is not Job else ():
        if not (member := getattr(job, name, None)):
            continue
        is_method = callable(member)
        if any(member in (vars(step).values() if is_method else [getattr(step, name)]) for step in steps):
            continue
        # A subclass's steps take what they like of the mapper and reducer that it inherits.
        is_optional = name.startswith(("mapper", "batch_mapper", "combiner", "reducer"))
        is_inherited = any(hasattr(base, name) for base in author.__bases__)
        if not ((is_optional and is_inherited) or misspelling.is_read(cls, Job, name)):
            raise BadInput(
                f"{cls.__name__} has `steps`, so its `{name}` would be ignored: "
                f"give it to the step that needs it, as in `Step({name}=self.{name})`"
            )
    return steps
