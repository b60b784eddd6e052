"""--engine pool: a signed work request goes down the tree, and each chosen peer starts workers."""

from collections.abc import Mapping, Sequence
from typing import Self

import msgspec

from p2pmr.common import addresses as network
from p2pmr.common import names
from p2pmr.engines.job_reference import JobReference
from p2pmr.engines.remote import RemoteEngine
from p2pmr.errors import BadInput, Refused
from p2pmr.jobs.lifecycle.stored_job import StoredJob
from p2pmr.jobs.state.records import dump
from p2pmr.jobs.workers.engine import MAX_WORKERS, OneOrMore
from p2pmr.queries.client import Client
from p2pmr.queries.peer import job_supervisor
from p2pmr.queries.result import MemberInfo
from p2pmr.queries.trust import signing

REQUEST_SECONDS = 7 * 24 * 3600.0
"""How long a work request is valid, so that a peer that hears of it late still joins in."""
_WHY_NOT = {
    "unable": "it was not started with --allow-exec",
    "dead": "it is dead",
    "stopped": "it is stopped",
    "unknown": "the pool has no such peer",
}


class PoolEngine(RemoteEngine):
    host = "peer"

    def __init__(
        self, workers: int | None, addresses: Sequence[str], on: OneOrMore, bundle: network.PathLike | None
    ) -> None:
        if (workers or 0) > MAX_WORKERS:
            raise BadInput(f"--workers must be at most {MAX_WORKERS} on each peer")
        self._workers, self._on = workers, None if on is None else ",".join(network.several(on))
        self._client = Client(addresses or None, bundle=bundle)

    def __enter__(self) -> Self:
        try:
            if not able(members(self._client, self._on)):
                which = " of that target" * bool(self._on)
                raise Refused(f"no live peer{which} runs jobs; start them with --allow-exec")
        except BaseException:
            self._client.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._client.close()

    def start(self, job: StoredJob, reference: JobReference) -> Mapping[str, str]:
        """Send the work request only to the peers that can use it, since it may hold a password."""
        chosen = members(self._client, self._on)
        problems = {m.name: _WHY_NOT[m.status] for m in chosen if m.status in _WHY_NOT}
        if not (on := names.as_target(member.name for member in able(chosen))):
            return problems
        signed = msgspec.msgpack.encode(
            job_supervisor.WorkRequest(job.id, self._on, self._workers, dump(reference))
        )
        signature = signing.sign(self._client.credentials, job_supervisor.PURPOSE, signed, REQUEST_SECONDS)
        announcement = list(job_supervisor.Announcement(signed, signature, on))
        result = self._client.run(
            job_supervisor.TASK, announcement, on=on, timeout=job_supervisor.ANSWER_SECONDS, partial=True
        )
        asked_for = problems if self._on else {}
        return dict.fromkeys(result.value or (), "") | result.failed | result.why_missing | asked_for


def members(client: Client, on: str | None = None) -> list[MemberInfo]:
    return client.members(on, task="exec")


def able(chosen: Sequence[MemberInfo]) -> list[MemberInfo]:
    """Return the members that can work on jobs."""
    return [member for member in chosen if member.status not in _WHY_NOT]
