"""Short stories on a fake clock."""

from itertools import accumulate, product
from random import Random

import pytest
from msgspec.structs import replace

from p2pmr.queries.node import events
from p2pmr.queries.node.table import Status
from p2pmr.queries.peer.lag import LagMeter
from p2pmr.queries.simulation.work import RandomWork
from p2pmr.queries.simulation.world import Network, World

NAMES = list("abcdef")


@pytest.fixture
def world():
    world = World(Random(1), Network(0.005), RandomWork(Random(1)))
    world.quits = []
    world.observers.append(lambda p, e: isinstance(e, events.Quit) and world.quits.append((p, str(e.error))))
    for name in NAMES:
        world.start(world.member(name), () if name == "a" else ("a:1",))
    world.run(5)
    return world


def views(world, name):
    """What the running peers think of `name`."""
    running = [p.node.membership.table for p in world.processes.values() if p.running]
    return {(table.members[name].status, table.members[name].address) for table in running}


def everyone_is_alive(world):
    return all(
        views(world, name) == {(Status.ALIVE, p.contact.address)} for name, p in world.processes.items()
    )


def test_a_crashed_peer_stays_expected_until_it_is_forgotten_and_may_return(world):
    world.kill(world.processes["c"], unplug=True)
    world.run(10)
    assert views(world, "c") == {(Status.DEAD, "c:1")}
    world.run(600)
    assert views(world, "c") == {(Status.DEAD, "c:1")}
    world.tell(world.processes["e"], events.ForgetAsked(("c", "d")))
    world.run(2)
    assert (views(world, "c"), views(world, "d")) == ({(Status.LEFT, "c:1")}, {(Status.ALIVE, "d:1")})
    world.start(world.member("c"), ("b:1",))
    world.run(2)
    assert everyone_is_alive(world)


def test_the_owner_can_have_the_dead_expire(world):
    owner = world.processes["a"]
    owner.node = replace(owner.node, membership=replace(owner.node.membership, forget_after_beats=120))
    world.kill(world.processes["c"])
    world.run(25)
    assert views(world, "c") == {(Status.DEAD, "c:1")}
    world.run(20)
    assert views(world, "c") == {(Status.LEFT, "c:1")}


def stop(world, name, for_good=False):
    world.tell(world.processes[name], events.LeaveAsked(for_good))
    world.kill(world.processes[name])


@pytest.mark.parametrize(("for_good", "status"), [(True, Status.LEFT), (False, Status.STOPPED)])
def test_a_clean_stop_is_known_at_once_and_lasts(world, for_good, status):
    stop(world, "c", for_good)
    for seconds in (0.3, 120):
        world.run(seconds)
        assert views(world, "c") == {(status, "c:1")}


def test_peers_that_stop_all_at_once_are_each_heard(world):
    going = [world.start(world.member(f"n{index}"), ("a:1",)) for index in range(40)]
    world.run(10)
    for process in going:
        world.tell(process, events.LeaveAsked(for_good=True))

    def exit_when_heard():
        for process in going:
            if process.running and process.node.membership.farewells is None:
                world.kill(process)

    world.run(3, until=exit_when_heard)
    assert not any(process.running for process in going)
    assert {status for p in going for status, _ in views(world, p.contact.name)} == {Status.LEFT}


def test_a_stopped_peer_can_be_forgotten_by_hand_or_by_time(world):
    stop(world, "c")
    stop(world, "d")
    world.run(1)
    world.tell(world.processes["e"], events.ForgetAsked(("c",)))
    world.run(1)
    assert (views(world, "c"), views(world, "d")) == ({(Status.LEFT, "c:1")}, {(Status.STOPPED, "d:1")})
    owner = world.processes["a"]
    owner.node = replace(owner.node, membership=replace(owner.node.membership, forget_after_beats=20))
    world.run(8)
    assert views(world, "d") == {(Status.LEFT, "d:1")}


def names_known_to(process):
    return "".join(sorted(process.node.membership.table.members))


def test_a_peer_that_is_moved_to_a_pool_that_is_not_up_yet_waits_for_it(world):
    world.kill(world.processes["c"])
    moved = world.start(world.member("c"), ("x:1",))
    world.run(30)
    assert moved.node.not_ready()
    world.start(world.member("x"))
    world.run(30)
    assert (names_known_to(moved), names_known_to(world.processes["b"])) == ("cx", "abcdef")
    assert not world.processes["b"].node.membership.table.is_alive("c")


