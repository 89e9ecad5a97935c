import json
import math
import re
from collections import Counter
from functools import cache
from itertools import islice
from random import Random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness import InputError, InvalidAction
from harness.splits.key import Key
from harness.splits.splits import Splits
from playfield.problems.rush_hour import RushHour, example
from playfield.problems.rush_hour.problem import RushHourSettings
from playfield.problems.rush_hour.solver import Layout

# B stands in the red car's way, and can go up only after C has gone left.
SMALL = "oooCCo" "ooooBo" "oAAoBo" "ooooxo" "oooooo" "DDDooo"  # fmt: skip
PUBLISHED = [
    ("ooooooooooooAAoooooooooooooooooooooo", 1, 4, 5),
    ("BBBoooooCoooAACoooooDoooooDoooooDooo", 3, 8, 20),
    ("BBBCCIGooooIGAAooIHoooooHooDDDHEEFFF", 10, 13, 127),
    ("GBBoLoGHIoLMGHIAAMCCCKoMooJKDDEEJFFo", 51, 81, 4780),
    ("IBBxooIooLDDJAALooJoKEEMFFKooMGGHHHM", 60, 103, 2332),
]


def rush_hour(task="generated", **settings):
    return RushHour(RushHourSettings(name="rush_hour", **settings), task)


def game_of(board, **settings):
    return rush_hour(**settings).new_game({"board": board, "moves": 3}, 0)


def action(row, column, way, side=6):
    return 2 * (side * row + column) + way


@cache
def generated(count, task="generated", **settings):
    rng, draw, starts = Random(1), rush_hour(task, **settings).source().draw, []
    while len(starts) < count:
        starts += filter(None, [draw(rng, lambda _: True)])
    return starts


def solves(problem, start, actions):
    game = problem.new_game(start, 0)
    return [game.step(one)[2] for one in actions] == [False] * (len(actions) - 1) + [True]


def cells_by_letter(board):
    side = math.isqrt(len(board))
    return {c: [divmod(n, side) for n, d in enumerate(board) if d == c] for c in set(board) - {"o"}}


def lanes(board):
    """The family, worked out without the product's code."""
    pieces = cells_by_letter(board)
    walls = pieces.pop("x", [])
    found = [("row", p[0][0], len(p)) if p[0][0] == p[1][0] else ("column", p[0][1], len(p)) for p in pieces.values()]
    return tuple(sorted(found)), tuple(walls)


def plain_fewest_moves(board):
    """A search that shares nothing with the product's."""
    seen, level, moves = {board}, {board}, 0
    while all(one[17] != "A" for one in level):
        following = set()
        for one in level:
            for letter, cells in cells_by_letter(one.replace("x", "o")).items():
                rest = one.replace(letter, "o")
                down, right = cells[1][0] - cells[0][0], cells[1][1] - cells[0][1]
                for distances in (range(1, 5), range(-1, -5, -1)):
                    for n in distances:
                        moved = [(y + n * down, x + n * right) for y, x in cells]
                        if not all(0 <= y < 6 and 0 <= x < 6 and rest[6 * y + x] == "o" for y, x in moved):
                            break
                        following.add("".join(letter if divmod(k, 6) in moved else c for k, c in enumerate(rest)))
        level, moves = following - seen, moves + 1
        assert level
        seen |= level
    return moves


def test_the_first_observation():
    frame, available, info = game_of(SMALL).observe()
    assert frame == [[0, 0, 0, 3, 3, 0], [0, 0, 0, 0, 4, 0], [0, 2, 2, 0, 4, 0], [0, 0, 0, 0, 1, 0], [0] * 6, [5, 5, 5, 0, 0, 0]]  # fmt: skip
    assert (available, info) == ([6, 7, 8, 9, 26, 27, 28, 29, 61, 63, 65], {})


