"""Runs a command with --batch: one batch after another, until the last, an error or a signal."""

import os
import signal
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from p2pmr.cli import output, rolling, stdio
from p2pmr.cli.query_options import QueryOptions, absentees, with_cause
from p2pmr.cli.signals import LOSS_SIGNALS, handling, on_signals
from p2pmr.common import names
from p2pmr.errors import Error, NoPeerMatched, Unreachable
from p2pmr.process.process_tree import STOP_SECONDS
from p2pmr.queries.result import Result

if TYPE_CHECKING:
    from p2pmr.queries.client import Client


def announce_batches(
    opts: QueryOptions, client: "Client", task: str, size: rolling.Size | None, dry_run: bool
) -> tuple[list[list[str]], set[str]]:
    """Return the batches and who will not run the task. Print those peers, or in a dry run the batches."""
    if size is None:
        return [], set()
    members = client.members(opts.on, opts.alive, task)
    batches, absent = rolling.batches([member.name for member in members], size), absentees(members)
    for number in range(len(batches)) if dry_run else ():
        output.say(rolling.title(batches, number), err=True)
    for status, some in () if dry_run else output.grouped(absent):
        output.say(f"{names.as_target(some)} will not run it: {with_cause(status, task)}", err=True)
    return batches, set(absent)


class RollingRun:
    """`run_query` is `QueryOptions.run`, with all given but the first signal and the target."""

    def __init__(self, run_query: Callable[..., Result], batches: list[list[str]], absent: set[str]) -> None:
        self._run_query, self._batches = run_query, batches
        self._absent, self._interrupted = absent, False

    def run(
        self,
        show: Callable[[Result], None],
        pause: float,
        stop_on_error: bool,
        has_stray_input: Callable[[], bool] = bool,
    ) -> Result:
        results: list[Result] = []
        resume_at = 0.0
        try:
            with (
                on_signals(self._interrupt, signals=[signal.SIGINT]),
                handling(LOSS_SIGNALS, self._lose_caller),
            ):
                for number, batch in enumerate(self._batches):
                    while not self._interrupted and time.monotonic() < resume_at:
                        time.sleep(0.02)
                    self._interrupted |= stdio.output_is_closed()
                    if self._interrupted or (results and has_stray_input()):
                        break
                    output.say(rolling.title(self._batches, number), err=True)
                    results.append(self._run_batch(batch, is_first=not results))
                    show(results[-1])
                    if stop_on_error and rolling.has_error(results[-1]):
                        break
                    # A command that timed out is reported at once, and still has its grace period.
                    may_be_ending = {*results[-1].failed, *results[-1].missing} - self._absent
                    resume_at = time.monotonic() + pause + STOP_SECONDS * bool(may_be_ending)
                    lost = set(results[-1].missing) - self._absent
                    if lost and batch is not self._batches[-1] and not self._interrupted:
                        output.say(
                            f"going on, though it may still be running on {names.as_target(lost)}", err=True
                        )
        finally:
            remaining = [name for batch in self._batches[len(results) :] for name in batch]
            whole = rolling.combined(results, remaining)
            for line in rolling.closing_lines(whole) if results or self._interrupted else ():
                output.say(line, err=True)
        return whole

    def _run_batch(self, batch: list[str], is_first: bool) -> Result:
        try:
            return self._run_query(first_signal=self._interrupt, on=names.as_target(batch), alive=False)
        except NoPeerMatched:
            return rolling.nobody(batch, "not a member of the pool")
        except Error as error:
            if is_first and not isinstance(error, Unreachable):
                raise
            self._interrupted = True  # the batch may have run, so it must not count as remaining
            return rolling.nobody(batch, f"outcome unknown: {error}")

    def _lose_caller(self) -> None:
        """Stop after this batch, so that the peers that remain can still be reported."""
        self._interrupted = True

    def _interrupt(self) -> None:
        os.write(2, b"stopping after this batch; Ctrl-C again stops it too\n")  # safe in a signal handler
        self._interrupted = True