def test_a_newcomer_joins_the_pool_that_knows_most_of_its_seeds(world):
    world.start(world.member("x"))
    other = world.start(world.member("y"), ("x:1",))
    world.run(2)
    newcomer = world.start(world.member("g"), ("y:1", "b:1", "c:1"))
    world.run(60)
    assert (names_known_to(newcomer), names_known_to(other)) == ("abcdefg", "xy")
    assert newcomer.node.joining.foreign == {"y:1"}


def test_a_namesake_in_another_pool_at_a_seed_s_address_does_not_end_a_peer(world):
    old = world.processes["b"]
    for name in "ab":
        world.kill(world.processes[name])
    world.start(world.member("x"))
    namesake = world.start(world.member("b", "a:1"), ("x:1",))
    world.run(2)
    back = world.start(world.member("b"), ("a:1",), old.node.membership.table)
    world.run(20)
    assert (world.quits, names_known_to(back), names_known_to(namesake)) == ([], "abcdef", "bx")


def test_a_forgotten_peer_returns_to_a_pool_whose_members_were_all_replaced(world):
    away = world.processes["b"]
    stop(world, "b", for_good=True)
    world.start(world.member("g"), ("a:1",))
    world.run(2)
    for name in "acdef":
        stop(world, name, for_good=True)
        world.run(1)
    world.start(world.member("b"), ("g:1",), away.node.membership.table)
    world.run(10)
    assert views(world, "b") == {(Status.ALIVE, "b:1")}
    assert world.processes["b"].node.membership.table.is_alive("g")


def test_two_pools_unite_once_a_peer_of_each_names_the_other(world):
    def restart(name, *seeds):
        world.kill(old := world.processes[name])
        world.start(world.member(name), seeds, old.node.membership.table)
        world.run(20)

    world.start(world.member("x"))
    world.start(world.member("y"), ("x:1",))
    world.run(2)
    restart("y", "x:1", "b:1")
    assert names_known_to(world.processes["y"]) == "xy"
    restart("b", "a:1", "y:1")
    assert everyone_is_alive(world)


def test_a_seed_that_comes_back_with_no_memory_is_found_though_another_has_joined_it(world):
    world.kill(world.processes["a"])
    world.run(20)
    world.start(world.member("a"))
    world.start(world.member("g"), ("a:1",))
    world.run(15)
    assert everyone_is_alive(world)


@pytest.mark.parametrize("away", [0, 0.7, 8, 21.3])
@pytest.mark.parametrize("is_forgotten", [False, True])
def test_a_rebuilt_seed_that_joins_only_itself_is_never_ready_alone(world, away, is_forgotten):
    world.kill(old := world.processes["a"])
    if is_forgotten:  # then only its unchanged settings tell it from a stranger
        world.start(world.member("a"), ("a:1",))
        world.run(10)
        stop(world, "a", for_good=True)
    world.run(away)
    rebuilt = world.start(world.member("a", old.contact.address), ("a:1",))
    for _ in range(200):
        world.run(0.05)
        assert rebuilt.node.not_ready() or names_known_to(rebuilt) == "abcdef"
    assert everyone_is_alive(world)


@pytest.mark.parametrize("is_forgotten", [False, True])
def test_a_new_seed_that_joins_itself_at_an_old_seed_s_address_has_its_own_pool(world, is_forgotten):
    stop(world, "a", for_good=is_forgotten)
    seed = world.start(world.member("x", "a:1"), ("a:1",))
    world.run(20)
    world.start(world.member("y"), ("a:1",))
    world.run(30)
    assert (names_known_to(seed), names_known_to(world.processes["b"])) == ("xy", "abcdef")


def test_peers_wait_for_a_seed_that_joins_only_itself(world):
    seed = world.start(world.member("x"), ("x:1",))
    for name in "yz":
        world.start(world.member(name), ("x:1", "y:1", "z:1"))
    world.run(6)
    assert names_known_to(seed) == "xyz"


def test_halves_that_have_forgotten_each_other_rejoin_through_a_seed(world):
    world.network.cuts = {*product("abc", "def"), *product("def", "abc")}
    world.run(60)
    world.tell(world.processes["a"], events.ForgetAsked(tuple("def")))
    world.tell(world.processes["d"], events.ForgetAsked(tuple("abc")))
    world.run(10)
    world.network.cuts = set()
    world.run(30)
    assert everyone_is_alive(world)


