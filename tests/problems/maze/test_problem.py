import hashlib
import json
from collections import Counter
from itertools import islice
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness import InputError, InvalidAction
from harness.engine.episode import Episode
from harness.sandbox._inside.observation import Obs
from harness.splits.key import Key
from harness.splits.splits import Splits
from playfield.problems.maze import Maze, example
from playfield.problems.maze.generator import MAPS
from playfield.problems.maze.problem import KINDS
from playfield.problems.maze.rules import MazeSettings
from support import KEY

FLOOR, WALL, START, GOAL, AGENT = [1, 0, 0], [2, 7, 0], [11, 1, 0], [8, 2, 0], [10, 5, 1]
MOVES = ((-1, 0), (1, 0), (0, -1), (0, 1))
SMALL = {"layout": ["...", ".#."], "start": [1, 0], "goal": [1, 2]}
OPEN = {"layout": ["." * 9] * 9, "start": [4, 4], "goal": [0, 0]}


def maze(task=None, **chosen):
    settings = Maze.resolve(MazeSettings(name="maze", tasks=task, **chosen))
    return Maze(settings, settings.tasks[0])


def listed(problem, count, split="valid"):
    return [draw.start for draw in islice(Splits(problem, Key(KEY)).listed(split), count)]


def distances(layout, origin):
    found = {tuple(origin): 0}
    pending = list(found)
    for y, x in pending:
        for down, right in MOVES:
            row, column = near = y + down, x + right
            if (
                near not in found
                and 0 <= row < len(layout)
                and 0 <= column < len(layout[0])
                and layout[row][column] == "."
            ):
                found[near] = found[y, x] + 1
                pending.append(near)
    return found


def agent_in(frame):
    (place,) = [(y, x) for y, row in enumerate(frame) for x, cell in enumerate(row) if cell == AGENT]
    return place


def solved_by(controller_class, problem, starts):
    solved = 0
    for number, start in enumerate(starts):
        episode, controller = Episode(problem, start, number, problem.max_steps, number), controller_class()
        while not episode.done:
            episode.step(controller.act(Obs(episode.observe())))
        solved += episode.solved
    return solved


@pytest.mark.parametrize(
    ("name", "floor", "longest", "mean", "near_pairs"),
    [
        ("8x8_empty", 64, 14, 5.3, 4032),
        ("16x16_empty", 196, 26, 9.3, 32760),
        ("24x24_empty", 484, 42, 14.7, 121240),
        ("16x16_obstacles_v1_15p", 167, 26, 9.8, 22908),
        ("16x16_obstacles_v1_25p", 147, 29, 11.3, 14904),
        ("24x24_obstacles_v1_15p", 412, 43, 15.3, 81530),
        ("24x24_obstacles_v1_25p", 363, 42, 17.6, 49968),
        ("16x16_rooms_v1", 160, 26, 11.3, 17252),
        ("16x16_corridors", 64, 23, 9.0, 3556),
    ],
)
def test_each_map_is_connected_and_close_to_the_authors(name, floor, longest, mean, near_pairs):
    layout = MAPS[name].fixed().layout
    cells = [(y, x) for y, row in enumerate(layout) for x, cell in enumerate(row) if cell == "."]
    levels = [level for cell in cells for level in distances(layout, cell).values() if level]
    assert (len(cells), len(levels)) == (floor, floor * (floor - 1))
    assert max(levels) == pytest.approx(longest, abs=1)
    assert sum(levels) / len(levels) == pytest.approx(mean, abs=0.16)
    assert sum(level <= 14 for level in levels) == pytest.approx(near_pairs, rel=0.01)


def test_a_key_lists_the_same_starts_on_every_python():
    lists = [listed(maze(task), 3, "test") for task in (*KINDS, "hard")]
    assert hashlib.sha256(json.dumps(lists).encode()).hexdigest()[:16] == "601e0b6043b3ae53"


def test_a_small_pool_is_listed_whole():
    starts = listed(maze("16x16_empty", start_level=20, max_level=30), 1000, "all")
    assert len({(*start["start"], *start["goal"]) for start in starts}) == len(starts) == 840


@pytest.mark.parametrize(
    "task", ["8x8_empty", "24x24_obstacles_v1_25p", "unseen_16x16_rooms_v1", "unseen_16x16_corridors"]
)
def test_starts_keep_to_the_levels_and_the_solver_is_shortest(task):
    problem, levels = maze(task, start_level=9, max_level=12), set()
    for start in listed(problem, 60):
        assert json.loads(json.dumps(start)) == start
        level, game = distances(start["layout"], start["start"])[tuple(start["goal"])], problem.new_game(start, 0)
        assert [game.step(action)[2] for action in problem.solve(start)] == [False] * (level - 1) + [True]
        assert problem.optimal_steps(start) == level
        assert problem.difficulty(start) == ("level 6-10" if level <= 10 else "level 11-15")
        levels.add(level)
    assert levels == {9, 10, 11, 12}


