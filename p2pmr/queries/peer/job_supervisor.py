"""Runs a peer's part in bulk jobs: checks work requests, keeps workers running, and tells later peers.

Anyone may pass a request on, because each peer checks the operator's signature for itself. A job's workers
are under a process of their own, so the peer imports nothing of the job's code and keeps nothing once it
ends.
"""

import asyncio
import contextlib
import random
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import msgspec

from p2pmr import values
from p2pmr.common import installation, logs, names
from p2pmr.errors import Error, Failed, Refused
from p2pmr.files.access import Access
from p2pmr.process.children import Child
from p2pmr.process.loop_channel import LoopChannel
from p2pmr.queries.node import scopes, targets
from p2pmr.queries.node.membership import Membership
from p2pmr.queries.node.table import Member, Status
from p2pmr.queries.peer.admission import open_signed
from p2pmr.queries.peer.entry import Entry
from p2pmr.queries.task import Context, Task
from p2pmr.queries.trust.verifier import Signer, Verifier

TASK = ".work"
PURPOSE = "work-order"
ANSWER_SECONDS = 60.0
HAND_BACK_SECONDS = 2.0
POLL_SECONDS = 0.2
"""How often the table is checked for new peers while a job runs."""
RESTARTS = 12
"""Enough restarts for a task that kills its workers' process to reach the limit that fails its job."""
BEGUN, OVER, OUT_OF_REACH = "begun", "over", "out of reach"
"""What the workers' process reports. Any other text says why it cannot work, and may follow OUT_OF_REACH."""


class WorkRequest(msgspec.Struct, frozen=True):
    """What an operator signs to have peers work on a job. It expires with the signature."""

    job: str
    on: str | None
    workers: int | None
    payload: bytes
    """The store, and the hash of the job in it. It may hold a password."""


class Announcement(NamedTuple):
    request: bytes
    signature: bytes
    sent_to: str
    """The target that this was sent to, so that its receivers need not tell those peers again."""


@dataclass
class _Job:
    announcement: Announcement
    request: WorkRequest
    signer: Signer
    told: set[int] = field(default_factory=set)
    """The boots of the members that know of the job."""
    answered: asyncio.Event = field(default_factory=asyncio.Event)
    problem: str = ""
    is_out_of_reach: bool = False
    """The problem is that this host does not reach the job's data."""
    has_begun: bool = False
    process: Child | None = None
    supervision: "asyncio.Task[None] | None" = None


