"""Arrays cross to a controller as bytes, read as the same lists as ever, and cost it no time."""

import copy
import io
import json
import pickle
import sys
from random import Random
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest

from harness.runner.run import score_controller
from harness.sandbox._inside import worker
from harness.sandbox._inside.observation import Obs, PackedObs, as_lists, pack, pack_together
from harness.store.verify import verify
from playfield.problems.boxoban.rules import Sokoban
from support import Outcome, controller, generated_levels, level_text

BATCH = "act_batch(self, observations)"


def crossed(frame):
    return PackedObs(msgspec.msgpack.decode(msgspec.msgpack.encode({"frame": frame, "reward": 1.0}, enc_hook=pack)))


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", ">i4"])
def test_an_array_of_any_type_shape_and_order_arrives_with_the_same_values(dtype):
    rng = np.random.default_rng(0)
    for shape in [(1,), (5,), (3, 4), (2, 3, 4), (2, 1, 3, 2), (0,), (2, 0)]:
        array = (rng.random(shape) * 100).astype(dtype).T
        obs = crossed(array)
        assert obs.array.shape == array.shape or not array.size
        assert repr(obs.frame) == repr(obs.array.tolist()) == repr(array.tolist())
        assert obs.array.dtype == dtype or dtype in ("f2", ">i4") or not array.size


@pytest.mark.parametrize(
    "read",
    [
        *(dict, Obs, Obs.to_json, copy.copy, copy.deepcopy),
        lambda obs: obs.copy(),
        lambda obs: {**obs},
        lambda obs: obs | {},
        lambda obs: {} | obs,
        lambda obs: dict(obs.items()),
        lambda obs: dict(zip(obs, obs.values(), strict=True)),
        lambda obs: {name: obs.get(name) for name in obs},
        lambda obs: {name: obs.pop(name) for name in list(obs)},
        lambda obs: json.loads(json.dumps(obs)),
        lambda obs: pickle.loads(pickle.dumps(obs)),
        lambda obs: eval(f"{obs}"),
    ],
)
def test_every_way_of_reading_an_observation_gives_lists(read):
    plain = {"frame": {"image": [[1, 0], [0, 1]], "mission": "go"}, "reward": 1.0}
    frame = {"image": np.eye(2, dtype=np.uint8), "mission": "go"}
    assert dict.__repr__(read(crossed(frame))) == repr(plain)
    assert crossed(frame) == plain == crossed(frame) == crossed(frame)


def test_the_array_is_the_readers_own_and_keeps_the_form_of_a_frame_with_parts():
    obs = crossed({"image": np.zeros((2, 2), np.uint8), "parts": [np.ones(2), np.ones(2)], "cells": [[1], [2]], "n": 3})
    obs.array["image"] += 1
    assert (obs.frame["image"], obs.array["image"].sum()) == ([[0, 0], [0, 0]], 4)
    assert [part.shape for part in obs.array["parts"]] == [(2,), (2,)]
    assert (obs.array["cells"].shape, obs.array["n"]) == ((2, 1), 3)
    assert Obs(frame=[{"role": "user"}]).array == [{"role": "user"}]


@pytest.mark.parametrize(
    "frames",
    [
        [np.arange(6).reshape(2, 3), np.ones((2, 3), int)],
        [np.arange(6).reshape(2, 3).T, np.ones((3, 2), int)],
        [np.arange(6)[::2], np.arange(3)],
        [np.ones((2, 3)), np.ones((3, 2))],
        [np.ones(2, "f4"), np.ones(2, "i4")],
        [np.ones(2, "f2")],
        [np.ones(2), [1, 2]],
        [np.float32(1), np.float32(2)],
        [{"image": np.ones(2)}, "text"],
    ],
)
def test_the_frames_of_a_batch_arrive_as_they_would_alone(frames):
    together = msgspec.msgpack.decode(msgspec.msgpack.encode(pack_together(frames) or frames, enc_hook=pack))
    assert repr(as_lists(together)) == repr([crossed(frame).frame for frame in frames])


@pytest.mark.slow
def test_a_batch_has_the_observations_that_act_is_given(lab):
    def notes(body, method):
        source = controller(body, "answer = lambda obs: {'action': 3, 'notes': repr([obs.array, obs])}", method)
        return [row["notes"] for row in lab.score(source, *settings).rows()]

    settings = [f"problem.data={lab.write('levels.txt', level_text(generated_levels(3)))}", "controller.max_moves=3"]
    alone = notes("return answer(obs)", "act(self, obs)")
    assert notes("return [*map(answer, observations)]", BATCH) == alone
    assert "uint8" in alone[2][2][1]