def test_frames_have_the_published_codes():
    game = maze().new_game(SMALL, 0)
    first = game.observe()
    game.step(0)
    assert first == ([[FLOOR, FLOOR, FLOOR], [AGENT, WALL, GOAL]], [0, 1, 2, 3], {"view": "FULL"})
    assert game.observe()[0] == [[AGENT, FLOOR, FLOOR], [START, WALL, GOAL]]
    assert game.text() == "A..\nS#G"
    game = maze(view="LOCAL_VIEW", view_radius=1).new_game(SMALL, 0)
    game.step(0)
    assert game.observe()[0] == [[WALL, WALL, WALL], [WALL, AGENT, FLOOR], [WALL, START, WALL]]
    assert game.text() == "###\n#A.\n#S#"
    assert game.picture().size == (96, 96)


@pytest.mark.parametrize(
    ("reward", "blocked", "move", "goal", "told"),
    [
        ("level", -3 / 14, -1 / 14, 1, "+1 at the goal, -0.2143 for a blocked move, and -0.07143 for any other"),
        ("cells", -1 / 6, -1 / 6, 1, "-1 / (height * width of the maze) for a blocked move, and -1 / (height"),
        ("cells_blocked", -3 / 6, -1 / 6, 1, "-3 / (height * width of the maze) for a blocked move, and -1 / (height"),
        ("sparse", 0, 0, 1 - 0.9 * 5 / 75, "1 - 0.012 * steps at the goal, and 0 before"),
        ("blocked", -1, 0, 1, "+1 at the goal, -1 for a blocked move, and 0 for any other"),
    ],
)
def test_rewards_are_as_described(reward, blocked, move, goal, told):
    problem = maze(reward=reward)
    game = problem.new_game(SMALL, 0)
    assert [game.step(action)[0] for action in (3, 0, 3, 3, 1)] == pytest.approx([blocked, move, move, move, goal])
    assert told in problem.describe_rules()


def test_the_rules_are_told_and_the_interface_keeps_them_back():
    problem = maze(view="LOCAL_VIEW", sticky_prob=0.25, slippery=True)
    facts = ("[8, 2, 0] goal", "[2, 7, 0] wall", "0 up, 1 down, 2 left, 3 right", "0.25", "0.333", "1 to 14")
    assert [fact for fact in facts if fact not in problem.describe_rules()] == []
    assert [word for word in ("goal", "wall", "maze", "0.25") if word in problem.describe_interface()] == []
    assert "7 by 7" in problem.describe_interface()
    assert "noisy" not in maze().describe_rules()


def test_path_efficiency_counts_successes_only():
    game = maze().new_game(SMALL, 0)
    for action in (3, 0, 1, 0, 3, 3):
        game.step(action)
    assert game.metrics() == {"success_weighted_efficiency": 0, "blocked_moves": 1, "revisits": 2}
    game.step(1)
    assert game.metrics()["path_efficiency"] == game.metrics()["success_weighted_efficiency"] == 4 / 7


@pytest.mark.parametrize("action", [4, -1, True, 1.0, "0", None, [0], float("nan")])
def test_a_bad_action_changes_nothing_not_even_the_noise(action):
    game, twin = (maze(slippery=True).new_game(OPEN, 5) for _ in range(2))
    for _ in range(6):
        with pytest.raises(InvalidAction):
            game.step(action)
        assert (game.step(1), game.text()) == (twin.step(1), twin.text())


@given(st.integers(0, 2**32 - 1), st.lists(st.integers(0, 3), max_size=7))
def test_noise_replays(seed, actions):
    settings = MazeSettings(name="maze", sticky_prob=0.2, random_prob=0.2, slippery=True)
    one, other = (Maze(settings, "8x8_empty").new_game(OPEN, seed) for _ in range(2))
    assert [(one.step(a), one.text()) for a in actions] == [(other.step(a), other.text()) for a in actions]


# The chances of up, down, left and right when asking for up on the first step, and then for right.
NOISES = [
    ({"sticky_prob": 0.3}, [1, 0, 0, 0], [0.3, 0, 0, 0.7]),
    ({"random_prob": 0.4}, [0.7, 0.1, 0.1, 0.1], [0.1, 0.1, 0.1, 0.7]),
    ({"slippery": True}, [1 / 3, 0, 1 / 3, 1 / 3], [1 / 3, 1 / 3, 0, 1 / 3]),
    (
        {"sticky_prob": 0.5, "random_prob": 0.4, "slippery": True, "slippery_prob": 0.5},
        [0.4, 0.1, 0.25, 0.25],
        [0.625, 0.125, 0.05, 0.2],
    ),
]
TRIALS = 4000


