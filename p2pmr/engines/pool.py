"""--engine pool: a signed work request goes down the tree, and each chosen peer starts workers."""

from collections.abc import Collection, Mapping, Sequence
from typing import Self

import msgspec

from p2pmr.common import addresses as network
from p2pmr.common import names
from p2pmr.engines.job_reference import JobReference
from p2pmr.engines.pool_listing import WHY_NOT, PoolLister
from p2pmr.engines.remote import RemoteEngine, summary
from p2pmr.errors import BadInput, Refused, StoreError
from p2pmr.jobs.lifecycle.stored_job import StoredJob
from p2pmr.jobs.peer_inputs import Lister
from p2pmr.jobs.state import pinning
from p2pmr.jobs.state.records import dump
from p2pmr.jobs.workers.engine import MAX_WORKERS, OneOrMore
from p2pmr.process.resources import cores
from p2pmr.queries.client import Client
from p2pmr.queries.peer import job_supervisor
from p2pmr.queries.result import MemberInfo
from p2pmr.queries.trust import signing

REQUEST_SECONDS = 7 * 24 * 3600.0
"""How long a work request is valid, so that a peer that hears of it late still joins in."""
_WHAT_TO_START = (
    "The peers need a store and a bucket that they all reach. Start Redis, and use S3 or start a server for "
    "it such as SeaweedFS. Then give --store redis://HOST:6379/0 and --files s3://BUCKET/scratch, and put "
    "the output in s3:// too. For streaming and mrjob, set P2PMR_STORE and P2PMR_FILES instead."
)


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
            if not able(chosen := members(self._client, self._on)):
                which = " of that target" * bool(self._on)
                raise Refused(f"no live peer{which} runs jobs: {pinning.named(_problems(chosen))}")
        except BaseException:
            self._client.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._client.close()

    def size(self) -> int:
        """Return the number of workers, taking each peer to have as many cores as this host."""
        return len(able(members(self._client, self._on))) * (self._workers or cores())

    def lister(self) -> Lister:
        return PoolLister(self._client, self._on)

    def start(self, job: StoredJob, reference: JobReference) -> Mapping[str, str]:
        """Send the work request only to the peers that can use it, since it may hold a password."""
        chosen = members(self._client, self._on)
        problems = _problems(chosen)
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
        heard: dict[str, str] = result.value or {}
        answers = heard | result.failed | result.why_missing | asked_for
        if not (pool := job.spec.pool):
            return answers
        out_of_reach = {name: why for name, why in heard.items() if why}
        awaited = _awaited(job, refusals := result.failed | out_of_reach, out_of_reach)
        # The job does not go on without these peers, or it has said already that it does.
        told = {*awaited, *pool.unlisted, *pool.left_out} - refusals.keys()
        return {name: why for name, why in answers.items() if not (why and name in told)}


def _awaited(job: StoredJob, refusals: Mapping[str, str], out_of_reach: Collection[str]) -> set[str]:
    """Return the peers whose files are still to be read. Raises StoreError if the job cannot spare one."""
    phase = job.phase()
    awaited = set(pinning.awaited(job.spec, phase, job.committed(phase)))
    refusing = {name: why for name, why in refusals.items() if name in awaited}
    can_spare = phase.limits.keep_going and awaited - refusing.keys() - {""}
    if refusing and phase.state == "running" and not can_spare:
        job.cancel(f"{names.as_target(refusing)} could not work on it")
        remedy = f"{_WHAT_TO_START}\n" * any(name in out_of_reach for name in refusing)
        raise StoreError(f"{remedy}These peers cannot work on job {job.id}: {summary(refusing)}")
    return awaited


def _problems(chosen: Sequence[MemberInfo]) -> dict[str, str]:
    """Return the members that cannot work on jobs, with the reason."""
    return {member.name: WHY_NOT[member.status] for member in chosen if member.status in WHY_NOT}


def members(client: Client, on: str | None = None) -> list[MemberInfo]:
    return client.members(on, task="exec")


def able(chosen: Sequence[MemberInfo]) -> list[MemberInfo]:
    """Return the members that can work on jobs."""
    return [member for member in chosen if member.status not in WHY_NOT]
