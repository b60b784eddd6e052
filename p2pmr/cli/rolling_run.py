"""Runs `p2pmr exec --batch`: one batch after another, until the last, an error or a signal."""

import os
import signal
import time
from collections.abc import Callable
from typing import Any

from p2pmr.cli import output, rolling, stdio
from p2pmr.cli.items import Show
from p2pmr.cli.query_options import QueryOptions
from p2pmr.cli.signals import LOSS_SIGNALS, handling, on_signals
from p2pmr.common import names
from p2pmr.errors import Error, NoPeerMatched, Unreachable
from p2pmr.process.process_tree import STOP_SECONDS
from p2pmr.queries.client import Client
from p2pmr.queries.result import Result


class RollingRun:
    def __init__(
        self,
        opts: QueryOptions,
        client: Client,
        args: dict[str, Any],
        batches: list[list[str]],
        absent: set[str],
        show_items: Show | None = None,
    ) -> None:
        self._show_items = show_items
        self._opts, self._client, self._args, self._batches = opts, client, args, batches
        if args["max_output"] is None and batches:  # one cut for all, or equal outputs would look different
            from p2pmr.builtin.execute import default_max_output

            self._args = {**args, "max_output": default_max_output(len(batches[0]))}
        self._absent, self._interrupted = absent, False

    def run(
        self,
        show: Callable[[Result], None],
        pause: float,
        stop_on_error: bool,
        has_stray_input: Callable[[], bool],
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
            target = names.as_target(batch)
            return self._opts.run(
                self._client,
                "exec",
                self._args,
                self._interrupt,
                stop_if_unread=True,
                show_items=self._show_items,
                on=target,
                alive=False,
            )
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