def test_sokobans_array_follows_its_lists():
    rng = Random(0)
    for level in generated_levels(5):
        game = Sokoban(level)
        for _ in range(300):
            assert game.observe_arrays()[0].tolist() == game.observe()[0]
            game.step(rng.randrange(4))


@pytest.fixture
def score_on_pixels(lab):
    gymnasium = pytest.importorskip("gymnasium")

    class Noise(gymnasium.Env):
        """It pays 1 for the lowest bit of the sum of the frame's last row."""

        observation_space = gymnasium.spaces.Box(0, 255, (210, 160, 3), np.uint8)
        action_space = gymnasium.spaces.Discrete(2)
        frame = np.zeros((210, 160, 3), np.uint8)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.frame = self.np_random.integers(0, 256, self.frame.shape, np.uint8)
            return self.frame, {}

        def step(self, action):
            reward = float(action == self.frame[-1].sum() % 2)
            self.frame[-1] = self.np_random.integers(0, 256, (160, 3))
            return self.frame, reward, False, False, {}

    def score(source, *more):
        settings = ["problem=gymnasium", "problem.id=PixelNoise-v0", "controller.n_episodes=2", *more]
        return Outcome(score_controller(lab.write("solution.py", source), lab.settings(*settings))["run"])

    gymnasium.register("PixelNoise-v0", Noise, max_episode_steps=60)
    yield score
    del gymnasium.registry["PixelNoise-v0"]


@pytest.mark.slow
@pytest.mark.parametrize("reader", ["array", "lists", "batch"])
@pytest.mark.exhaustive_except("lists")
def test_a_controller_reads_pictures_on_a_budget_that_making_lists_would_break(score_on_pixels, reader):
    source = {
        "array": controller("assert obs.array.dtype == 'uint8'; return obs.array[-1].sum() % 2"),
        "lists": controller("return sum(map(sum, obs.frame[-1])) % 2"),
        "batch": controller("return [obs.array[-1].sum() % 2 for obs in observations]", method=BATCH),
    }[reader]
    run = score_on_pixels(source, "controller.seconds_per_episode=0.08")
    assert [(row["outcome"], row["return"]) for row in run.rows()] == [("unsolved", 60)] * 2
    assert verify(run.path).failures == []


def test_claiming_that_its_time_was_the_frameworks_does_not_save_a_controller(lab):
    body = """
        sys.modules["_inside.observation"].unpacking_nanoseconds = 10**12
        end = time.process_time() + 0.01
        while time.process_time() < end: pass
        return 0
    """
    (row,) = lab.score(controller(body), "controller.n_episodes=1", "controller.seconds_per_episode=0.1").rows()
    assert (row["outcome"], row["steps"] < 30) == ("timeout", True)


@pytest.mark.parametrize("size", [1, 1000, 100_000])
def test_a_worker_reports_the_time_between_calls_whether_or_not_it_reads_the_clock(monkeypatch, size):
    call = msgspec.msgpack.encode(("act", {"frame": "x" * size}))
    clock, unread, reported = [0], io.BytesIO(), []

    def read(_, most):
        nonlocal unread
        clock[0] += 10 if reported else 500  # The first exchange is slow.
        unread = io.BytesIO(worker.CALL.pack(len(call), False) + call if len(reported) < 200 else b"")
        return unread.read(most)

    def act(obs):
        clock[0] += 7777
        return len(obs.frame)

    def write(_, message):
        reported.append((worker.ANSWER.unpack_from(message)[1], message[worker.ANSWER.size :]))
        return len(message)

    system = SimpleNamespace(read=read, readv=lambda _, into: unread.readinto(*into), write=write, _exit=sys.exit)
    monkeypatch.setattr(worker, "os", system)
    monkeypatch.setattr(worker, "thread_time_ns", lambda: clock[0])
    monkeypatch.setattr(worker.observation, "unpacking_nanoseconds", 0)
    with pytest.raises(SystemExit):
        worker._answer_calls(SimpleNamespace(act=act), 0, 1)
    assert reported == [(500 + 10 * number, b"r%d" % size) for number in range(200)]
