"""MapReduce with no master.

Names load on first use, so that a task's process does not pay for gRPC.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from p2pmr import names
from p2pmr.errors import (
    BadInput,
    Error,
    Failed,
    Incomplete,
    NameInUse,
    NoPeerMatched,
    NotReady,
    Overloaded,
    QueryFailed,
    Refused,
    UnknownTask,
    Unreachable,
)

if TYPE_CHECKING:
    from p2pmr.client import AsyncClient, Client
    from p2pmr.net.asking import Stopper
    from p2pmr.peer import Peer
    from p2pmr.pool import LocalPool
    from p2pmr.process.commands import run_command
    from p2pmr.result import Result
    from p2pmr.task import Context, Done, Edge, Failure, Paths, PeerInfo, Route, Table, Task

__all__ = [
    "AsyncClient",
    "BadInput",
    "Client",
    "Context",
    "Done",
    "Edge",
    "Error",
    "Failed",
    "Failure",
    "Incomplete",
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
    "Stopper",
    "Table",
    "Task",
    "UnknownTask",
    "Unreachable",
    "names",
    "run_command",
]

_MODULE_OF = {
    "AsyncClient": "client",
    "Client": "client",
    "LocalPool": "pool",
    "Peer": "peer",
    "Result": "result",
    "Stopper": "net.asking",
    "run_command": "process.commands",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'p2pmr' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"p2pmr.{_MODULE_OF.get(name, 'task')}"), name)
    return value
