"""Passes what the node has for a caller to that caller's call, and the caller's answers back."""

import asyncio
from dataclasses import dataclass
from functools import partial

from p2pmr.queries.net.item_queue import ItemQueue
from p2pmr.queries.net.stopper import Progress, Stopper
from p2pmr.queries.net.supply import Supply
from p2pmr.queries.node import events, streams
from p2pmr.queries.node.messages import Block, Credit, Echo, Want
from p2pmr.queries.peer.driver import CallerEffect, Driver


@dataclass(slots=True)
class CallHandle:
    """The ways in which the entry peer keeps in touch with one caller."""

    driver: Driver
    progress: Progress | None
    stopper: Stopper
    items: ItemQueue | None
    supply: Supply | None

    async def run(self, asked: events.QueryAsked) -> events.Answer:
        """Hand the query to the node, where `ActiveQueries.enter` takes it, and wait for the answer."""
        driver, ticket = self.driver, asked.ticket
        answer: asyncio.Future[events.Answer] = asyncio.get_running_loop().create_future()
        if self.items:
            self.items.credit = lambda credits: driver.handle(events.Credited(ticket, credits))
        driver.callers[ticket] = partial(self._pass_on, asked, answer)
        driver.handle(asked)
        self.stopper.listen(lambda: driver.handle(events.StopAsked(ticket)))
        try:
            return await answer
        except asyncio.CancelledError:
            if self.items:  # the query may go on for long, and must not keep what waited for the caller
                self.items.clear()
            raise

    def _pass_on(
        self, asked: events.QueryAsked, answer: "asyncio.Future[events.Answer]", effect: CallerEffect
    ) -> None:
        items = self.items
        if isinstance(effect, events.Answer | events.Reject):
            del self.driver.callers[asked.ticket]
        if answer.cancelled():
            if items and isinstance(effect, events.Deliver) and not asked.ask.resumable:
                # Nobody will come for these, so the command need not wait.
                chunk = effect.chunk
                items.credit([Credit(chunk.peer, chunk.run, chunk.offset + len(chunk.data))])
        elif isinstance(effect, events.Answer):
            if items:
                items.put(streams.last_probes(effect, asked.ask.query.id))
            answer.set_result(effect)
        elif isinstance(effect, events.Reject):
            answer.set_exception(effect.error)
        elif isinstance(effect, events.Deliver):
            if items:
                items.put([chunk := effect.chunk])
                if not chunk.data:  # a caller that is slow, or paused, is still there
                    items.credit([Credit(chunk.peer, chunk.run)])
        elif isinstance(effect, events.AskCaller):
            self._ask_for(asked.ticket, effect.want)
        else:
            if items:
                items.put((), effect.absent)
            if self.progress:
                self.progress(effect.answered, effect.expected)

    def _ask_for(self, ticket: int, want: Want) -> None:
        def report(message: Block | Echo) -> None:
            self.driver.handle(events.Supplied(ticket, message))

        if self.supply and want.numbers:
            self.supply(want.numbers, lambda number, data: report(Block(want.payload_id, number, data)))
        elif self.supply:
            report(Echo(want.payload_id, want.turn))
