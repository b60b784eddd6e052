"""Holds the immutable State of one computation, its four transitions, and `try_next_reduce`.

Invariants, between any two transitions:
- Each peer of the roster is in exactly one place: the peer itself before `map_result`, an `unplanned`
  arc, an open child's roster, `pending`, `reducing` or `coverage`.
- `reduce_result` is the fold of `coverage.answered`. The two change together.
- Nothing is folded before the peer's own part, and one reduce runs at a time.
- A child's reply counts once, and not at all after the child was retired.
"""

from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from p2pmr.queries.node.coverage import NOBODY, Coverage, Part, Reasons, failed
from p2pmr.queries.node.messages import Roster
from p2pmr.queries.node.outcome import Outcome

BATCH_BYTES = 8 << 20
"""The most of several values that one reduce is given."""


class Child(Struct, frozen=True, gc=False):
    """One request to one child, identified by its index in `State.tree`."""

    roster: Roster
    gen_arg: bytes
    sent: float
    attempt: int = 0
    silent: int = 0
    """Beats since the child last sent anything."""
    unmentioned: int = 0
    """Beats since the child last said that it is working on this request."""
    answered: int = 0
    """How many of its peers had answered when it last reported progress."""
    absent: Reasons = ()
    """Which of them were absent then, if the query streams."""


class State(Struct, frozen=True, gc=False):
    map_result: Part | None = None
    tree: tuple[Child, ...] = ()
    unplanned: tuple[Roster, ...] = ()
    """The arcs for which the task's `generate_tree` has not returned yet."""
    child_reductions: frozenset[int] = frozenset()
    """The indexes of the children that have replied or were retired."""
    pending: tuple[Part, ...] = ()
    """The parts that wait to be folded."""
    reducing: tuple[Part, ...] = ()
    folds_singly: bool = False
    """Whether a reduce of several values has failed, so that each must be tried alone."""
    reduce_result: bytes | None = None
    coverage: Coverage = NOBODY
    final: bool = False
    abort: str = ""
    done: bool = False

    def open_children(self) -> list[tuple[int, Child]]:
        return [(index, child) for index, child in enumerate(self.tree) if index not in self.child_reductions]

    def is_open(self, index: int) -> bool:
        return 0 <= index < len(self.tree) and index not in self.child_reductions

    def with_child(self, index: int, child: Child) -> "State":
        return replace(self, tree=(*self.tree[:index], child, *self.tree[index + 1 :]))

    def unfolded(self) -> list[Part]:
        return [*self.reducing, *self.pending]


def update_map(state: State, own: Part) -> State:
    if state.map_result is not None:
        return state
    return replace(state, map_result=own, pending=(own, *state.pending))


def update_tree(state: State, arc: Roster, children: Iterable[Child], left_out: Coverage = NOBODY) -> State:
    """Return the state with the arc handed to these children, except for the peers in `left_out`."""
    return replace(
        state,
        tree=(*state.tree, *children),
        unplanned=state.unplanned and tuple([other for other in state.unplanned if other != arc]),
        pending=state.pending if left_out is NOBODY else (*state.pending, Part(None, left_out)),
    )


def add_child_result(state: State, index: int, parts: Sequence[Part], abort: str = "") -> State:
    if not state.is_open(index):
        return state
    return replace(
        state,
        child_reductions=state.child_reductions | {index},
        pending=(*state.pending, *parts),
        abort=state.abort or abort,
    )


def update_reduce(state: State, outcome: Outcome) -> State:
    parts = state.reducing
    if not parts:
        return state
    if outcome.value is not None:
        coverage, count = state.coverage, outcome.folded
        for part in parts[:count]:
            coverage = coverage.merge(part.coverage)
        return replace(
            state,
            reducing=(),
            pending=parts[count:] + state.pending,
            reduce_result=outcome.value,
            coverage=coverage,
            final=outcome.final or parts[count - 1].final,
        )
    if not outcome.error:  # out of time, as the whole computation is about to be
        return state
    if len(parts) > 1:
        return replace(state, reducing=(), pending=parts + state.pending, folds_singly=True)
    part = parts[0]
    if part.value is None:  # on_error raised
        return replace(state, reducing=(), pending=(*state.pending, part), abort=outcome.error)
    lost = part.coverage.without_value(failed(part.coverage.answered, outcome.error))
    return replace(state, reducing=(), pending=(*state.pending, Part(None, lost)))


def try_next_reduce(
    state: State, folds: bool = True, on_error: bool = False, waits: bool = False
) -> tuple[State, tuple[Part, ...]]:
    """Fold in whatever needs no task code, and return the new state and the parts to reduce next, if any.

    `folds` is False on a peer that lacks the task, which leaves the values pending for its parent.
    With `waits`, values stay pending while more are to come that the same reduce could take.
    """
    if state.done:
        return state, ()
    if state.abort or state.final:
        return replace(state, done=True), ()
    if state.map_result is None or state.reducing:
        return state, ()

    acc, coverage, waiting, final = state.reduce_result, state.coverage, [], False
    for part in state.pending:
        if part.value is None and not (on_error and (part.coverage.failed or part.coverage.missing)):
            coverage = coverage.merge(part.coverage)
        elif part.value is not None and acc is None and folds:
            acc, coverage, final = part.value, coverage.merge(part.coverage), part.final
        else:
            waiting.append(part)
    all_have_come = not state.unplanned and len(state.child_reductions) == len(state.tree)
    count = 0
    if not folds:
        final = any(part.final for part in waiting)
    elif waiting and acc is not None and not final:
        count = 1 if state.folds_singly else _batch_size(waiting, waits and not all_have_come)
    state = replace(
        state,
        pending=tuple(waiting[count:]),
        reducing=tuple(waiting[:count]),
        reduce_result=acc,
        coverage=coverage,
        final=final,
        done=final or (all_have_come and not count),
    )
    return state, state.reducing


def _batch_size(waiting: Sequence[Part], waits: bool) -> int:
    """Return how many of these parts the next reduce takes: none, if it waits and has room for more."""
    size = 0
    for place, part in enumerate(waiting):
        if part.value is None or (size := size + len(part.value)) > BATCH_BYTES:
            return place or 1
        if part.final:
            return place + 1
    return 0 if waits else len(waiting)
