import pytest

from p2pmr.errors import BadInput, Refused, Unreachable, Unsigned
from p2pmr.queries.client import request
from p2pmr.queries.net.connection import complete
from p2pmr.queries.net.failover import Failover
from p2pmr.queries.net.stopper import Stopper


class Peers:
    """Each address fails with its error or gives its value. Only "cold" fails before it is asked."""

    def __init__(self, **outcomes):
        self.outcomes, self.asks = outcomes, []
        self.failover = Failover(list(outcomes), lambda address: Scripted(self, address))

    def run(self):
        return complete(self.failover.run(request.ask_for("count", None, {}), None, Stopper()))


class Scripted:
    def __init__(self, peers, address):
        self.peers, self.address = peers, address

    async def run(self, conversation, _stopper):
        self.peers.asks.append(conversation.ask)
        conversation.asked = self.address != "cold"
        if isinstance(outcome := self.peers.outcomes[self.address], Exception):
            raise outcome
        return outcome


def test_a_query_is_resumed_only_after_a_peer_was_asked_and_failed_peers_go_last():
    peers = Peers(cold=Unreachable("down"), dies=Unreachable("gone"), good=7)
    assert peers.run() == 7
    assert [ask.resumed for ask in peers.asks] == [False, False, True]
    assert [ask.resumable for ask in peers.asks] == [True, True, False]
    assert peers.failover.addresses == ["good", "cold", "dies"]


def test_the_first_error_is_reported_with_the_number_of_others():
    with pytest.raises(Refused, match=r"^no \(and 1 more peer failed\)$"):
        Peers(a=Refused("no"), b=Unreachable("down")).run()


def test_an_error_that_any_peer_would_give_ends_the_call():
    with pytest.raises(BadInput):
        Peers(a=BadInput("bad"), b=7).run()
    with pytest.raises(Unsigned) as refusal:
        Peers(a=Unreachable("gone"), b=Unsigned("sign"), c=7).run()
    assert refusal.value.resumed