def assert_chances(walks, *expected):
    for step, chances in enumerate(expected):
        seen = Counter((walk[step + 1][0] - walk[step][0], walk[step + 1][1] - walk[step][1]) for walk in walks)
        assert [seen[move] / TRIALS for move in MOVES] == pytest.approx(chances, abs=0.025)
        assert [seen[move] == 0 for move in MOVES] == [chance == 0 for chance in chances]


@pytest.mark.slow
@pytest.mark.parametrize(("noise", "first", "second"), NOISES)
def test_noise_has_the_stated_chances(noise, first, second):
    problem, walks = maze(**noise), []
    for seed in range(TRIALS):
        game = problem.new_game(OPEN, seed)
        walks.append([(4, 4)])
        for action in (0, 3):
            game.step(action)
            walks[-1].append(agent_in(game.observe()[0]))
    assert_chances(walks, first, second)
    assert problem.solve(OPEN) is None


@pytest.mark.parametrize(("noise", "first", "second"), NOISES)
@pytest.mark.exhaustive
def test_jax_noise_has_the_same_chances(noise, first, second):
    jax = pytest.importorskip("jax")
    rules = maze(**noise).batched()
    states, walks = rules.stack([OPEN] * TRIALS), [[(4, 4)] for _ in range(TRIALS)]
    for action in (0, 3):
        keys = jax.random.split(jax.random.key(action), TRIALS)
        states = jax.jit(jax.vmap(rules.step, (0, None, 0)))(states, action, keys)[0]
        for walk, frame in zip(walks, jax.vmap(rules.frame)(states).tolist(), strict=True):
            walk.append(agent_in(frame))
    assert_chances(walks, first, second)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "chosen"),
    [
        ("8x8_empty", {}),
        ("8x8_empty", {"view": "LOCAL_VIEW", "reward": "sparse"}),
        ("unseen_16x16_rooms_v1", {"reward": "cells_blocked"}),
        ("16x16_corridors", {"view": "LOCAL_VIEW", "view_radius": 2, "reward": "blocked"}),
        ("unseen_16x16_obstacles_v1_25p", {"view": "LOCAL_VIEW", "reward": "cells"}),
    ],
)
def test_the_jax_form_agrees_step_for_step(task, chosen):
    """Over 20,000 steps a case, and so over 100,000 in all."""
    jax = pytest.importorskip("jax")
    problem, rng = maze(task, **chosen), Random(0)
    rules, starts = problem.batched(), listed(problem, 400, "train")
    step, frame = jax.jit(jax.vmap(rules.step)), jax.jit(jax.vmap(rules.frame))
    states, keys = rules.stack(starts), jax.random.split(jax.random.key(0), len(starts))
    playing, steps = {number: problem.new_game(start, 0) for number, start in enumerate(starts)}, 0
    assert frame(states).tolist() == [game.observe()[0] for game in playing.values()]
    for _ in range(problem.max_steps):
        actions = [rng.randrange(4) for _ in starts]
        states, *results = step(states, jax.numpy.array(actions), keys)
        rewards, overs, solves = (result.tolist() for result in results)
        frames, legal = jax.device_get(frame(states)), jax.vmap(rules.legal)(states).tolist()
        for number, game in list(playing.items()):
            reward, over, solved = game.step(actions[number])
            seen, available, _ = game.observe()
            assert (abs(reward - rewards[number]) < 1e-6, over, solved) == (True, overs[number], solves[number])
            assert (seen, [a in available for a in range(4)]) == (frames[number].tolist(), legal[number])
            steps += 1
            if over:
                del playing[number]
    assert steps > 20_000
    assert len(playing) < len(starts) - 20, "too few solves were compared"


def test_maps_of_two_sizes_make_a_batch_with_a_window_only():
    jax = pytest.importorskip("jax")
    problem = maze(view="LOCAL_VIEW")
    rules = problem.batched()
    frames = jax.vmap(rules.frame)(rules.stack([SMALL, OPEN])).tolist()
    assert frames == [problem.new_game(start, 0).observe()[0] for start in (SMALL, OPEN)]
    with pytest.raises(InputError, match="differ in size"):
        maze().batched().stack([SMALL, OPEN])


@pytest.mark.parametrize(
    "task", ["16x16_rooms_v1", "8x8_empty", pytest.param("unseen_16x16_corridors", marks=pytest.mark.slow)]
)
def test_training_draws_share_no_family_with_the_test_list(task):
    def families(start):
        if not task.startswith("unseen"):
            return {(*start["start"], *start["goal"])}
        rows, found = tuple(start["layout"]), set()
        for _ in range(4):
            rows = tuple(map("".join, zip(*rows[::-1], strict=True)))
            found |= {rows, rows[::-1]}
        return found

    problem = maze(task)
    splits, test = Splits(problem, Key(KEY)), listed(problem, 500, "test")
    held_out = set().union(*map(families, test))
    trained = set().union(*(families(splits.training_start(number).start) for number in range(10_000)))
    assert len(test) == 500
    assert len(trained) > 2000
    assert not trained & held_out