class JobSupervisor:
    def __init__(
        self, verifier: Verifier, membership: Callable[[], Membership], entry: Entry, access: Access
    ) -> None:
        self._access = access
        self._verifier, self._membership, self._entry = verifier, membership, entry
        self._jobs: dict[str, _Job] = {}
        self._is_leaving = False

    def task(self) -> type[Task]:
        supervisor = self

        class Work(Task):
            """Starts work on a job. Its value has what `hear` returned on each peer, by name."""

            name, inline = TASK, True

            async def map(self, ctx: Context) -> Any:
                try:
                    return {ctx.peer.name: await supervisor.hear(msgspec.convert(ctx.map_arg, Announcement))}
                except msgspec.DecodeError:
                    raise Failed("that is not a work request") from None

            def reduce(self, ctx: Context, acc: dict[str, str], value: dict[str, str]) -> dict[str, str]:
                return acc | value

        return Work

    async def hear(self, announcement: Announcement) -> str:
        """Return "" once this peer works on the job or finds it over, or why it cannot reach the job's data.

        Raises if it may not work, or cannot for another reason.
        """
        me, (payload, signature, _) = self._membership().me, announcement
        request, signer = open_signed(self._verifier, PURPOSE, payload, signature, WorkRequest, me)
        if not me.allows_exec:
            raise Refused("access refused: the peer was not started with --allow-exec")
        if self._is_leaving:
            raise Refused("the peer is leaving")
        told = {member.boot for member in self._chosen(announcement.sent_to, signer)}
        if (job := self._jobs.get(request.job)) is None:
            job = self._jobs[request.job] = _Job(announcement, request, signer)
            job.supervision = asyncio.create_task(self._supervise(job))
        elif signer.signed > job.signer.signed and request != job.request:
            job.announcement, job.request, job.signer = announcement, request, signer
        job.told |= told | {me.boot}
        await job.answered.wait()
        if job.problem and not job.is_out_of_reach:
            raise Failed(job.problem)
        return job.problem

    async def hand_back(self) -> None:
        """Have the workers return their tasks, so that others need not wait for the leases to end."""
        self._is_leaving = True
        for job in self._jobs.values():
            if job.process:
                job.process.terminate()
            elif job.supervision:
                job.supervision.cancel()
        if supervisions := [job.supervision for job in self._jobs.values() if job.supervision]:
            await asyncio.wait(supervisions, timeout=HAND_BACK_SECONDS)

    def close(self) -> None:
        self._is_leaving = True
        for job in self._jobs.values():
            if job.process:
                job.process.end()
            if job.supervision:
                job.supervision.cancel()

    async def _supervise(self, job: _Job) -> None:
        """Run the workers' process, and restart it if it dies or ends just as the job is resumed."""
        try:
            for restart in range(RESTARTS + 1):
                request, report = job.request, await self._run_workers(job)
                job.problem = "" if report == OVER else report
                if job.problem and not self._is_leaving:
                    logs.warning("cannot work", job=request.job, why=job.problem)
                is_final = report == OVER or not job.has_begun or self._objection(job)
                if self._is_leaving or (is_final and request is job.request):
                    break
                job.answered.clear()
                await asyncio.sleep(min(restart**2, 25))
        finally:
            job.answered.set()
            del self._jobs[job.request.job]

    async def _run_workers(self, job: _Job) -> str:
        """Run the workers' process once, and return its last report."""
        request, me, job.is_out_of_reach = job.request, self._membership().me, False
        sharers = (
            sum(member.shares_disk for member in self._chosen(request.on, job.signer))
            if me.shares_disk
            else 1
        )
        if installation.is_replaced():
            return installation.REPLACED
        try:
            job.process = process = Child(_workers_module())
        except OSError as error:
            return f"cannot start workers: {error.strerror}"
        replies: asyncio.Queue[bytes | None] = asyncio.Queue()
        try:
            with contextlib.ExitStack() as stack:
                channel = LoopChannel(process.channel, replies.put_nowait, lambda: replies.put_nowait(None))
                stack.callback(channel.detach)
                work = [request.payload, request.workers, sharers or 1, me.name, self._access]
                channel.send(msgspec.msgpack.encode(work))
                while (reply := await replies.get()) is not None:
                    if (report := reply.decode()) == OUT_OF_REACH:
                        job.is_out_of_reach = True
                        continue
                    if report != BEGUN:
                        return report
                    logs.info("working", job=request.job, operator=job.signer.identity.name)
                    job.problem, job.has_begun = "", True
                    job.answered.set()
                    stack.callback(asyncio.create_task(self._watch(job, process)).cancel)
            return self._objection(job) or f"the process of its workers {process.end()}"
        finally:
            job.process = None
            process.end()

    async def _watch(self, job: _Job, process: Child) -> None:
        """Announce the job to new peers, and stop its workers once their operator is revoked or expired.

        Every working peer would announce it, so each waits at random, and most then find that it is done.
        """
        seen, pause = None, POLL_SECONDS
        while not self._objection(job):
            if (table := self._membership().table) is not seen and self._has_untold_peers(job):
                await asyncio.sleep(random.uniform(0, min(10.0, len(table.ring) / 10)))
                if self._has_untold_peers(job):
                    await self._announce(job)
                pause = min(30.0, 2 * pause) if self._has_untold_peers(job) else POLL_SECONDS
            else:
                seen, pause = table, POLL_SECONDS
            await asyncio.sleep(pause)
        process.terminate()

    async def _announce(self, job: _Job) -> None:
        members = self._chosen(job.request.on, job.signer)
        on = names.as_target(member.name for member in members)
        argument = values.encode(list(job.announcement._replace(sent_to=on)))
        told, silent = set(job.told), {member.name for member in members}
        with contextlib.suppress(Error):
            result = await self._entry.run_own(TASK, on, ANSWER_SECONDS, argument, job.signer.caller.scope)
            silent = set(result.missing)
        # This peer received the announcement too, and `hear` marked all its targets as told.
        job.told = told | {member.boot for member in members if member.name not in silent}

    def _has_untold_peers(self, job: _Job) -> bool:
        return any(member.boot not in job.told for member in self._chosen(job.request.on, job.signer))

    def _chosen(self, on: str | None, signer: Signer) -> list[Member]:
        """Return the live members that allow exec, and are in the target and in the signer's scope."""
        members = scopes.inside(signer.caller.scope, self._membership().table)
        able = [member for member in members if member.status is Status.ALIVE and member.allows_exec]
        return able if on is None else targets.among(on, able)

    def _objection(self, job: _Job) -> str:
        return self._verifier.lapse(job.signer.holder) if job.signer.holder else ""


@cache
def _workers_module() -> str:
    """Return the program that runs a job's workers. It is an entry point, since it lies in a layer above."""
    from importlib.metadata import entry_points  # slow to import

    return entry_points(group="p2pmr.peer_programs")["job-workers"].module
