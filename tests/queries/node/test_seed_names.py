"""Seeds whose host name comes to stand for other addresses."""

from p2pmr.queries.node import joining
from p2pmr.queries.node.membership import Membership
from p2pmr.queries.node.messages import Welcome
from p2pmr.queries.node.table import Contact, Member, Table


def test_an_answer_through_a_name_that_has_since_resolved_does_not_hold_up_a_new_pool():
    me, other = Member("a", "10.0.0.1:7470", 1), Member("b", "10.0.0.2:7470", 2)
    as_sole_seed = Welcome("pool:7470", 2, False, (other,), (), (), (), True)
    waiting = Welcome(other.address, 2, False, (other,), ("a",), (me.address,), (), True)
    state = joining.Joining(
        contacts=(Contact("", other.address),),
        tried=frozenset([other.address]),
        offers=((other.contact, as_sole_seed), (other.contact, waiting)),
    )
    state, _ = joining.beat(state, Membership(me=me, table=Table().put([me])), [])
    assert state.ready
