"""Asks a pool for the files that its peers give to a job, and waits for the peers that are missing."""

import time
from collections.abc import Sequence
from pathlib import Path

from p2pmr import values
from p2pmr.common import logs, names
from p2pmr.errors import BadInput, NoPeerMatched
from p2pmr.files.shared.input_reports import MATCHES_NOWHERE
from p2pmr.jobs.peer_inputs import Listed, PoolListing
from p2pmr.jobs.state import pinning
from p2pmr.jobs.state.records import Limits, PoolRequest, dump, load
from p2pmr.queries.client import Client
from p2pmr.queries.node.query import MAX_TIMEOUT

WHY_NOT = {
    "unable": "it was not started with --allow-exec",
    "dead": "it is dead",
    "stopped": "it is stopped",
    "unknown": "the pool has no such peer",
}
LOOK_SECONDS = 0.5
_TASK = Path(__file__).with_name("listing_task.py")


class PoolLister:
    """A `peer_inputs.Lister`. It waits for missing peers once, however often it is called."""

    def __init__(self, client: Client, on: str | None) -> None:
        self._client, self._on = client, on
        self._missed_since: float | None = None

    def __call__(self, request: PoolRequest, limits: Limits, peers: Sequence[str]) -> PoolListing:
        failed: dict[str, str] = {}
        silent: dict[str, str] = {}
        while True:
            statuses = self._statuses(peers)
            gone = {
                name: WHY_NOT[status] for name, status in statuses.items() if status in ("dead", "stopped")
            }
            failed |= {name: WHY_NOT[s] for name, s in statuses.items() if s in ("unable", "unknown")}
            absent = silent | gone
            asked = statuses.keys() - absent.keys() - failed.keys()
            if asked and failed and not (limits.keep_going or peers):
                raise BadInput(
                    f"cannot read the input on {pinning.named(failed)}. "
                    "Choose the peers with --on, or go on without some with --keep-going"
                )
            if absent and (peers or not failed) and self._waits_for(absent, limits):
                time.sleep(LOOK_SECONDS)
                silent = {}
                continue
            if not asked:
                return PoolListing(self._on, {}, absent, failed)
            result = self._client.run(
                _TASK,
                {"paths": list(request.patterns), "exclude": list(request.exclude), "request": dump(request)},
                on=names.as_target(asked),
                timeout=MAX_TIMEOUT,
                partial=True,
            )
            # Peers that come late may lack a pattern, since each has matched on those listed before.
            faults = {
                name: why
                for name, why in result.failed.items()
                if not (peers and why.endswith(MATCHES_NOWHERE))
            }
            if not (faults or result.why_missing):
                listed = {name: load(part, Listed) for name, part in result.value.items()}
                return PoolListing(self._on, listed, absent, failed)
            # The others are asked again, since they may have left shared files to these.
            failed |= {name: why.strip().rpartition("\n")[2] for name, why in faults.items()}
            silent |= result.why_missing

    def _statuses(self, peers: Sequence[str]) -> dict[str, str]:
        try:
            members = list(self._client.members(names.as_target(peers) or self._on, task="exec"))
        except NoPeerMatched:
            if not peers:
                raise
            members = []
        return dict.fromkeys(peers, "unknown") | {member.name: member.status for member in members}

    def _waits_for(self, absent: dict[str, str], limits: Limits) -> bool:
        if limits.alive or limits.keep_going:
            return False
        if self._missed_since is None:
            self._missed_since = time.monotonic()
            warning = (
                f"waiting {limits.peer_wait:g} s for {pinning.named(absent)}. After that the others map "
                "their files, and the job fails until it is resumed; --alive goes on without what is missing"
            )
            logs.warning(values.printable(warning))
        return time.monotonic() - self._missed_since < limits.peer_wait