@pytest.mark.parametrize(
    ("shaping", "rewards"), [(False, [-0.1] * 5 + [9.9]), (True, [-0.1, -0.1, 0.9, 0.9, 0.9, 10.9])]
)
def test_a_solve_gives_the_published_rewards(shaping, rewards):
    game = game_of(SMALL, shaping=shaping)
    moves = [(0, 4, 0), (1, 1, 1), (2, 4, 0), (2, 1, 1), (2, 3, 1), (2, 3, 1)]
    results = [game.step(action(*move)) for move in moves]
    assert [reward for reward, _, _ in results] == pytest.approx(rewards)
    assert [result[1:] for result in results] == [(False, False)] * 5 + [(True, True)]
    assert game.text() == "ooBBCo\nooooCo\nooooAA\nooooxo\noooooo\nDDDooo"
    assert game.metrics() == {"moves": 3, "blocked_steps": 1, "extra_moves": 0}


@given(st.integers(0, 39), st.lists(st.integers(0, 71), max_size=60))
def test_just_the_available_actions_move_a_piece_and_no_step_changes_the_family(number, actions):
    problem, start = rush_hour(), generated(40)[number]
    game = problem.new_game(start, 0)
    for one in actions:
        frame, available, _ = game.observe()
        solved = game.step(one)[2]
        changed = (np.array(frame) != game.observe()[0]).sum()
        assert changed == (2 if one in available else 0)
        board = game.text().replace("\n", "")
        assert (lanes(board), problem.family({"board": board})) == (lanes(start["board"]), problem.family(start))
        if solved:
            break


@pytest.mark.parametrize("bad", [-1, 72, True, 6.0, math.nan, "6", None, [6], {"cell": 3}, 10**30])
def test_what_is_no_action_is_refused_and_changes_nothing(bad):
    game = game_of(SMALL)
    with pytest.raises(InvalidAction, match="0 to 71"):
        game.step(bad)
    assert (game.observe(), game.metrics()) == (game_of(SMALL).observe(), {"moves": 0, "blocked_steps": 0})


def test_letters_do_not_count_and_lanes_and_walls_do():
    problem = rush_hour()

    def both(board):
        return problem.identity({"board": board}), problem.family({"board": board})

    identity, family = both(SMALL)
    assert both(SMALL.translate(str.maketrans("BCD", "ZDB"))) == (identity, family)
    slid = both(SMALL.replace("DDDooo", "oDDDoo"))
    assert (slid[0] == identity, slid[1] == family) == (False, True)
    for other in (SMALL.replace("DDD", "DDo"), SMALL[:24] + "DDDooooooooo", SMALL.replace("xo", "ox")):
        assert both(other)[1] != family


def test_the_picture_shows_the_red_car_where_it_is():
    game = game_of(SMALL)
    before = game.picture()
    game.step(action(2, 1, 0))
    after = game.picture()
    assert (before.mode, before.size) == (after.mode, after.size) == ("RGB", (312, 312))
    assert [picture.getpixel((36, 132)) for picture in (before, after)] == [(236, 231, 220), (209, 52, 63)]


@pytest.mark.parametrize(("task", "side"), [("generated", 6), ("large", 8)])
def test_the_description_is_enough_to_play_by(task, side):
    problem = rush_hour(task)
    rules, interface = problem.describe_rules(), problem.describe_interface()
    row, column = map(int, re.search(r"covers row (\d), column (\d)", rules).groups())
    red, width = int(re.search(r"(\d) the red car", rules)[1]), int(re.search(r"2 \* \((\d) \* row", rules)[1])
    step, solve = map(float, re.search(r"(\S+) a step, and (\S+) for the solve", rules).groups())
    game = problem.new_game({"board": ("o" * side * row + "AA").ljust(side * side, "o")}, 0)
    results = [game.step(action(row, first, 1, width)) for first in range(side - 2)]
    assert results == [(step, False, False)] * (side - 3) + [(step + solve, True, True)]
    assert game.observe()[0][row][column] == red
    assert f"0 to {2 * side * side - 1}" in interface
    assert not re.search("red|car|slide|piece|Rush", interface)
    assert "also earns" not in rules
    assert "also earns" in rush_hour(task, shaping=True).describe_rules()


