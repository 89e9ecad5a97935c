import threading
from contextlib import closing

from harness.engine.episode import Episode
from harness.engine.lanes import drive
from harness.engine.segment import Referee, Segment
from harness.engine.worker import Station
from harness.sandbox.choice import confining_backend
from harness.sandbox.policy import Caps
from harness.store.snapshot import Selection
from harness.store.verify import verify
from problems.boxoban.problem import Boxoban, BoxobanSettings
from support import CORRIDORS, controller


class StopsAtTwo(Referee):
    def question(self, episode):
        return {}

    def actions(self, episode, answer):
        return answer["plan"]

    def check(self, episode):
        return len(episode.actions) == 2


def test_a_live_game_goes_on_across_segments_and_a_check_can_stop_a_plan(lab):
    body = "calls.append(1); return {'plan': [3, 3, 3], 'notes': len(calls)}"
    source = lab.write("work/solution.py", controller(body, "calls = []") + "Controller.decide = Controller.act")
    snapshot = Selection(source.parent, 1).freeze(lab.folder / "frozen")
    live = Episode(Boxoban(BoxobanSettings(name="boxoban"), "file"), CORRIDORS[5], 0, 120, 0)
    with closing(Station(confining_backend(), snapshot, Caps(256, 8, 1), 30)) as station:
        drive([Segment([live], 0, 10, StopsAtTwo()).play(station)], threading.Event())
        assert (live.actions, live.done) == ([3, 3], False)
        drive([Segment([live], 0, 10).play(station)], threading.Event())
    assert live.solved
    assert live.notes == [(2, 1), (5, 2)]


def test_a_controller_may_give_up_and_the_record_still_verifies(lab):
    run = lab.score(controller("return {'stop': True} if obs.info['steps_left'] < 119 else 3"))

    assert [(row["outcome"], row["steps"], "stopped" in row) for row in run.rows()[1:3]] == [
        ("solved", 2, False),
        ("unsolved", 2, True),
    ]
    assert verify(run.path).failures == []
