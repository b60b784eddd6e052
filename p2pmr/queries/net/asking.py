"""A query and its result as they cross the RPC, for callers and for the peer that serves them."""

import os
from collections.abc import Callable
from time import monotonic
from typing import Any, NamedTuple

import msgspec

from p2pmr import values
from p2pmr.errors import BadInput
from p2pmr.queries.execution.calls import Field, Form
from p2pmr.queries.net import mapreduce_pb2 as wire
from p2pmr.queries.node import messages
from p2pmr.queries.node.messages import MAX_TIMEOUT, Query
from p2pmr.queries.result import FormName, Result
from p2pmr.queries.task import Edge
from p2pmr.queries.trust.callers import UNKNOWN, Caller

DEFAULT_TIMEOUT = 60.0
MAX_ID_CHARS = 128
FORMS: dict[FormName, Form] = {"value": Form.VALUE, "json": Form.JSON, "rendered": Form.RENDERED}

Progress = Callable[[int, int], None]
"""Gets the number of peers that have answered, and the number asked."""


class Ask(msgspec.Struct, frozen=True):
    query: Query
    encoded: bytes
    """The query as the caller wrote it, which is what is signed and passed on."""
    gen_arg: bytes
    form: Form
    began: float
    resumed: bool = False
    resumable: bool = False
    forwarded: bool = False
    signature: bytes = b""
    caller: Caller = UNKNOWN
    """Set by the peer that takes the call."""
    trace: bool = False
    via: Caller | None = None
    """The peer that passed the call on, on whose word `caller` stands."""
    can_sign: bool = False
    """The caller is a `Client`, which signs the query if it is told to."""
    cancel_stops: bool = True
    """At the peer that takes the call: whether the query ends if the call does."""
    origin: int = 0
    """If the call was passed on: that of the member for which it is meant."""

    @property
    def outlives_run(self) -> bool:
        """Whether the query goes on if its Run call ends without a stop.

        Its caller may be moving to another entry peer, and a command must not be cut off halfway.
        """
        return self.resumable or (self.query.task == "exec" and not self.query.code)

    @property
    def deadline(self) -> float:
        return self.began + self.query.timeout


class TaskDescription(NamedTuple):
    name: str
    version: str
    help: str
    fields: tuple[Field, ...] | None


class Stopper:
    """Stops the queries that it was passed to. Safe to use from any thread, or a signal handler."""

    def __init__(self) -> None:
        self.stopped = False
        self._listeners: list[Callable[[], object]] = []

    def stop(self) -> None:
        self.stopped = True
        for listener in list(self._listeners):
            listener()

    def listen(self, listener: Callable[[], object]) -> Callable[[], None]:
        """Call `listener` on a stop, perhaps more than once, until the function returned is called."""
        self._listeners.append(listener)
        if self.stopped:
            listener()
        return lambda: self._listeners.remove(listener)


def encode_argument(name: str, value: Any) -> bytes:
    try:
        return values.encode(value, values.MAX_ARGUMENT_BYTES)
    except BadInput as error:
        raise BadInput(f"{name}: {error}") from None


def new_id() -> str:
    return os.urandom(12).hex()


def ask(query: Query, gen_arg: bytes = values.NONE, form: Form = Form.VALUE, trace: bool = False) -> Ask:
    """A query that begins now."""
    _check(query)
    try:
        return Ask(query, msgspec.msgpack.encode(query), gen_arg, form, monotonic(), trace=trace)
    except UnicodeEncodeError:
        raise BadInput("a task's name, a target and a query id must be valid UTF-8") from None


def decode_query(data: bytes) -> Query:
    query = messages.decode_query(data)
    _check(query)
    return query


def _check(query: Query) -> None:
    if max(len(query.map_arg), len(query.reduce_arg), len(query.code)) > values.MAX_ARGUMENT_BYTES:
        raise BadInput(f"an argument is past the limit of {values.MAX_ARGUMENT_BYTES >> 20} MiB")
    if not (isinstance(query.timeout, int | float) and 0 < query.timeout <= MAX_TIMEOUT):
        raise BadInput(
            f"the timeout must be above 0 and at most {MAX_TIMEOUT:.0f} seconds, not {query.timeout!r}"
        )
    if not (isinstance(query.id, str) and 0 < len(query.id) <= MAX_ID_CHARS):
        raise BadInput(f"a query id is text of 1 to {MAX_ID_CHARS} characters")
    if not (isinstance(query.task, str) and query.task):
        raise BadInput("the query needs the name of a task")


def reply_from(result: Result) -> wire.StartReply:
    return wire.StartReply(
        complete=result.complete,
        answered=result.answered,
        missing=result.missing,
        why_missing=result.why_missing,
        failed=result.failed,
        skipped=result.skipped,
        stopped_early=result.stopped_early,
        height=result.height,
        elapsed=result.elapsed,
        tree=[edge._asdict() for edge in result.tree],
        notes=[wire.Note(text=text, peers=peers) for text, peers in result.notes.items()],
    )


def result_from(reply: wire.StartReply, data: bytes) -> Result:
    return Result(
        answered=reply.answered,
        failed=dict(sorted(reply.failed.items())),
        why_missing={name: reply.why_missing[name] for name in reply.missing},
        skipped=list(reply.skipped),
        stopped_early=reply.stopped_early,
        height=reply.height,
        elapsed=reply.elapsed,
        data=data,
        tree=[Edge(edge.parent, edge.child, edge.seconds) for edge in reply.tree],
        notes={note.text: list(note.peers) for note in reply.notes},
    )


def task_to_wire(task: TaskDescription) -> wire.Task:
    fields = msgspec.json.encode(task.fields).decode()
    return wire.Task(name=task.name, version=task.version, help=task.help, fields_json=fields)


def task_from_wire(task: wire.Task) -> TaskDescription:
    fields = msgspec.json.decode(task.fields_json, type=tuple[Field, ...] | None)
    return TaskDescription(task.name, task.version, task.help, fields)
