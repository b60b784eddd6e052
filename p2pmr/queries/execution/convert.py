"""Turns the node's work into calls of task code, and their outcomes into events and a Result."""

import math
from collections import defaultdict
from typing import Any

import msgspec
from msgspec.structs import replace

from p2pmr import values
from p2pmr.common.names import as_target, in_order
from p2pmr.errors import BadInput, QueryFailed
from p2pmr.queries.execution.calls import Call, Method, Surveyed, TaskInfo
from p2pmr.queries.execution.runner import present
from p2pmr.queries.node import events
from p2pmr.queries.node.coverage import Coverage
from p2pmr.queries.node.events import Event, Traits, Work
from p2pmr.queries.node.outcome import Outcome
from p2pmr.queries.node.query import RENDERING_FORMS, Query
from p2pmr.queries.result import Result
from p2pmr.queries.task import Edge

SMALL_BYTES = 64 << 10
"""Work on more than this does not belong on the event loop."""
MAX_RUNS = 4
"""The most runs of one query, the first and those that its task asks for with `Again`."""


def traits_of(task: TaskInfo, executor: object, trace: bool = False) -> Traits:
    """Return what the node needs to know about a task."""
    own_tree, on_error = "generate_tree" in task.overrides, "on_error" in task.overrides
    record = task.record_tree or trace
    names_files = any(field.is_paths for field in task.fields or ())
    return Traits(
        task.name,
        task.version,
        own_tree,
        on_error,
        record,
        task.built_in,
        task.runs_code,
        executor,
        surveys="survey" in task.overrides,
        reads_files=names_files or "survey" in task.overrides or not task.built_in,
        names_files=names_files,
        reports_stop=task.built_in and task.name == "exec",
    )


def new_call(method: Method, deadline: float, query: Query, cwd: bytes = b"", **inputs: Any) -> Call:
    """Return a call for a query. `cwd` is the caller's folder, if this peer may use it.

    Shipped code is left out, since the task's process has it already.
    """
    if query.code or query.cwd != cwd:
        query = replace(query, code=b"", cwd=cwd)
    return Call(method, deadline, query, **inputs)


def call_for(work: Work, cwd: bytes, listings: bytes) -> Call:
    """Return the call of a task's method that does the node's `work`."""
    common = work.deadline, work.query
    if isinstance(work, events.RunMap):
        call = new_call("map", *common, cwd, share=work.share, listings=listings)
    elif isinstance(work, events.GenerateTree):
        arc = tuple(peer.name for peer in work.arc)
        call = new_call("generate_tree", *common, gen_arg=work.gen_arg, arc=arc, count=work.count)
    elif incoming := tuple([part.value for part in work.parts if part.value is not None]):
        call = new_call("reduce", *common, acc=work.acc, incoming=incoming)
    else:
        call = new_call("on_error", *common, acc=work.acc, failures=_failures(work.parts[0].coverage))
    return call if work.round is events.ONLY_ROUND else _in_round(call, work.round)


def _in_round(call: Call, round_: events.Round) -> Call:
    """Return the call as it is made in a survey, or in the round after one."""
    if round_.is_survey:
        return replace(call, method="survey" if call.method == "map" else "reduce_survey")
    if round_.survey is None:
        return call
    try:
        fold = msgspec.msgpack.decode(round_.survey, type=Surveyed)
    except msgspec.DecodeError:  # the call fails when it decodes these
        fold = Surveyed(b"\xc1", b"\xc1")
    file_survey = fold.file_survey if call.method == "map" else b""
    return replace(call, survey=fold.value, file_survey=file_survey, kept=round_.kept)


def event_for(work: Work, call: Call, outcome: Outcome, peer: str) -> Event:
    """Return the event that tells the node how its `work` ended."""
    if isinstance(work, events.RunMap):
        return events.MapFinished(work.query.id, outcome)
    # This error is shown beside other peers' names, so it says where it arose.
    error = outcome.error and f"{call.method} failed on {peer}: {outcome.error}"
    if isinstance(work, events.RunReduce):
        return events.ReduceFinished(work.computation, replace(outcome, error=error) if error else outcome)
    if outcome.value is None and not error:
        return events.Woken(work.computation, work.deadline)
    return events.TreeGenerated(work.computation, work.arc, outcome.routes, error)


def finish_call(answer: events.Answer, task: TaskInfo, call: Call) -> Call | Outcome:
    """Return the call that runs `finish` and `render`, or the finished value if no call is needed."""
    if answer.abort:
        raise QueryFailed(answer.abort + _absent(answer))
    value = answer.part.value
    failures = _failures(answer.unhandled) if "on_error" in task.overrides else ()
    methods = task.overrides & ({"finish", "render"} if call.form in RENDERING_FORMS else {"finish"})
    if not failures and (value is None or not methods):
        data = value or values.NONE
        if call.form == "value":
            return Outcome(data)
        if len(data) <= SMALL_BYTES:
            return Outcome(present(values.decode(data), call.form))
    edges = tuple(edge for edge in answer.part.coverage.edges if task.record_tree and edge[2] < math.inf)
    return _in_round(replace(call, method="finish", acc=value, failures=failures, edges=edges), answer.round)


def result_of(answer: events.Answer, finished: Outcome, elapsed: float, root: str | None = None) -> Result:
    """Return the query's Result. With the entry peer's name as `root`, it has the tree."""
    if finished.is_bad_argument:
        raise BadInput(finished.error + _absent(answer))
    if finished.is_worded:
        raise QueryFailed(finished.error + _absent(answer))
    if finished.value is None:
        raise QueryFailed(
            f"the last step failed: {finished.error or 'out of time; raise the timeout'}{_absent(answer)}"
        )
    coverage = answer.part.coverage
    return Result(
        answered=len(coverage.answered),
        failed=dict(coverage.failed),
        why_missing=dict(sorted(coverage.missing)),
        skipped=sorted(coverage.skipped),
        stopped_early=answer.part.final,
        height=coverage.height,
        elapsed=elapsed,
        data=finished.value,
        tree=[Edge("", root, elapsed), *(Edge(*edge) for edge in coverage.edges)] if root else [],
        notes={text: in_order(set(names)) for text, names in sorted(coverage.notes)},
    )


def _absent(answer: events.Answer) -> str:
    """Return lines that say who was not in the fold and why, for the error of a query that has no result."""
    by_reason = defaultdict(list)
    for name, why, _ in _failures(answer.part.coverage):
        by_reason[why].append(name)
    return "".join(f"\n{as_target(names)}: {why}" for why, names in list(by_reason.items())[:5])


def _failures(coverage: Coverage) -> tuple[tuple[str, str, bool], ...]:
    return (*((*entry, False) for entry in coverage.failed), *((*entry, True) for entry in coverage.missing))
