"""Reaches peers that can only dial out, as behind NAT.

Such a peer keeps links to its anchors, the nearest live peers before it on the ring that can be dialled, and
is their dependent. To reach it, a peer asks the anchors to have it call back. Nothing else passes through an
anchor. Two such peers can never talk, so each is a leaf in every tree, and only its anchors probe it.
"""

from p2pmr.queries.node.events import Effects, Send
from p2pmr.queries.node.messages import Ack, CallBack
from p2pmr.queries.node.table import Contact, Member, Table


def request_call_back(table: Table, me: Member, wanted: Contact, out: Effects) -> None:
    if not me.is_outbound and wanted.name in table.members:
        anchors = (anchor for anchor in table.anchors(wanted.name) if anchor.name != me.name)
        out.extend(Send(anchor.contact, CallBack(wanted, me.contact)) for anchor in anchors)


def pass_on_call_back(me: Member, message: CallBack, out: Effects) -> None:
    """Call back if this peer is the one wanted, or else pass the message to that one."""
    if message.wanted == me.contact:
        out.append(Send(message.by, Ack()))
    elif not me.is_outbound:
        out.append(Send(message.wanted, message))
