"""Runs a peer's detached commands: starts them, saves their output as it comes, and ends them."""

import asyncio
import contextlib
import shlex
import time
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from p2pmr.errors import Error, Failed
from p2pmr.process.process_tree import STOP_SECONDS, await_stops
from p2pmr.queries.execution.command import DetachedCommand
from p2pmr.queries.peer.detached import records
from p2pmr.queries.peer.detached.records import Excerpt, Output, Record, Records
from p2pmr.queries.task import Context
from p2pmr.queries.trust.callers import Caller
from p2pmr.queries.trust.keyring import Keyring

MAX_RUNNING = 100
SHOWN_CHARS = 200
SAVE_SECONDS = 1.0
SAVED_BYTES_PER_SECOND = 200_000
"""A long output is saved less often, since each save writes all that is kept."""
TRIM_SECONDS = 600.0
END_SECONDS = STOP_SECONDS + 0.5
"""The time from a stop until the command is gone and its record is saved."""


class _Run:
    """A command that has not ended."""

    task: "asyncio.Task[None]"

    def __init__(self, record: Record, caller: Caller, limit: int) -> None:
        self.record, self.caller = record, caller
        self.streams = {"stdout": Excerpt(limit), "stderr": Excerpt(limit)}
        self.was_tried = asyncio.Event()
        """Set once it has started, or has failed to."""
        self.has_started = False
        self.why_unsaved = ""
        self.ending: tuple[str, str] | None = None
        """Once it is told to end, its state and the reason."""
        self.interrupt: Callable[[], object] | None = None

    def output(self) -> Output:
        (stdout, stdout_digest), (stderr, stderr_digest) = (each.kept() for each in self.streams.values())
        return stdout, stderr, stdout_digest, stderr_digest

    def end(self, state: str, why: str) -> None:
        if self.ending is None:
            self.ending = state, why
            if self.interrupt:
                self.interrupt()


