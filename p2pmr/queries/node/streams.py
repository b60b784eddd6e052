"""Carries the items that maps emit up the tree, and the caller's credits down it.

A relay passes both on at once and keeps nothing. A map counts as finished only when the caller has all of its
items, so a peer whose items are cut short is failed or missing like any other.
"""

from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from p2pmr.queries.node.active_queries import ActiveQueries
from p2pmr.queries.node.computation import MapReduceComputation
from p2pmr.queries.node.events import (
    BEAT,
    Answer,
    Beat,
    CancelMap,
    Deliver,
    Effects,
    Emitted,
    MapFinished,
    ResumeMap,
    Send,
)
from p2pmr.queries.node.messages import CallId, Chunk, Credit, Credits, Items
from p2pmr.queries.node.outcome import Outcome
from p2pmr.queries.node.source import Source, window_for
from p2pmr.queries.node.table import Contact

PROBE_BEATS = 2
"""How often a source asks about chunks that the caller has not taken."""
FOLLOW_BEATS = 6
"""How often the source of a query that follows shows that it is there, when it has nothing to send."""
STOPPED_BEATS = 4
"""How long the last output of a command that was stopped waits for a caller that takes none."""
COMMAND_WAIT_SECONDS = 8.0
"""How long a command's output waits for a lost caller. After that it is dropped, and the command runs on."""
MAP_WAIT_SECONDS = 300.0
"""How long any other map waits for a lost caller before it is ended."""
NO_CALLER = "some of its items were dropped, since no caller was there to take them"


def emitted(queries: ActiveQueries, event: Emitted, now: float, out: Effects) -> ActiveQueries:
    source = queries.sources.get(event.query_id) or _new_source(queries, event.query_id)
    return _advance(queries, source.add(event.data), [], now, out) if source else queries


def map_finished(queries: ActiveQueries, event: MapFinished, now: float, out: Effects) -> ActiveQueries:
    """Pass on a map's outcome, or hold it back while the caller lacks some of the map's items."""
    if source := queries.sources.get(event.query_id):
        return _advance(queries, replace(source, outcome=source.outcome or event.outcome), [], now, out)
    return queries.map_finished(event, now, out)


def relay(queries: ActiveQueries, sender: Contact, items: Items, out: Effects) -> None:
    """Pass a child's chunk up, unless that child has been retired, or the chunk is not of its roster."""
    each, chunk = queries.computations.get(items.call.computation), items.chunk
    if each is None or chunk.run != each.query.id:
        return
    child = each.open_child(items.call.child, sender)
    if child and any(peer.name == chunk.peer for peer in child.roster):
        _send_up(each, chunk, out)


def credited(
    queries: ActiveQueries,
    parent: Contact | int,
    call: CallId | None,
    credits: Sequence[Credit],
    now: float,
    out: Effects,
) -> ActiveQueries:
    """Take this peer's own credit from a parent or a caller, and pass the others down."""
    serving = (each for each in queries.computations.values() if each.parent == parent)
    each = min((e for e in serving if call in (None, e.request.call)), key=lambda e: e.id, default=None)
    if each is None:
        return queries
    by_peer: defaultdict[str, list[Credit]] = defaultdict(list)
    for credit in credits:
        by_peer[credit.peer].append(credit)
    own = by_peer.pop(queries.name, ())
    for index, child in each.state.open_children() if by_peer else ():
        if theirs := tuple(c for peer in child.roster for c in by_peer.get(peer.name, ())):
            out.append(Send(child.roster[0].contact, Credits(CallId(each.id, index), theirs)))
    for credit in own:
        source = queries.sources.get(credit.run)
        if source and any(route is each for route in queries.routes_of(credit.run)):
            chunks: list[Chunk] = []
            queries = _advance(queries, source.credited(credit, each.id, chunks), chunks, now, out)
    return queries


def beat(queries: ActiveQueries, beat: Beat, patience: float, now: float, out: Effects) -> ActiveQueries:
    """Have each source that waits send a probe by every route, and give up on a caller that is gone."""
    following = {each.query.id for each in queries.computations.values() if each.follows}
    for run_id in sorted({*queries.sources, *following}):
        run = queries.runs.by_query.get(run_id)
        source = queries.sources.get(run_id) or _new_source(queries, run_id)
        if source is None or run is None or run.result is not None:  # it was stopped
            queries = replace(queries, sources=queries.sources.discard(run_id))
            continue
        routes = list(queries.routes_of(run_id))
        if source.sent or run_id in following:
            source = replace(source, idle=source.idle + 1, unheard=source.unheard + beat.counts)
            if not source.is_dropping and source.idle % (PROBE_BEATS if source.sent else FOLLOW_BEATS) == 0:
                for route in routes:
                    _send_up(route, source.probe(), out)
        waited = source.unheard * BEAT / patience
        is_command = any(each.task and each.task.runs_code for each in routes)
        is_stopped = source.outcome and all(each.stopped for each in routes)
        if is_command and (waited >= COMMAND_WAIT_SECONDS or (is_stopped and source.idle >= STOPPED_BEATS)):
            source = source.drop()
        elif waited >= MAP_WAIT_SECONDS or now >= run.keep_until:
            out.append(CancelMap(run_id))
            source = replace(source.drop(), outcome=Outcome())
        queries = _advance(queries, source, [], now, out)
    return queries


def last_probes(answer: Answer, run: str) -> list[Chunk]:
    """Return probes that say how much each finished map emitted, for the caller to check what it got."""
    return [Chunk(name, run, size, size) for name, size in answer.part.coverage.emitted]


def _new_source(queries: ActiveQueries, run_id: str) -> Source | None:
    """Return the source for a map that is running, or None if it is not."""
    run = queries.runs.by_query.get(run_id)
    if run is None or not run.waiting:
        return None
    route, share = run.waiting[-1]
    return Source(queries.name, run_id, min(queries.max_window, window_for(share.count)), route)


def _advance(
    queries: ActiveQueries, source: Source, chunks: list[Chunk], now: float, out: Effects
) -> ActiveQueries:
    """Send what the window allows, then let the map go on, or finish it if the caller has everything."""
    source = source.send(chunks)
    if route := queries.computations.get(source.route):
        for chunk in chunks:
            _send_up(route, chunk, out)
    if (outcome := source.outcome) and source.is_drained:
        error = "\n".join(filter(None, [outcome.error, NO_CALLER * source.is_dropping]))
        finished = MapFinished(source.run, replace(outcome, error=error, emitted=source.offset))
        return replace(queries, sources=queries.sources.discard(source.run)).map_finished(finished, now, out)
    if source.is_map_paused and source.has_room:
        out.append(ResumeMap(source.run))
        source = replace(source, is_map_paused=False)
    return replace(queries, sources=queries.sources.insert(source.run, source))


def _send_up(computation: MapReduceComputation, chunk: Chunk, out: Effects) -> None:
    if isinstance(computation.parent, Contact):
        out.append(Send(computation.parent, Items(computation.request.call, chunk)))
    elif computation.parent is not None:
        out.append(Deliver(computation.parent, chunk))
