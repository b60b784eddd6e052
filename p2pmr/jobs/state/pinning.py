"""The decisions about map tasks that only one peer can do, since they read its disk. All are pure."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from msgspec.structs import replace

from p2pmr.common.names import as_target
from p2pmr.jobs.state.progress import Phase
from p2pmr.jobs.state.records import MapInput, PoolInput, Spec, Stage

STARTING_SECONDS = 10.0
"""The least wait for a peer whose workers have not been seen yet, and may be starting."""


def peers_of(tasks: Iterable[MapInput]) -> list[str]:
    return [task.peer for task in tasks]


def pinned_tasks(pool: PoolInput) -> list[int]:
    return [task for task, peer in enumerate(pool.peers) if peer]


def peer_of(spec: Spec, stage: int, task: int) -> str:
    """Return the peer that must do a task, or "" if any worker can."""
    return spec.pool.peers[task] if spec.pool and stage == 0 else ""


def may_take(spec: Spec, stage: int, task: int, peer: str) -> bool:
    """Say whether a worker under `peer`, which is "" outside a pool, may take a task."""
    pinned = peer_of(spec, stage, task)
    return not (pinned and spec.pool) or (pinned == peer and pinned not in spec.pool.unlisted)


def awaited(spec: Spec, phase: Phase, committed: Collection[int]) -> dict[str, list[int]]:
    """Return the tasks of the phase that are still to do, by their peer or under "" if they have none."""
    found: dict[str, list[int]] = {}
    for task in phase.open_tasks:
        if task not in committed:
            found.setdefault(peer_of(spec, phase.stage, task), []).append(task)
    return found


def is_overdue(absent_for: float, wait: float, *, was_seen: bool) -> bool:
    return absent_for >= (wait if was_seen else max(wait, STARTING_SECONDS))


def widened_stages(stages: Sequence[Stage], maps: int) -> list[Stage]:
    """Return the stages with `maps` first maps. A map that follows a map has one task for each of those."""
    chained = next(number for number, stage in enumerate(stages) if stage.kind != "map")
    return [replace(stage, tasks=maps) for stage in stages[:chained]] + list(stages[chained:])


def widened_phase(stages: Sequence[Stage], phase: Phase) -> Phase:
    """Return the phase with the tasks that its stages have gained, which are open."""
    known = [
        [*winners, *[None] * (stage.tasks - len(winners))]
        for stage, winners in zip(stages, (*phase.winners, *phase.later), strict=False)
    ]
    return replace(phase, winners=known[: phase.stage + 1], later=known[phase.stage + 1 :])


def named(reasons: Mapping[str, str]) -> str:
    """Return the peers with their reasons, as in `web[1-2] (it is dead); db1 (it is stopped)`."""
    peers: dict[str, list[str]] = {}
    for peer, reason in reasons.items():
        peers.setdefault(reason, []).append(peer)
    return "; ".join(f"{as_target(some)} ({reason})" for reason, some in peers.items())
