"""Turns the arguments of `Client.run` into an `Ask`, which holds the encoded query, and signs it."""

import os
from collections.abc import Callable, Iterable
from typing import Any, TypedDict, get_args

from msgspec.structs import replace

from p2pmr.common import addresses
from p2pmr.errors import BadInput
from p2pmr.queries.execution import catalog, command, shipping
from p2pmr.queries.execution.calls import TaskInfo
from p2pmr.queries.execution.payload import Payload, PayloadLike
from p2pmr.queries.net import encoding
from p2pmr.queries.net.stopper import Progress, Stopper
from p2pmr.queries.node.ask import Ask
from p2pmr.queries.node.query import Form, Query
from p2pmr.queries.trust import signing
from p2pmr.queries.trust.credentials import Credentials

Target = str | Iterable[str] | None
"""The peers to ask: a target expression, or a list of its terms."""
Runnable = str | os.PathLike[str] | TaskInfo
Presence = Callable[[str, str | None], object]
"""A function that is given a peer that has dropped out and why, or one that is back and None."""
Notes = Callable[[str, str], object]
"""A function that is given a peer, or several as a target, and what there is to say about its files."""


class Options(TypedDict, total=False):
    """The keyword arguments of `run`."""

    gen_arg: Any
    reduce_arg: Any
    payload: PayloadLike | None
    """Bytes or a file of any size, which each map can read as `ctx.payload`."""
    on: Target
    alive: bool
    """Leave out peers that are stopped or known to be dead."""
    timeout: float | None
    partial: bool
    """Allow reading the value of an incomplete answer."""
    query_id: str | None
    version: str
    """Refuse to run any other version of the task."""
    form: Form
    """Have the entry peer give the value as JSON text, or rendered for people."""
    progress: Progress | None
    stopper: Stopper | None
    trace: bool
    """Record the query's tree in `Result.tree`."""


def follows_logs(task: Runnable, map_arg: Any) -> bool:
    return task == "grep" and isinstance(map_arg, dict) and bool(map_arg.get("follow"))


def is_file(task: Runnable) -> bool:
    return isinstance(task, os.PathLike) or (isinstance(task, str) and shipping.is_file(task))


def resolved(task: Runnable) -> str | TaskInfo:
    """Return a task's name, or the description of the task that a file holds."""
    if isinstance(task, TaskInfo):
        return task
    if not isinstance(task, str | os.PathLike):
        raise BadInput(f"a task is given by its name or its file, not as {task!r}")
    return shipping.task_in(os.fspath(task)) if is_file(task) else os.fspath(task)


def signed(ask: Ask, own: Credentials | None) -> Ask:
    return replace(ask, signature=signing.sign(own, signing.QUERY, ask.encoded, ask.query.timeout))


def ask_for(
    runnable: Runnable,
    map_arg: Any,
    options: Options,
    streams: bool = False,
    follows: bool = False,
    payload: Payload | None = None,
) -> Ask:
    task = resolved(runnable)
    if unknown := options.keys() - Options.__optional_keys__:
        raise TypeError(f"run() got an unexpected keyword argument {min(unknown)!r}")
    if (form := options.get("form", "value")) not in get_args(Form):
        raise BadInput(f"form must be one of: {', '.join(get_args(Form))}")
    on, timeout = options.get("on"), options.get("timeout")
    name, code = (task, b"") if isinstance(task, str) else (task.name, shipping.pack(task))
    if name in ("exec", catalog.DETACH) and not code and isinstance(map_arg, dict) and map_arg.get("script"):
        command.check_size(map_arg)
    query = Query(
        id=options.get("query_id") or encoding.new_id(),
        task=name,
        timeout=encoding.DEFAULT_TIMEOUT if timeout is None else timeout,
        map_arg=encoding.encode_argument("map_arg", map_arg),
        reduce_arg=encoding.encode_argument("reduce_arg", options.get("reduce_arg")),
        on=target(on),
        alive_only=bool(options.get("alive")),
        version=options.get("version", ""),
        cwd=_current_folder(),
        code=code,
        streams=streams,
        follows=follows,
        payload=payload.info if payload else None,
    )
    gen_arg = encoding.encode_argument("gen_arg", options.get("gen_arg"))
    return encoding.new_ask(query, gen_arg=gen_arg, form=form, trace=bool(options.get("trace")))


def target(on: Target) -> str | None:
    return None if on is None else text(",".join(addresses.several(on)))


def _current_folder() -> bytes:
    try:
        return os.getcwdb()
    except OSError:  # it was deleted
        return b""


def text(name: str) -> str:
    """Return the name as valid UTF-8, which protobuf demands."""
    return name.encode(errors="backslashreplace").decode()
