"""MapReduce with no master.

Names load on first use, so that a task's process does not pay for gRPC.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from p2pmr.common import VERSION, names
from p2pmr.errors import (
    BadArgument,
    BadInput,
    Error,
    Failed,
    Incomplete,
    ItemError,
    JobFailed,
    JobPartial,
    NameInUse,
    NoPeerMatched,
    NotReady,
    Overloaded,
    QueryFailed,
    Refused,
    StoreError,
    UnknownJob,
    UnknownTask,
    Unreachable,
)

if TYPE_CHECKING:
    from p2pmr.jobs.api import list_jobs, run_job, submit_job
    from p2pmr.jobs.handle import JobHandle
    from p2pmr.jobs.inline import run_inline
    from p2pmr.jobs.job import Job, Step, To
    from p2pmr.jobs.keys import KeyBuilder
    from p2pmr.jobs.mapping.api import map as map  # not in `__all__`, where it would hide Python's own
    from p2pmr.jobs.mapping.kept import list_kept, remove_kept
    from p2pmr.process.commands import run_command
    from p2pmr.queries.client import AsyncClient, Client
    from p2pmr.queries.local_pool import LocalPool
    from p2pmr.queries.net.stopper import Stopper
    from p2pmr.queries.peer import Peer
    from p2pmr.queries.result import Result
    from p2pmr.queries.task import Again, Context, Done, Edge, Failure, Paths, PeerInfo, Route, Table, Task

__version__ = VERSION
__all__ = [
    "Again",
    "AsyncClient",
    "BadArgument",
    "BadInput",
    "Client",
    "Context",
    "Done",
    "Edge",
    "Error",
    "Failed",
    "Failure",
    "Incomplete",
    "ItemError",
    "Job",
    "JobFailed",
    "JobHandle",
    "JobPartial",
    "KeyBuilder",
    "LocalPool",
    "NameInUse",
    "NoPeerMatched",
    "NotReady",
    "Overloaded",
    "Paths",
    "Peer",
    "PeerInfo",
    "QueryFailed",
    "Refused",
    "Result",
    "Route",
    "Step",
    "Stopper",
    "StoreError",
    "Table",
    "Task",
    "To",
    "UnknownJob",
    "UnknownTask",
    "Unreachable",
    "list_jobs",
    "list_kept",
    "names",
    "remove_kept",
    "run_command",
    "run_inline",
    "run_job",
    "submit_job",
]

_MODULE_OF = {
    "AsyncClient": "queries.client",
    "Client": "queries.client",
    "Job": "jobs.job",
    "JobHandle": "jobs.handle",
    "KeyBuilder": "jobs.keys",
    "list_jobs": "jobs.api",
    "list_kept": "jobs.mapping.kept",
    "map": "jobs.mapping.api",
    "remove_kept": "jobs.mapping.kept",
    "LocalPool": "queries.local_pool",
    "Peer": "queries.peer",
    "Result": "queries.result",
    "Step": "jobs.job",
    "Stopper": "queries.net.stopper",
    "run_command": "process.commands",
    "To": "jobs.job",
    "run_inline": "jobs.inline",
    "run_job": "jobs.api",
    "submit_job": "jobs.api",
}

# A stored job calls our classes and functions by these names, or by those of `__all__`. The names are part of
# the stored format and stay for good: when code moves, change only its place.
BUILT_IN_JOBS = {
    "grep": "p2pmr.builtin.jobs:Grep",
    "index": "p2pmr.builtin.jobs:Index",
    "sort": "p2pmr.builtin.jobs:Sort",
    "wordcount": "p2pmr.builtin.jobs:WordCount",
}
STORED_NAMES = {
    **BUILT_IN_JOBS,
    "streaming": "p2pmr.jobs.streaming.streaming_job:Streaming",
    "Block": "p2pmr.files.reader:Block",
    "source file": "p2pmr.common.loading:SourceFile",
    "MRJob": "p2pmr.mrjob.job:MRJob",
    "MRStep": "p2pmr.mrjob.step:MRStep",
    "mrjob": "p2pmr.mrjob.engine_job:EngineJob",
    "mrjob launch": "p2pmr.mrjob.launch:Launch",
    "mrjob shape": "p2pmr.mrjob.launch:StepPlan",
    "mrjob from source": "p2pmr.mrjob.launch:_from_source",
    "mrjob from module": "p2pmr.mrjob.launch:_from_module",
}


def __dir__() -> list[str]:
    return sorted({*__all__, *_MODULE_OF, *(name for name in globals() if name.startswith("__"))})


def __getattr__(name: str) -> Any:
    if name not in (*__all__, *_MODULE_OF):
        raise AttributeError(f"module 'p2pmr' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"p2pmr.{_MODULE_OF.get(name, 'queries.task')}"), name)
    return value
