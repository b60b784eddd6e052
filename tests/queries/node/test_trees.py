import math

from hypothesis import given
from hypothesis import strategies as st

from p2pmr.queries.node import ring, trees
from p2pmr.queries.node.table import Member, Status, Table

NAMES = st.lists(st.text("abcdef", min_size=1, max_size=3), unique=True, min_size=1, max_size=40)


def visit(roster, fanout, depth=0):
    yield roster[0], depth
    parts = trees.tile(roster[1:], fanout)
    assert len(parts) <= fanout
    assert [peer for part in parts for peer in part] == roster[1:], "the arcs tile, in ring order"
    for part in parts:
        yield from visit(part, fanout, depth + 1)


@given(st.integers(1, 600), st.integers(2, 9))
def test_arcs_tile_and_the_height_is_logarithmic(size, fanout):
    reached = list(visit(list(range(size)), fanout))
    assert sorted(peer for peer, _ in reached) == list(range(size))
    assert max(depth for _, depth in reached) == trees.height(size, fanout) <= math.log(size, fanout) + 1


def test_the_default_tree_is_the_narrowest_with_two_levels():
    for size in range(1, 100):
        least = next((fanout for fanout in range(4, 8) if trees.height(size + 1, fanout) <= 2), 8)
        assert trees.default_fanout(size) == least


@given(NAMES, st.integers(0, ring.SIZE - 1))
def test_the_greedy_route_ends_at_the_nearest_peer(names, address):
    roster, hops = names, 0
    while step := trees.greedy(roster[0], roster[1:], address, 4):
        (roster,), hops = step, hops + 1
    assert roster[0] == min(names, key=lambda name: ring.distance(ring.position(name), address))
    assert hops <= trees.height(len(names), 4)


@given(NAMES, st.lists(NAMES, max_size=5))
def test_any_routes_of_a_task_become_disjoint_parts_of_the_arc(arc, wanted):
    routes = trees.disjoint(arc, wanted)
    used = [arc[place] for route in routes if route for place in route]
    assert len(used) == len(set(used))
    for route, names in zip(routes, wanted, strict=True):
        assert route is None or (arc[route[0]] == names[0] and {arc[place] for place in route} <= set(names))


@given(NAMES, st.randoms())
def test_tables_agree_whatever_the_order_of_news(names, random):
    records = [Member(n, "h:1", 1, random.randrange(3), random.choice(list(Status))) for n in names * 3]
    at_once, one_by_one = Table().put(Table().news_in(records)), Table()
    for record in random.sample(records, len(records)):
        one_by_one = one_by_one.put(one_by_one.news_in([record]))
    assert (at_once.members, at_once.ring, at_once.digest) == (
        one_by_one.members,
        one_by_one.ring,
        one_by_one.digest,
    )