@pytest.mark.parametrize("address", ["a:1", "a:2"])
def test_a_seed_restarts_from_its_memory_at_any_address(world, address):
    old = world.processes["a"]
    world.kill(old)
    world.start(world.member("a", address), (), old.node.membership.table)
    world.run(2)
    assert everyone_is_alive(world)


def test_a_peer_with_dead_seeds_and_no_memory_is_found_by_its_pool(world):
    for name in "ac":
        world.kill(world.processes[name])
    world.run(20)
    assert world.start(world.member("c"), ("a:1",)).node.not_ready()
    world.run(10)
    assert views(world, "c") == {(Status.ALIVE, "c:1")}


def test_joining_a_peer_that_has_not_joined_gives_no_pool(world):
    waiting = [world.start(world.member("x"), ("gone:1", "x:1")), world.start(world.member("y"), ("x:1",))]
    world.run(60)
    assert all(process.node.not_ready() for process in waiting)


def test_the_second_peer_of_a_name_quits_and_the_first_is_undisturbed(world):
    first, before = world.processes["c"], world.processes["a"].node.membership.table
    second = world.start(world.member("c", "other:1"), ("a:1",))
    world.run(10)
    assert world.quits == [(second, "two live peers are named 'c': c:1 and other:1")]
    assert first.running
    assert world.processes["a"].node.membership.table is before


def test_a_peer_that_wakes_to_find_its_name_taken_quits(world):
    first = world.processes["c"]
    world.freeze(first)
    world.start(world.member("c", "other:1"), ("a:1",))
    world.run(20)
    world.thaw(first)
    world.run(10)
    assert world.quits == [(first, "two live peers are named 'c': other:1 and c:1")]
    assert everyone_is_alive(world)


def test_after_a_long_partition_the_halves_rejoin_and_accuse_none_of_their_own(world):
    world.network.cuts = {*product("abc", "def"), *product("def", "abc")}
    world.run(900)
    tables = {name: world.processes[name].node.membership.table for name in "ad"}
    assert [tables["a"].is_alive(name) for name in NAMES] == [True] * 3 + [False] * 3
    assert [tables["d"].is_alive(name) for name in NAMES] == [False] * 3 + [True] * 3
    world.network.cuts = set()

    def accusation():
        pairs = [*product("abc", "abc"), *product("def", "def")]
        return [(a, b) for a, b in pairs if not world.processes[a].node.membership.table.is_alive(b)]

    world.run(15, until=accusation)
    assert not accusation()
    assert everyone_is_alive(world)


def test_others_vouch_for_a_peer_that_one_cannot_reach(world):
    world.network.cuts = {("a", "b"), ("b", "a"), ("a", "c"), ("c", "a")}
    world.run(120, until=lambda: not everyone_is_alive(world))
    assert everyone_is_alive(world)


def test_a_pause_of_the_whole_machine_accuses_nobody(world):
    for process in world.processes.values():
        world.freeze(process)
    world.run(300)
    for process in world.processes.values():
        world.after(world.random.random(), world.thaw, process)
    world.run(30, until=lambda: not everyone_is_alive(world))
    assert everyone_is_alive(world)


@pytest.mark.parametrize(("lateness", "counted"), [(0.0, 100), (0.02, 100), (0.1, 25), (0.3, 0)])
def test_the_later_a_peer_s_timer_is_the_fewer_beats_count(lateness, counted):
    meters = list(accumulate([lateness] * 200, LagMeter.after, initial=LagMeter()))
    assert sum(meter.counts for meter in meters[-100:]) == pytest.approx(counted, abs=1)
    assert all(
        meter.counts for meter in list(accumulate([0.0] * 20, LagMeter.after, initial=meters[-1]))[-5:]
    )


def test_a_starved_peer_does_not_repeat_its_probes(world):
    node = world.processes["a"].node
    membership = node.membership.doubt(node.membership.table.members["b"].contact)
    membership, sent = membership.beat(events.Beat(), 1, []), []
    for _ in range(2):
        membership = replace(membership, beats=0).beat(
            events.Beat({node.membership.me.contact}, counts=False), 1, sent
        )
    assert (sent, "b" in membership.unanswered) == ([], True)
