import subprocess
import sys
from itertools import islice

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from playfield.problems.boxoban.reader import read_levels
from playfield.problems.boxoban.rules import Sokoban
from playfield.problems.boxoban.solver import solve
from support import CORRIDORS, EXAMPLE, generated_levels


def fewest_steps(level):
    """Breadth first over single steps, with no pruning."""
    walls, goals, boxes, (player,) = (
        frozenset(complex(x, y) for y, row in enumerate(level) for x, cell in enumerate(row) if cell in kinds)
        for kinds in ("#", ".*+", "$*", "@+")
    )
    layer, steps = {(player, boxes)}, 0
    seen = set(layer)
    while layer:
        following = set()
        for player, boxes in layer:
            if boxes == goals:
                return steps
            for move in (1, -1, 1j, -1j):
                ahead, beyond = player + move, player + 2 * move
                if ahead not in walls and ahead not in boxes:
                    following.add((ahead, boxes))
                elif ahead in boxes and beyond not in walls and beyond not in boxes:
                    following.add((ahead, boxes - {ahead} | {beyond}))
        layer, steps = following - seen, steps + 1
        seen |= layer
    return None


def checked_length(level):
    actions = solve(level)
    if not actions:
        return None if actions is None else 0
    game = Sokoban(level)
    assert [game.step(action)[2] for action in actions] == [False] * (len(actions) - 1) + [True]
    return len(actions)


@st.composite
def rooms(draw):
    """Five by five, with boxes anywhere: many can't be solved, and some have sealed-off parts."""
    count, rng = draw(st.integers(1, 3)), draw(st.randoms(use_true_random=True))
    rng.seed(draw(st.integers(0, 10**6)))
    inner = [row * 5 + column for row in range(1, 4) for column in range(1, 4)]
    boxes = rng.sample(inner if rng.random() < 0.8 else range(25), count)
    player, goals = rng.choice([cell for cell in range(25) if cell not in boxes]), rng.sample(range(25), count)
    cells = [
        ("$*" if cell in boxes else "@+" if cell == player else "#." if rng.random() < 0.25 else " .")[cell in goals]
        for cell in range(25)
    ]
    return ["#" * 7, *(f"#{''.join(cells[row : row + 5])}#" for row in range(0, 25, 5)), "#" * 7]


@pytest.mark.slow
@settings(max_examples=250)
@given(rooms())
def test_the_solver_agrees_with_a_plain_search_on_random_rooms(level):
    assert checked_length(level) == fewest_steps(level)


@pytest.mark.slow
def test_the_solver_agrees_with_a_plain_search_on_generated_levels():
    levels = sorted(generated_levels(80), key=lambda level: "".join(level).count(" "))[:5]
    assert [*map(checked_length, levels)] == [*map(fewest_steps, levels)]


@pytest.mark.slow
def test_the_solver_agrees_with_a_plain_search_on_microban(shared_data):
    levels = [level for level, _ in islice(read_levels(shared_data("sokoban/microban.xsb")), 4)]
    assert [*map(checked_length, levels)] == [*map(fewest_steps, levels)] == [33, 16, 41, 23]


@pytest.mark.exhaustive
def test_every_unfiltered_test_level_is_solved(shared_data):
    levels = [level for level, _ in read_levels(shared_data("boxoban/unfiltered/test/000.txt"))]
    assert sum(checked_length(level) is not None for level in levels) == 1000


@pytest.mark.slow
def test_more_boxes_than_are_matched():
    level = ["#" * 10, "#@       #", "#$$$$$$$$#", "#........#", "#" * 10]
    assert checked_length(level) == fewest_steps(level) == 22


def test_a_sealed_off_box_matters_only_if_it_is_off_its_goal():
    assert solve(["#######", "#@$.#*#", "#######"]) == [3]
    assert solve(["#########", "#@$.#$ .#", "#########"]) is None


def test_each_bound_is_exact():
    def corridor(pushes, behind=0):
        row = "#" + " " * behind + "@$" + " " * (pushes - 1) + ".#"
        return ["#" * len(row), row, "#" * len(row)]

    assert solve(corridor(63)) == [3] * 63
    assert solve(corridor(64)) is None
    assert solve(corridor(5), most_steps=5) == [3] * 5
    assert solve(corridor(5), most_steps=4) is None
    assert solve(corridor(5), most_positions=6) == [3] * 5
    assert solve(corridor(5), most_positions=5) is None


def test_the_solver_gives_up_exactly_where_stored_runs_say_that_it_did():
    for level, needed in zip(generated_levels(6), [13949, 2462, 9830, 12882, 896, 41851], strict=True):
        assert solve(level, most_positions=needed)
        assert solve(level, most_positions=needed - 1) is None


def test_a_caller_cannot_spoil_the_remembered_solution():
    solve(CORRIDORS[2]).clear()
    assert solve(CORRIDORS[2]) == [3, 3, 3]


@pytest.mark.slow
def test_importing_the_problems_loads_no_compiler():
    script = "import sys, playfield.problems.boxoban, playfield.problems.llm_sokoban; sys.exit(bool({'numba', 'jax'} & sys.modules.keys()))"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def test_a_score_records_the_optimum(lab):
    assert [row["optimal_steps"] for row in lab.score(EXAMPLE).rows()] == [1, 2, 3, 4, 5, 6]