@pytest.mark.parametrize(
    ("chosen", "least"),
    [
        ({}, 100),
        ({"sticky_prob": 0.25, "random_prob": 0.25}, 95),
        ({"slippery": True}, 75),
        ({"view": "LOCAL_VIEW"}, 90),
        ({"view": "LOCAL_VIEW", "sticky_prob": 0.25}, 85),
    ],
)
@pytest.mark.exhaustive
def test_the_example_copes_with_noise_and_a_window(chosen, least):
    problem = maze(**chosen)
    assert solved_by(example.Controller, problem, listed(problem, 100)) >= least


class HeadsForTheFarCorner(example.Controller):
    corner = None

    def unseen(self):
        if self.corner is None:
            # The frame lies on the sides that show more wall.
            lean = sum(at for at, code in self.known.items() if code == example.WALL)
            self.corner = complex(35 if lean.real < 0 else -35, 35 if lean.imag < 0 else -35)
        walk = self.distances([self.position])

        def cost(at):
            left = self.corner - at
            return (
                min(walk.get(at + move, 999) for move in example.MOVES)
                + abs(left.real)
                + abs(left.imag)
                + abs(left) / 2
            )

        return [min(super().unseen(), key=cost)]


@pytest.mark.exhaustive
def test_hard_levels_can_be_solved_and_the_example_leaves_room():
    problem = maze(suite="hard")
    starts = listed(problem, 40)
    for start in starts:
        episode = Episode(problem, start, 0, problem.max_steps, 0)
        assert episode.steps_left == distances(start["layout"], start["start"])[tuple(start["goal"])] * 5 // 4
        for action in problem.solve(start):
            assert not episode.done
            episode.step(action)
        assert episode.solved
    assert solved_by(example.Controller, problem, starts) < 10
    assert solved_by(HeadsForTheFarCorner, problem, starts) > 20


@pytest.mark.parametrize(
    ("task", "chosen", "message"),
    [
        ("16x16_room", {}, "Did you mean '16x16_rooms_v1'"),
        ("file", {}, "Set problem.data"),
        ("8x8_empty", {"data": "map.txt"}, "does not use problem.data"),
        ("8x8_empty", {"start_level": 20, "max_level": 30}, "no shortest path as long as 20"),
        (None, {"start_level": 20}, "Raise problem.max_level"),
        (None, {"max_level": 80}, "cannot be solved in 75 steps"),
        (None, {"slippery_prob": 0.5}, "problem.slippery=true"),
        ("hard", {"random_prob": 0.1}, "Turn the noise off"),
        ("hard", {"view_radius": 9}, "sets problem.view_radius to 3"),
        (["hard", "8x8_empty"], {}, "by itself"),
    ],
)
def test_settings_that_cannot_work_are_refused(task, chosen, message):
    with pytest.raises(InputError, match=message):
        maze(task, **chosen)


def test_a_sandboxed_run_of_the_example_verifies_with_noise(lab):
    run = lab.run(None, "problem=maze", "problem.random_prob=0.3")
    summary = run.summary()
    assert (summary["task"], summary["solved"], summary["held_out"]) == ("16x16_rooms_v1", 4, True)
    assert any(row["steps"] > row["optimal_steps"] for row in run.rows()), "no noise was replayed"
    lab.cli("verify", run.path, "--strict")


@pytest.mark.parametrize("view", ["FULL", "LOCAL_VIEW"])
def test_a_frame_alone_is_drawn_as_its_game_is(view):
    problem = maze(view=view)
    game = problem.new_game(SMALL, 0)
    game.step(0)
    assert problem.draw(game.observe()[0]).tobytes() == game.picture().tobytes()


def test_the_published_levels_follow_the_task_and_so_does_the_cost_of_a_move():
    for task, levels in (("16x16_rooms_v1", range(20, 31)), ("16x16_corridors", range(1, 15))):
        problem = maze([task], published_levels=True)
        assert {problem.optimal_steps(start) for start in listed(problem, 30)} <= set(levels)
        assert problem.new_game(OPEN, 0).step(0)[0] == pytest.approx(-1 / levels[-1])
    for setting, words in (({"max_level": 9}, "sets the levels"), ({"max_steps": 29}, "level 30 cannot be solved")):
        with pytest.raises(InputError, match=words):
            maze(published_levels=True, **setting)
