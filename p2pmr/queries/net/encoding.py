"""Converts queries, results and task descriptions to and from the messages of the RPCs."""

import os
from time import monotonic
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from p2pmr import values
from p2pmr.errors import BadInput, Refused
from p2pmr.queries.execution.calls import Field
from p2pmr.queries.net import mapreduce_pb2 as wire
from p2pmr.queries.net import protocol
from p2pmr.queries.node.ask import Ask
from p2pmr.queries.node.query import MAX_TIMEOUT, Query
from p2pmr.queries.result import Result
from p2pmr.queries.task import Edge
from p2pmr.queries.trust.callers import Caller
from p2pmr.queries.trust.roles import Role

DEFAULT_TIMEOUT = 60.0
MAX_ID_CHARS = 128

_ask_decoder = msgspec.msgpack.Decoder(Ask)


class TaskDescription(NamedTuple):
    name: str
    version: str
    help: str
    fields: tuple[Field, ...] | None


def encode_argument(name: str, value: Any) -> bytes:
    try:
        return values.encode(value, values.MAX_ARGUMENT_BYTES)
    except BadInput as error:
        raise BadInput(f"{name}: {error}") from None


def new_id() -> str:
    return os.urandom(12).hex()


def new_ask(query: Query, **details: Any) -> Ask:
    """Check and encode a query that begins now. `details` are other fields of the Ask."""
    try:
        return Ask(msgspec.msgpack.encode(checked(query)), monotonic(), **details)
    except UnicodeEncodeError:
        raise BadInput("a task's name, a target and a query id must be valid UTF-8") from None


def ask_to_wire(ask: Ask) -> wire.AskEnvelope:
    body = msgspec.msgpack.encode(ask)
    return wire.AskEnvelope(body=body, age=monotonic() - ask.began, protocol=protocol.VERSION)


def ask_from_wire(envelope: wire.AskEnvelope, sent: float, sender: Caller) -> Ask:
    """Check and return what `sender` asks. `sent` is the earliest that it can have been sent."""
    if mismatch := protocol.mismatch(envelope.protocol, "the caller", "the peer"):
        raise Refused(mismatch)
    if not envelope.age >= 0:
        raise BadInput("`ask` has a bad age")
    try:
        ask = _ask_decoder.decode(envelope.body)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise BadInput(f"damaged `ask`: {error}") from None
    is_from_peer = ask.forwarded and sender.identity.role == Role.PEER
    return replace(
        ask,
        began=sent - envelope.age,
        caller=ask.caller if is_from_peer else sender,
        via=sender if is_from_peer else None,
        can_sign=not ask.forwarded,
        cancel_stops=not ask.outlives_run,
        again=b"",
    )


def checked(query: Query) -> Query:
    """Return the query, or raise BadInput if it is past a limit."""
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
    return query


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
        scope=result.scope,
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
        scope=reply.scope,
    )


def task_to_wire(task: TaskDescription) -> wire.Task:
    fields = msgspec.json.encode(task.fields).decode()
    return wire.Task(name=task.name, version=task.version, help=task.help, fields_json=fields)


def task_from_wire(task: wire.Task) -> TaskDescription:
    fields = msgspec.json.decode(task.fields_json, type=tuple[Field, ...] | None)
    return TaskDescription(task.name, task.version, task.help, fields)