class Supervisor:
    def __init__(self, folder: Path | None, keyring: Keyring) -> None:
        self.records, self._verifier = Records(folder), keyring.verifier
        self._runs: dict[str, _Run] = {}
        self._is_leaving = False
        keyring.on_new_revocations.append(self._end_revoked)

    async def start(self, ctx: Context, args: DetachedCommand, caller: Caller, targets: str) -> None:
        """Return once the command runs. Raise Failed if it does not."""
        limit = args.output_limit(ctx.pool_size)
        size = 2 * limit + len(args.stdin) + len(args.script or b"")
        if self._is_leaving:
            raise Failed("the peer is leaving")
        if any(args.id in known for known in (self._runs, self.records.by_id, self.records.unreadable)):
            raise Failed("it already has a command with this id")
        reserved = sum(run.record.size for run in self._runs.values())
        if len(self._runs) >= MAX_RUNNING or reserved + size > records.MAX_BYTES:
            raise Failed(
                f"it runs {len(self._runs)} detached commands, and has no room for another; "
                "stop some, or lower --max-output"
            )
        typed = " ".join(args.command) if args.shell else shlex.join(args.command)
        shown = typed if len(typed) <= SHOWN_CHARS else typed[: SHOWN_CHARS - 1] + "…"
        record = Record(args.id, caller.identity.name, shown, targets, time.time(), size)
        run = self._runs[args.id] = _Run(record, caller, limit)
        run.task = asyncio.create_task(self._supervise(run, args, ctx.peer.name, ctx.cwd))
        await run.was_tried.wait()
        if not run.has_started:
            raise Failed(f"it did not start: {run.record.why}")
        if run.why_unsaved:
            ctx.note(f"the result will not outlast a restart, since it cannot be saved: {run.why_unsaved}")

    def running(self) -> list[str]:
        """Return the ids of the commands that have not ended."""
        return list(self._runs)

    def stop(self, command_id: str, why: str) -> None:
        if run := self._runs.get(command_id):
            run.end(records.STOPPED, why)

    async def wait(self, command_id: str, seconds: float) -> None:
        """Wait until the command has ended, for this long at most."""
        if seconds > 0 and (run := self._runs.get(command_id)):
            await asyncio.wait([run.task], timeout=seconds)

    def record(self, command_id: str) -> Record | None:
        if why := self.records.unreadable.get(command_id):
            raise Failed(why)
        run = self._runs.get(command_id)
        return run.record if run else self.records.by_id.get(command_id)

    async def output(self, record: Record) -> Output:
        if run := self._runs.get(record.id):
            return run.output()
        return records.NO_OUTPUT if record.state == records.EXPIRED else await self.records.output(record)

    async def keep_tidy(self) -> None:
        """Remove what has expired, now and from time to time."""
        from p2pmr.process import scripts

        scripts.remove_leftovers()
        while True:
            if self.records.by_id:
                await self.records.trim()
            await asyncio.sleep(TRIM_SECONDS)

    async def leave(self, grace: float) -> None:
        """Give the commands this long to finish, then end them, and save what they printed."""
        self._is_leaving = True
        await asyncio.gather(*(self.wait(each, grace) for each in self._runs))
        for run in self._runs.values():
            run.end(records.LOST, "the peer was stopped, and ended it")
        await asyncio.gather(*(self.wait(each, END_SECONDS) for each in self._runs))

    def _end_revoked(self) -> None:
        for run in self._runs.values():
            if revocation := self._verifier.revocation(run.caller):
                run.end(records.STOPPED, revocation)

    async def _supervise(self, run: _Run, args: DetachedCommand, peer: str, cwd: str | None) -> None:
        try:
            # Saved first, so that no crash leaves a command that ran without a record.
            run.why_unsaved = await self.records.save(run.record, records.NO_OUTPUT)
            await self.records.trim()
            saving = asyncio.create_task(self._save_often(run))
            try:
                state, why, exit_code = await self._run(run, args, peer, cwd)
            finally:
                saving.cancel()
            output = run.output()
            size = len(output[0]) + len(output[1])
            run.record = replace(
                run.record, state=state, why=why, exit_code=exit_code, ended=time.time(), size=size
            )
            await self.records.save(run.record, output)
        finally:
            del self._runs[args.id]
            run.was_tried.set()

    async def _run(
        self, run: _Run, args: DetachedCommand, peer: str, cwd: str | None
    ) -> tuple[str, str, int | None]:
        """Run the command to its end, and return its state, the reason for that, and its exit code."""

        def on_start() -> None:
            run.has_started = True
            run.was_tried.set()

        if run.ending:
            return *run.ending, None
        run.interrupt, ran = run.task.cancel, None
        try:
            with contextlib.suppress(asyncio.CancelledError):  # it was stopped just after its timeout
                ran = await args.run(
                    peer,
                    timeout=args.timeout,
                    linger=STOP_SECONDS,
                    max_output=0,
                    cwd=cwd,
                    on_start=on_start,
                    on_output=lambda stream, data: run.streams[stream].add(data),
                )
        except (Error, OSError, RuntimeError) as error:  # such as no more processes or threads
            return records.EXITED, str(error), 126
        finally:
            run.interrupt = None
        if ran and not (ran.timed_out or ran.cancelled):
            why = "it left a process running; what that prints later is not kept" if ran.left_open else ""
            failure = "" if run.has_started else ran.stderr.decode(errors="replace").strip()
            return records.EXITED, failure or why, ran.exit_code
        await asyncio.to_thread(await_stops)  # all that it started
        state, why = run.ending if run.ending and ran and ran.cancelled else (records.TIMED_OUT, "")
        return state, why, 137

    async def _save_often(self, run: _Run) -> None:
        """Save the output while it grows, so that most of it outlasts a crash of the peer."""
        saved = size = 0
        while True:
            await asyncio.sleep(SAVE_SECONDS + size / SAVED_BYTES_PER_SECOND)
            if (length := sum(each.length for each in run.streams.values())) > saved and not run.why_unsaved:
                output = run.output()
                saved, size = length, len(output[0]) + len(output[1])
                run.why_unsaved = await self.records.save(run.record, output)