@pytest.mark.slow
@pytest.mark.parametrize(("board", "moves", "steps", "cluster"), PUBLISHED)
def test_the_solver_gives_the_published_figures(board, moves, steps, cluster):
    layout, solution = Layout.of(board), rush_hour().solve({"board": board})
    assert (layout.fewest_moves(), len(solution), len(layout.cluster(5000)[0])) == (moves, steps, cluster)
    assert solves(rush_hour(), {"board": board}, solution)


def test_a_board_with_no_solution_has_none():
    layout = Layout.of(SMALL.replace("oAAoBo", "oAAoBx"))
    assert (layout.fewest_moves(), layout.fewest_steps()) == (None, None)


@pytest.mark.slow
@pytest.mark.parametrize("every", [60, pytest.param(1, marks=pytest.mark.exhaustive)])
def test_the_solver_matches_the_database(shared_data, every):
    rows = [line.split() for line in (shared_data("rushhour") / "rush_18k.txt").read_text().splitlines()]
    assert len(rows) == 18_068
    assert [Layout.of(board).fewest_moves() for _, board, _ in rows[::every]] == [int(row[0]) for row in rows[::every]]


def test_the_solver_and_the_example_agree_on_the_fewest_steps():
    problem = rush_hour()
    for start in generated(40) + generated(10, min_moves=12):
        solution, plan = problem.solve(start), example.solve(problem.new_game(start, 0).observe()[0])
        assert len(solution) == len(plan)
        assert solves(problem, start, solution)
        assert solves(problem, start, plan)


def test_generated_move_counts_are_exact_and_in_range():
    for start in generated(8, min_moves=4, max_moves=6):
        assert 4 <= plain_fewest_moves(start["board"]) == start["moves"] <= 6
    for start in generated(10, min_moves=12):
        assert 12 <= Layout.of(start["board"]).fewest_moves() == start["moves"] <= 15


@pytest.mark.exhaustive
def test_equal_shares_hold_within_a_split():
    splits = Splits(rush_hour(min_moves=2, max_moves=5, equal_shares=True), Key("a"))
    counts = Counter(draw.start["moves"] for draw in islice(splits.listed("test"), 400))
    assert [counts[moves] for moves in (2, 3, 4, 5)] == pytest.approx([100] * 4, abs=22)
    assert counts.total() == 400


@pytest.mark.slow
def test_the_generators_give_the_same_starts_everywhere():
    starts = [generated(40)[39], generated(12, "large")[11]]
    assert json.loads(json.dumps(starts)) == starts
    assert starts == [{"board": "BoCDDDBECFFFGECAAHGoIIIHJoKLMoJoKLMo", "moves": 2}, {"board": "BooooCDDBoEEECFFBGGGHHooAAIoooooJoIKoLooJMIKoLNOoMPQQLNOooPoRRoO", "solution": [41, 43, 120, 75, 11, 27, 43, 35, 37, 21, 52, 36, 20, 49, 51, 53, 5, 21, 37, 38, 58, 22, 42, 55, 57, 59]}]  # fmt: skip


def test_large_puzzles_are_solved_within_their_budget():
    problem = rush_hour("large")
    for start in generated(12, "large"):
        assert solves(problem, start, problem.solve(start))
        assert 15 <= problem.optimal_steps(start) == problem.steps_allowed(start) - 2


@pytest.mark.slow
def test_no_search_beats_a_large_puzzles_solution():
    starts = generated(12, "large")
    found = [(Layout.of(start["board"]).fewest_steps([1_000_000]), start["solution"]) for start in starts]
    assert sum(best is not None for best, _ in found) >= 4
    assert all(len(best) == len(given) for best, given in found if best)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "draws"),
    [
        ("generated", 200),
        pytest.param("generated", 10_000, marks=pytest.mark.exhaustive),
        pytest.param("large", 2_000, marks=pytest.mark.exhaustive),
    ],
)
def test_training_draws_share_no_family_with_the_test_list(task, draws):
    splits = Splits(rush_hour(task), Key("a"))
    held_out = {lanes(draw.start["board"]) for draw in islice(splits.listed("test"), 200)}
    assert len(held_out) > 190
    assert held_out.isdisjoint(lanes(splits.training_start(n).start["board"]) for n in range(draws))


