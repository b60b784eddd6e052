"""Simulates callers that supply a payload and maps that read it, and checks what each map got."""

from dataclasses import dataclass, field

from p2pmr.queries.node import events
from p2pmr.queries.node.blocks import BLOCK_BYTES, PayloadInfo
from p2pmr.queries.node.messages import Block, Echo
from p2pmr.queries.simulation.world import Process, World

CACHE_BLOCKS = 6
"""A cache so small that a reader which begins late finds its blocks gone."""
MAX_BLOCKS = 24
READ_AHEAD = 4


@dataclass
class Reading:
    """One map's way through a payload."""

    wanted: list[int]
    got: list[bytes] = field(default_factory=list)
    end: events.MapFinished | None = None
    """The end of the map, if that waits for the reading."""


class Payloads:
    def __init__(self, world: World) -> None:
        self.world, self.broken = world, list[str]()
        self._readings: dict[tuple[str, str], Reading] = {}
        world.cache_blocks, world.defers = CACHE_BLOCKS, self._defers
        world.observers.append(self._observe)

    def new(self) -> PayloadInfo:
        return PayloadInfo(self.world.random.randint(0, MAX_BLOCKS) * BLOCK_BYTES, b"")

    def _observe(self, process: Process, effect: events.Effect) -> None:
        world, name = self.world, process.contact.name
        if isinstance(effect, events.RunMap) and effect.query.payload and not effect.round.is_survey:
            share = world.random.choice([1.0, 1.0, 0.3])
            wanted = [n for n in range(effect.query.payload.blocks) if world.random.random() < share]
            self._readings[effect.query.id, name] = Reading(wanted)
            world.after(world.random.random() ** 4, self._read, process, effect.query.id)
        elif isinstance(effect, events.GiveBlocks):
            reading = self._readings[effect.query_id, name]
            reading.got += effect.blocks
            if reading.got != [_block(effect.query_id, n) for n in reading.wanted[: len(reading.got)]]:
                self.broken.append(f"{name} did not get the blocks of {effect.query_id} once and in order")
            world.after(world.random.random() ** 8 / 4, self._read, process, effect.query_id)
        elif isinstance(effect, events.AskCaller):
            want, query_id = effect.want, world.tickets[effect.ticket]
            blocks = [Block(want.payload_id, number, _block(query_id, number)) for number in want.numbers]
            for message in blocks if want.numbers else (Echo(want.payload_id, want.turn),):
                world.after(
                    world.network.latency, world.tell, process, events.Supplied(effect.ticket, message)
                )
        elif isinstance(effect, events.Answer):
            self._check(effect)
        if any(len(cache.blocks) > CACHE_BLOCKS for cache in process.node.queries.caches.values()):
            self.broken.append(f"{name} holds more blocks than its cache has room for")

    def _read(self, process: Process, query_id: str) -> None:
        reading = self._readings[query_id, process.contact.name]
        if query_id not in process.maps:
            return
        if numbers := reading.wanted[len(reading.got) :][:READ_AHEAD]:
            self.world.tell(process, events.MapWants(query_id, tuple(numbers)))
        elif reading.end:
            self.world.end_map(process, reading.end)

    def _defers(self, process: Process, end: events.MapFinished) -> bool:
        """Hold back the end of a map that has more to read, unless it has failed or run out of time."""
        reading = self._readings.get((end.query_id, process.contact.name))
        if reading is None or end.outcome.value is None or len(reading.got) >= len(reading.wanted):
            return False
        reading.end = end
        return True

    def _check(self, answer: events.Answer) -> None:
        query_id = self.world.tickets[answer.ticket]
        for peer in answer.part.coverage.answered:
            if (reading := self._readings.get((query_id, peer))) and len(reading.got) < len(reading.wanted):
                self.broken.append(f"{peer} lacks blocks of {query_id}, and the answer does not name it")


def _block(query_id: str, number: int) -> bytes:
    return f"{query_id} {number}".encode()
