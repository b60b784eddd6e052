"""The survey round: through `p2pmr.testing`, on real peers, and as stories in the simulator."""

from random import Random

import pytest
from msgspec.structs import replace

import p2pmr
from p2pmr import testing, values
from p2pmr.queries.node import events, runs, survey
from p2pmr.queries.node.messages import Request
from p2pmr.queries.node.query import Query
from p2pmr.queries.simulation import promises, trial, work
from p2pmr.queries.simulation.world import Network, World

NAMES = [f"n{index}" for index in range(9)]


class Widest(p2pmr.Task):
    """Pads each name to the width of the longest."""

    name = "widest"

    def survey(self, ctx):
        if ctx.peer.name == ctx.map_arg:
            raise p2pmr.Failed("no width", 99)
        ctx.note("measured")
        return len(ctx.peer.name)

    def reduce_survey(self, ctx, acc, value):
        return max(acc, value)

    def map(self, ctx):
        return [ctx.peer.name.rjust(ctx.survey, ".")]

    def reduce(self, ctx, acc, value):
        assert ctx.survey == len(value[0])
        return sorted(acc + value)

    def finish(self, ctx, acc):
        return {"width": ctx.survey, "names": acc}


PEERS = {"a": {}, "bb": {}, "cccc": {}}


def test_every_later_method_gets_the_fold():
    result = testing.run(Widest, peers=PEERS)
    assert result.value == {"width": 4, "names": ["...a", "..bb", "cccc"]}
    assert result.notes == {"measured": list(PEERS)}
    assert testing.run(Widest, peers=PEERS, on="bb").value == {"width": 2, "names": ["bb"]}


@pytest.mark.parametrize(("peer", "names"), [("cccc", [".a", "bb"]), ("a", ["..bb", "cccc"])])
def test_a_peer_whose_survey_fails_runs_no_map(peer, names):
    result = testing.run(Widest, peer, peers=PEERS, partial=True)
    assert (result.value["names"], result.failed) == (names, {peer: "no width"})


def test_a_survey_that_fails_everywhere_leaves_no_value():
    result = testing.run(Widest, "a", peers={"a": {}}, partial=True)
    assert (result.value, result.failed) == (None, {"a": "no width"})


def test_a_survey_needs_its_reduce_and_cannot_end_the_query():
    with pytest.raises(p2pmr.BadInput, match="no reduce_survey method"):
        testing.run(type("Half", (Widest,), {"reduce_survey": p2pmr.Task.reduce_survey}))
    early = type("Early", (Widest,), {"survey": lambda self, ctx: p2pmr.Done(1)})
    assert "only map and reduce can end" in testing.run(early, peers=1).failed["p0"]


@pytest.mark.slow
def test_real_peers_run_it_loaded_or_shipped(home):
    with p2pmr.LocalPool(3, tasks=[__file__]) as pool, p2pmr.Client(pool.addresses[0]) as client:
        for task in ("widest", f"{__file__}:widest"):
            assert client.run(task).value == {"width": 2, "names": ["p0", "p1", "p2"]}


class Story:
    def __init__(self):
        self.world = World(Random(0), Network(0.01), work.RandomWork(Random(0), map_seconds=1.0), 2)
        self.world.start_pool([self.world.member(name) for name in NAMES])
        self.effects = []
        self.world.observers.append(lambda process, effect: self.effects.append(effect))
        self.world.run(1)
        self.began = self.world.now

    def ask(self, entry, task=work.SURVEYS, resumed=False):
        self.world.ask(self.world.processes[entry], 0, Query("q", task, 60), self.began, resumed)

    def seen(self, kind):
        return [effect for effect in self.effects if isinstance(effect, kind)]

    def maps(self):
        return [run for run in self.seen(events.RunMap) if not run.round.is_survey]

    def answer(self):
        self.world.run(60, until=lambda: self.seen(events.Answer))
        [answer] = self.seen(events.Answer)
        asked = promises.Asked(Query("q", work.SURVEYS, 60), "", 0, set(NAMES), {}, [answer])
        assert list(promises.broken_by_any_answer(asked)) == []
        assert set(self.world.map_runs.values()) == {1}
        return answer


def test_a_task_without_a_survey_sends_one_request_to_each_peer():
    story = Story()
    story.ask("n0", work.PLAIN)
    story.world.run(5)
    assert sum(isinstance(send.message, Request) for send in story.seen(events.Send)) == len(NAMES) - 1


def test_a_new_entry_peer_adopts_the_fold_with_which_maps_began():
    story = Story()
    story.ask("n0")
    story.world.run(60, until=lambda: len(story.maps()) >= 3)
    story.world.kill(story.world.processes["n0"])
    story.ask("n1", resumed=True)
    answer = story.answer()
    assert sorted(answer.part.coverage.answered) == NAMES[1:]
    assert sorted(values.decode(answer.round.survey)) == NAMES


def test_a_new_entry_peer_finishes_a_survey_without_running_it_again():
    story = Story()
    story.ask("n0")
    story.world.run(0.2)
    story.world.kill(story.world.processes["n0"])
    story.ask("n1", resumed=True)
    answer = story.answer()
    assert sorted(answer.part.coverage.answered) == sorted(values.decode(answer.round.survey)) == NAMES[1:]


def test_a_peer_that_slept_through_the_survey_is_missing_and_is_waited_for_once():
    story = Story()
    story.world.freeze(sleeper := story.world.processes["n4"])
    story.ask("n0")
    story.world.run(60, until=story.maps)
    story.world.thaw(sleeper)
    assert story.answer().part.coverage.missing == (("n4", "no answer"),)
    assert ("q", "n4") not in story.world.map_runs


def test_a_survey_that_hangs_leaves_time_for_the_other_peers_maps():
    story = Story()
    perform = story.world.work.perform
    story.world.work.perform = lambda peer, effect: (
        (None, 1e9) if peer == "n4" and isinstance(effect, events.RunMap) else perform(peer, effect)
    )
    story.ask("n0")
    assert story.answer().part.coverage.missing == (("n4", survey.TIMED_OUT),)


def test_after_a_stop_in_the_survey_no_map_runs():
    story = Story()
    story.ask("n0")
    story.world.run(0.3)
    story.world.tell(story.world.processes["n0"], events.StopAsked(0))
    assert (len(story.answer().part.coverage.missing), story.maps()) == (len(NAMES), [])
    assert not any(process.maps for process in story.world.processes.values())


def test_the_simulator_catches_planted_maps_that_mix_two_surveys(monkeypatch):
    want_map = runs.Runs.want_map
    monkeypatch.setattr(runs.Runs, "want_map", lambda *given: want_map(*given[:-2], None, given[-1]))
    seeds = 316, *range(400)  # few trials show it, so one that is known to goes first
    broken = (what for seed in seeds for what in trial.run(seed).broken)
    assert any("maps ran with different surveys" in what for what in broken)


def test_the_simulator_catches_a_planted_map_on_a_peer_that_missed_the_survey(monkeypatch):
    second_round = survey.second_round

    def asks_everyone(second, surveyed, *rest):
        return replace(second_round(second, surveyed, *rest)[0], roster=second.request.roster), second.absent

    monkeypatch.setattr(survey, "second_round", asks_everyone)
    assert any("missed the survey" in what for seed in range(100) for what in trial.run(seed).broken)
