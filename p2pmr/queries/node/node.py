"""Holds one peer's whole protocol state, and routes each event to the part that it concerns."""

from msgspec import Struct
from msgspec.structs import replace

from p2pmr.errors import NotReady
from p2pmr.queries.node import events, joining, limits, messages, outbound, payloads, streams
from p2pmr.queries.node.active_queries import ActiveQueries
from p2pmr.queries.node.events import Effects, Event
from p2pmr.queries.node.joining import Joining
from p2pmr.queries.node.membership import Membership
from p2pmr.queries.node.messages import Block, Credits, Echo, HandBack, Items, Reply, Request, Want, Working
from p2pmr.queries.node.table import Contact, Status


class Node(Struct, frozen=True, gc=False):
    membership: Membership
    queries: ActiveQueries
    joining: Joining = Joining()
    patience: float = 1.0
    """The factor by which every wait for a silent peer is multiplied."""

    def not_ready(self) -> NotReady | None:
        """Return why the peer takes no caller's query now, or None if it does."""
        me = self.membership.me
        if me.has_signed_off:
            return NotReady(f"{me.name} is not ready: it is leaving the pool")
        if not self.joining.ready:
            return NotReady(f"{me.name} is not ready: it has not joined its pool yet")
        return None


def step(node: Node, event: Event, now: float) -> tuple[Node, Effects]:
    """Return the node after this event, and the effects that the driver is to perform."""
    out: Effects = []
    queries = _step_queries(node, event, now, out)
    if queries is not None:
        return Node(node.membership, queries, node.joining, node.patience), out
    return _step_overlay(node, event, now, out), out


def _step_queries(node: Node, event: Event, now: float, out: Effects) -> ActiveQueries | None:
    """Handle an event that concerns queries alone, or return None. The most frequent kinds come first."""
    queries = node.queries
    if isinstance(event, events.Received):
        sender, message = event.sender, event.message
        if isinstance(message, Request):
            return queries.serve(sender, message, event.sent, now, out, event.verdict)
        if isinstance(message, Reply):
            key = message.call.computation
            message = limits.reply_within_memory(queries.computations, message, queries.name)
            return queries.update(key, lambda each: each.child_replied(sender, message, now, out), now, out)
        if isinstance(message, Working):
            return queries.children_working(sender, message, now, out)
        if isinstance(message, Items):
            streams.relay(queries, sender, message, out)
            return queries
        if isinstance(message, Credits):
            return streams.credited(queries, sender, message.call, message.credits, now, out)
        if isinstance(message, Want):
            return payloads.child_wants(queries, sender, message, out)
        if isinstance(message, Block | Echo):
            return payloads.supplied(queries, sender, message, out)
        if isinstance(back := message, HandBack):
            key = back.call.computation
            return queries.update(key, lambda each: each.child_handed_back(sender, back, now, out), now, out)
    elif isinstance(event, events.MapFinished):
        return streams.map_finished(queries, event, now, out)
    elif isinstance(event, events.ReduceFinished):
        return queries.update(
            event.computation, lambda each: each.reduce_finished(event.outcome, out), now, out
        )
    elif isinstance(event, events.TreeGenerated):
        return queries.update(event.computation, lambda each: each.tree_generated(event, now, out), now, out)
    elif isinstance(event, events.QueryAsked):
        if error := node.not_ready():
            out.append(events.Reject(event.ticket, error))
            return queries
        return queries.enter(event, node.membership.table, now, out)
    elif isinstance(event, events.Emitted):
        return streams.emitted(queries, event, now, out)
    elif isinstance(event, events.Credited):
        return streams.credited(queries, event.ticket, None, event.credits, now, out)
    elif isinstance(event, events.MapWants):
        return payloads.map_wants(queries, event, out)
    elif isinstance(event, events.Supplied):
        return payloads.supplied(queries, event.ticket, event.message, out)
    elif isinstance(event, events.StopAsked):
        return queries.stop(event.ticket, now, out)
    elif isinstance(event, events.Woken):
        return queries.update(event.computation, lambda each: each.expire(event.at, out), now, out)
    return None


def _step_overlay(node: Node, event: Event, now: float, out: Effects) -> Node:
    membership, queries, join = node.membership, node.queries, node.joining
    match event:
        case events.Beat():
            queries = queries.beat(event, node.patience, now, out)
            queries = streams.beat(queries, event, node.patience, now, out)
            queries = payloads.beat(queries, event, node.patience, now, out)
            for effect in out:
                if isinstance(effect, events.Disconnect):
                    membership = membership.doubt(effect.contact)
            if not node.not_ready():
                membership = membership.beat(event, node.patience, out)
            join, membership = joining.beat(join, membership, out)
        case events.Received(sender, message) if not isinstance(message, messages.QueryMessage):
            join, membership = _receive(join, membership, sender, message, out)
        case events.LinkLost(contact):
            queries = queries.update_all(lambda each: each.link_lost(contact, now, out), now, out)
            join, membership = joining.link_lost(join, membership.doubt(contact), contact, out)
        case events.LinkWanted(contact):
            outbound.request_call_back(membership.table, membership.me, contact, out)
        case events.SeedsChanged(gone, found):
            join, membership = joining.seeds_changed(join, membership, gone, found)
        case events.Started(address):
            me = replace(membership.me, address=address or membership.me.address)
            join, membership = joining.start(replace(membership, me=me), out)
        case events.RecordChanged(fields):
            membership = _amended(join, membership, out, **fields)
        case events.Introduced(members):
            join, membership = Joining(ready=True), replace(membership, table=membership.table.put(members))
        case events.TaskChanged(name, traits):
            tasks = queries.tasks.insert(name, traits) if traits else queries.tasks.discard(name)
            queries = replace(queries, tasks=tasks)
            own = tuple(sorted(task.name for task in tasks.values() if not task.built_in))
            membership = _amended(join, membership, out, tasks=own)
        case events.ForgetAsked(names):
            membership = membership.forget(names, out)
        case events.LeaveAsked(for_good):
            status = Status.LEFT if for_good else Status.STOPPED
            if join.ready and not membership.rival:
                membership = membership.sign_off(status, out)
            else:  # the name may be another peer's, so say nothing of it
                me = replace(membership.me, status=status)
                join, membership = Joining(ready=True), replace(membership, me=me, rival=None)
    if membership.farewells is not None:
        membership = membership.say_farewell(isinstance(event, events.Beat), out)
    return Node(membership, queries, join, node.patience)


def _amended(join: Joining, membership: Membership, out: Effects, **changes: object) -> Membership:
    """Change this peer's own record, and announce that if it has joined."""
    me = replace(membership.me, **changes)
    return membership.announce(me, out) if join.ready else replace(membership, me=me)


def _receive(
    join: Joining, membership: Membership, sender: Contact, message: messages.MembershipMessage, out: Effects
) -> joining.Step:
    if isinstance(message, messages.Join):
        if not membership.me.has_signed_off:
            return joining.welcome(join, membership, sender, message, out)
    elif isinstance(message, messages.Welcome):
        return joining.welcomed(join, membership, sender, message, out)
    elif isinstance(message, messages.CallBack):
        outbound.pass_on_call_back(membership.me, message, out)
    elif join.ready:
        return join, membership.receive(sender, message, out)
    elif isinstance(message, messages.Ping):
        # A pool that knows this peer can let it in when its seeds are dead.
        out += [
            events.Send(sender, messages.Ack(on_behalf_of=message.on_behalf_of)),
            events.Send(sender, messages.Join(sender.address)),
        ]
    return join, membership
