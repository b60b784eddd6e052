"""Carries wants for the blocks of a payload up the tree, and the blocks down it.

Only the caller has the whole payload. After a repair a peer has several parents, of which one may lead to the
caller. So a peer that waits probes them in turn, and asks again wherever a probe is answered.
"""

from msgspec.structs import replace

from p2pmr.queries.node import streams
from p2pmr.queries.node.active_queries import ActiveQueries
from p2pmr.queries.node.block_cache import BlockCache, ReaderId
from p2pmr.queries.node.blocks import BLOCK_BYTES
from p2pmr.queries.node.computation import MapReduceComputation
from p2pmr.queries.node.events import (
    BEAT,
    AskCaller,
    Beat,
    CancelMap,
    Effects,
    GiveBlocks,
    MapFinished,
    MapWants,
    Send,
)
from p2pmr.queries.node.messages import Block, Echo, Want
from p2pmr.queries.node.outcome import Outcome
from p2pmr.queries.node.table import Contact

PEER_BLOCKS = 1024
"""The most blocks that the caches of all the queries on a peer hold together."""
GIVEN_BLOCKS = 8
"""The most blocks that a map gets at once."""
WAIT_SECONDS = 60.0
"""How long a map waits for a block with no sign of a caller. Each peer of the query adds a second."""
NO_CALLER = "the payload stopped coming, since its caller is gone or cannot be reached"


def map_wants(queries: ActiveQueries, event: MapWants, out: Effects) -> ActiveQueries:
    route = next(queries.routes_of(event.query_id), None)
    if not (route and (serving := _serving(queries, key := route.query.payload_id))):
        return queries
    numbers = _valid(serving, event.numbers)
    cache = replace(_cache(queries, serving).want(None, numbers, 0), awaited=numbers)
    return _advance(queries, key, cache, out)


def child_wants(queries: ActiveQueries, sender: Contact, want: Want, out: Effects) -> ActiveQueries:
    """Send a child the blocks that are here, and fetch the rest. Answer a probe behind those sent so far."""
    serving = _serving(queries, key := want.payload_id)
    if sender not in _children(serving):
        return queries
    cache = _cache(queries, serving)
    if not (numbers := _valid(serving, want.numbers)):
        out.append(Send(sender, Echo(key, want.turn, cache.unheard)))
        return queries
    out.extend(Send(sender, Block(key, n, cache.blocks[n])) for n in numbers if n in cache.blocks)
    is_repeat = want.turn >= 0
    return _advance(queries, key, cache.want(sender, numbers, 0 if is_repeat else len(numbers)), out)


def supplied(
    queries: ActiveQueries, parent: Contact | int, message: Block | Echo, out: Effects
) -> ActiveQueries:
    """Take a block or an echo from a parent or a caller."""
    cache = queries.caches.get(key := message.payload_id)
    if cache is None or not (parent == cache.route or parent in _parents(_serving(queries, key))):
        return queries
    if isinstance(message, Echo):
        if message.turn != cache.turn or not cache.asked:
            return queries
        _ask(parent, Want(key, tuple(sorted(cache.asked)), cache.turn), out)
        cache = replace(cache, route=parent, turn=cache.turn + 1, unheard=min(cache.unheard, message.unheard))
    elif message.number in cache.asked:
        if len(message.data) > BLOCK_BYTES:  # the cache counts blocks; an empty one fails the maps as well
            message = replace(message, data=b"")
        cache, readers = cache.arrived(message.number, message.data, parent)
        out.extend(Send(reader, message) for reader in readers if reader)
    return _advance(queries, key, cache, out)


def beat(queries: ActiveQueries, beat: Beat, patience: float, now: float, out: Effects) -> ActiveQueries:
    """Have each cache that waits send a probe, and end a map whose caller is gone."""
    for key, before in sorted(queries.caches.items()):
        if not (serving := _serving(queries, key)):
            queries = replace(queries, caches=queries.caches.discard(key))
            continue
        run, readers = queries.runs.by_query.get(before.query_id), list[ReaderId](_children(serving))
        readers += [None] if run and run.result is None else []
        cache = before.beat(readers, _capacity(queries), beat.counts)
        if cache.stalled and cache.stalled % streams.PROBE_BEATS == 0:
            parents = _parents(serving)
            next_ = parents[(cache.stalled // streams.PROBE_BEATS - 1) % len(parents)]
            _ask(next_, Want(key, (), cache.turn), out)
        if cache.awaited and cache.unheard * BEAT / patience >= WAIT_SECONDS + serving[0].request.terms.count:
            out.append(CancelMap(cache.query_id))
            ended = MapFinished(cache.query_id, Outcome(error=NO_CALLER))
            queries, cache = streams.map_finished(queries, ended, now, out), replace(cache, awaited=())
        queries = _advance(queries, key, cache, out)
    return queries


def _advance(queries: ActiveQueries, key: str, cache: BlockCache, out: Effects) -> ActiveQueries:
    """Give the map what it waits for if that is here, and ask for as much as the window allows."""
    if blocks := cache.ready(cache.awaited[:GIVEN_BLOCKS]):
        out.append(GiveBlocks(cache.query_id, blocks))
        cache = replace(cache.want(None, (), len(blocks)), awaited=())
    if numbers := cache.to_ask():
        _ask(cache.route, Want(key, numbers), out)
        cache = replace(cache, asked=cache.asked.union(numbers))
    return replace(queries, caches=queries.caches.insert(key, cache))


def _ask(parent: Contact | int, want: Want, out: Effects) -> None:
    out.append(Send(parent, want) if isinstance(parent, Contact) else AskCaller(parent, want))


def _serving(queries: ActiveQueries, key: str) -> list[MapReduceComputation]:
    """Return the computations of the query that has this payload, the newest first."""
    found = (e for e in queries.computations.values() if e.query.payload and e.query.payload_id == key)
    return sorted((each for each in found if each.parent is not None), key=lambda each: -each.id)


def _parents(serving: list[MapReduceComputation]) -> list[Contact | int]:
    return list(dict.fromkeys(each.parent for each in serving if each.parent is not None))


def _children(serving: list[MapReduceComputation]) -> list[Contact]:
    return [child.roster[0].contact for each in serving for _, child in each.state.open_children()]


def _valid(serving: list[MapReduceComputation], numbers: tuple[int, ...]) -> tuple[int, ...]:
    payload = serving[0].query.payload
    return tuple(number for number in dict.fromkeys(numbers) if payload and payload.has(number))


def _cache(queries: ActiveQueries, serving: list[MapReduceComputation]) -> BlockCache:
    query = serving[0].query
    cache = queries.caches.get(query.payload_id)
    return cache or BlockCache(query.id, _capacity(queries), _parents(serving)[0])


def _capacity(queries: ActiveQueries) -> int:
    return max(1, min(queries.cache_blocks, PEER_BLOCKS // (len(queries.caches) or 1)))