@pytest.mark.slow
@pytest.mark.parametrize(("task", "shaping", "rounds"), [("generated", True, 1000), ("generated", False, 100), ("large", True, 100)])  # fmt: skip
def test_the_jax_form_agrees_with_the_plain_rules(task, shaping, rounds):
    jax = pytest.importorskip("jax", reason="needs the jax extra")
    problem, rng, width = rush_hour(task, shaping=shaping), Random(0), 100
    starts, rules = generated(12 if task == "large" else 40, task), problem.batched()
    firsts = np.asarray(rules.stack(starts))

    @jax.jit
    @jax.vmap
    def step(state, chosen):
        state, *results = rules.step(state, chosen, jax.random.key(0))
        return state, *results, rules.frame(state), rules.legal(state)

    games, states, scripts, solved = [None] * width, np.repeat(firsts[:1], width, axis=0), [[]] * width, 0
    for _ in range(rounds):
        actions = []
        for n in range(width):
            if games[n] is None:
                number = rng.randrange(len(starts))
                games[n], states[n] = problem.new_game(starts[number], 0), firsts[number]
                scripts[n] = problem.solve(starts[number]) if task == "large" and n < 20 else []
            choices = games[n].observe()[1] if rng.random() < 0.7 else range(rules.n_actions)
            actions.append(scripts[n].pop(0) if scripts[n] else rng.choice(choices))
        states, rewards, over, won, frames, legal = map(np.array, step(states, np.array(actions)))
        for n, game in enumerate(games):
            reward, *ends = game.step(actions[n])
            assert abs(reward - rewards[n]) < 1e-5
            assert ends == [over[n], won[n]]
            assert game.observe()[:2] == (frames[n].tolist(), np.flatnonzero(legal[n]).tolist())
            solved += ends[1]
            if ends[0] or rng.random() < 0.01:
                games[n] = None
    assert solved > rounds // 10


@pytest.mark.parametrize(
    ("overrides", "said"),
    [
        (["problem.tasks=[generatd]"], "generated"),
        (["problem.tasks=[easy_test]"], "data fetch rush_hour"),
        (["problem.data=/nowhere/rush.txt"], "does not exist"),
        (["problem.min_moves=16"], "above problem.max_moves"),
        (["problem.min_moves=30", "problem.max_moves=40"], "Lower problem.min_moves"),
        (["problem.equal_shares=true", "problem.max_moves=40"], "Lower problem.max_moves"),
        (["problem.published_order=true"], "no published order"),
        (["experiment=hard", "problem.max_moves=9"], "has its own puzzles"),
        (["experiment=hard", f"problem.data='{__file__}'"], "reads no file"),
        (["problem.equal_shares=true", f"problem.data='{__file__}'"], "is for the task 'generated'"),
    ],
)
def test_settings_that_cannot_work_are_refused(lab, overrides, said):
    with pytest.raises(InputError, match=said):
        lab.settings("problem=rush_hour", *overrides)


@pytest.mark.exhaustive
def test_the_example_gets_a_verified_score_in_the_sandbox(lab):
    run = lab.run(None, "problem=rush_hour", "controller.n_episodes=20")
    assert (run.name, run.summary()["solved"], run.summary()["held_out"]) == ("generated", 20, True)
    assert all(row["steps"] == row["optimal_steps"] for row in run.rows())
    lab.cli("verify", run.path, "--strict")


def test_the_hard_suite_is_the_large_task(lab):
    assert lab.settings("problem=rush_hour", "experiment=hard").problem.tasks == ["large"]


def test_a_frame_alone_is_drawn_as_its_game_is_unless_it_has_another_size():
    game = game_of("IBBxooIooLDDJAALooJoKEEMFFKooMGGHHHM")
    assert rush_hour().draw(game.observe()[0]).tobytes() == game.picture().tobytes()
    assert rush_hour().draw([[2] * 500] * 500) is None
