import hashlib
import json
import re
from collections import Counter
from functools import cache
from itertools import islice
from math import ceil
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness import InputError, InvalidAction
from harness.engine.episode import Episode
from harness.splits.key import Key
from harness.splits.splits import Splits
from playfield.problems.boxoban.solver import solve
from playfield.problems.llm_sokoban import LlmSokoban
from playfield.problems.llm_sokoban.dialogue import (
    LlmSokobanSettings,
    format_replies,
    format_reply,
    longest_plain_reply,
    parse_reply,
)

UP, DOWN, LEFT, RIGHT = range(4)
# Solved by Up, Up, Left, Left, Down, Down.
BOARD = ["######", "#    #", "# $# #", "#   @#", "# .  #", "######"]
SHOWN = "######\n#____#\n#_X#_#\n#___P#\n#_O__#\n######"
SOLUTION = [UP, UP, LEFT, LEFT, DOWN, DOWN]


def problem(task="6x6", **settings):
    return LlmSokoban(LlmSokoban.resolve(LlmSokobanSettings(name="llm_sokoban", tasks=[task], **settings)), task)


def game(**settings):
    return problem(**settings).new_game(BOARD, 0)


def say(answer):
    return f"<think>so</think><answer>{answer}</answer>"


def contents(dialogue):
    return [message["content"] for message in dialogue.observe()[0]]


@cache
def boards(task, count, **settings):
    rng, draw = Random(0), problem(task, **settings).source().draw
    return list(islice(filter(None, iter(lambda: draw(rng, lambda _: True), "never")), count))


@pytest.mark.parametrize(
    ("reply", "moves", "is_well_formed", "kept"),
    [
        (say("Up || Left"), [UP, LEFT], True, say("Up || Left")),
        ("so</think><answer>Up</answer>", [UP], True, say("Up")),
        (
            "Well.\n<think>\nso\n</think>\n <answer>\ndOWN||RIGHT </answer> Done.",
            [DOWN, RIGHT],
            True,
            say("dOWN || RIGHT"),
        ),
        (say("Up") + say("Down"), [UP], True, say("Up")),
        ("so</think><answer>Up</answer>" + say("Down"), [UP], True, say("Up")),
        ("<think><think>so</think><answer><answer>Up<|im_end|></answer>", [UP], True, say("Up")),
        ("<think>s<answer>o</answer></think><answer>Up</answer>", [UP], True, say("Up")),
        (say("|| Up || || Down ||"), [UP, DOWN], True, say("Up || Down")),
        (say("Up || " * 5 + "jump"), [UP] * 5, True, say("Up || " * 4 + "Up")),
        (say("jump" + " || Up" * 5), [UP] * 4, False, say("jump" + " || Up" * 4)),
        (say("Up, Left"), [], False, say("Up, Left")),
        (say(""), [], False, say("")),
        ("<think>so</think> then <answer>Up</answer>", [], False, None),
        ("<think>so</think><answer>Up", [], False, None),
        ("<answer>Up</answer>", [], False, None),
        ("Up", [], False, None),
        ("", [], False, None),
    ],
)
def test_parsing(reply, moves, is_well_formed, kept):
    assert parse_reply(reply, True, 5) == (moves, is_well_formed, kept or reply)


@pytest.mark.parametrize("reply", ["<answer>Up</answer>", "Up</answer><answer>Down</answer>", say("Up")])
def test_parsing_without_thinking(reply):
    assert parse_reply(reply, False, 5) == ([UP], True, "<answer>Up</answer>")


@given(st.lists(st.integers(0, 3), min_size=1, max_size=30), st.integers(1, 7), st.sampled_from([None, "", "a || b"]))
def test_formatted_moves_parse_back(moves, per_turn, thought):
    replies = format_replies(moves, per_turn, thought)
    parsed = [parse_reply(reply, thought is not None, per_turn) for reply in replies]
    assert [move for turn in parsed for move in turn.moves] == moves
    assert [(turn.text, turn.is_well_formed) for turn in parsed] == [(reply, True) for reply in replies]
    assert len(replies) == ceil(len(moves) / per_turn)
    assert longest_plain_reply(per_turn) == len(format_reply([RIGHT] * per_turn, ""))


@given(
    st.lists(
        st.sampled_from(["<think>", "</think>", "<answer>", "</answer>", "</think><answer>", "Up", "||", " ", "x"]),
        min_size=4,
    )
)
def test_the_parser_finds_the_answer_that_a_regular_expression_does(pieces):
    reply = "<think>" + "".join(pieces)
    found = re.search(r"<think>.*?</think>\s*<answer>(.*?)</answer>", reply)
    items = re.sub("</?(think|answer)>", "", found[1]).split("||") if found else []
    assert parse_reply(reply, True, 99).moves == [UP for item in items if item.strip() == "Up"]


def test_a_dialogue_from_start_to_solve():
    dialogue = game()
    first, _, info = dialogue.observe()
    assert info == {"moves_left": 10, "moves_per_turn": 5, "prefill": "<think>"}
    assert f"Turn 1\n{SHOWN}\nMoves left: 10." in first[1]["content"]
    assert dialogue.step("Hm. " + say("Right||Up||hop||Up")) == (pytest.approx(-0.4), False, False)
    assert dialogue.step("lost") == (pytest.approx(-0.1), False, False)
    assert dialogue.step(say("Left || Left || Down || Down || Up")) == (pytest.approx(10.6), True, True)
    assert [message["role"] for message in dialogue.observe()[0]] == ["system", "user"] + ["assistant", "user"] * 3
    chat = contents(dialogue)
    assert (chat[2], chat[4]) == (say("Right || Up || hop || Up"), "lost")
    assert chat[3].startswith("Reward: -0.3\n\nTurn 2\n######\n#___P#\n#_X#_#\n#____#\n#_O__#\n######\nMoves left: 7.")
    assert chat[5].startswith("Reward: 0\n\nTurn 3\n")
    assert chat[7] == "Reward: 10.6\n\nThe game is over.\n######\n#____#\n#__#_#\n#_P__#\n#_√__#\n######"
    assert [message["content"] for message in first] == chat[:2]
    assert dialogue.metrics() == {
        "boxes_on_goals": 1,
        "pushes": 2,
        "moves": 7,
        "format_errors": 2,
        "cut_replies": 0,
        "optimal_moves": 6,
        "moves_over_optimal": 7 / 6,
    }


def test_the_move_budget_ends_an_episode_in_the_middle_of_a_reply():
    dialogue = game()
    steps = [dialogue.step(format_reply(moves, "")) for moves in ([RIGHT] * 5, SOLUTION[:3], SOLUTION[3:])]
    assert steps == [(-0.5, False, False), (-0.3, False, False), (-0.2, True, False)]
    assert dialogue.metrics()["moves"] == 10
    assert "optimal_moves" not in dialogue.metrics()


def test_silence_spends_the_turns_and_costs_the_penalty():
    dialogue = game(format_penalty=0.25)
    assert [dialogue.step("") for _ in range(5)] == [(-0.25, False, False)] * 4 + [(-0.25, True, False)]


def test_a_long_reply_is_cut_off_before_it_is_parsed():
    dialogue = game(max_reply_characters=100)
    dialogue.step(say("Up").rjust(100))
    dialogue.step(say("Up").rjust(101))
    assert [dialogue.metrics()[name] for name in ("moves", "cut_replies", "format_errors")] == [1, 1, 1]
    assert len(contents(dialogue)[-2]) == 100


@pytest.mark.parametrize(
    "action",
    [None, 0, True, 1.5, [say("Up")], {"content": "Up"}, "x" * 100_001, "\ud800"],
    ids=lambda action: ascii(action)[:12],
)
def test_what_is_no_reply_is_refused_and_changes_nothing(action):
    dialogue = game()
    with pytest.raises(InvalidAction):
        dialogue.step(action)
    assert (dialogue.observe(), dialogue.metrics()) == (game().observe(), game().metrics())


@pytest.mark.parametrize("think", [True, False])
def test_each_available_action_makes_one_move(think):
    replies = game(think=think).observe()[1]
    assert [parse_reply(reply, think, 5).moves for reply in replies] == [[UP], [DOWN], [LEFT], [RIGHT]]
    assert ("<think>" in str(game(think=think).observe())) == think


def test_a_short_history_keeps_the_instructions_and_the_last_turns():
    whole, short = game(), game(history_turns=2)
    for name in ("Up", "Down", "Left"):
        whole.step(say(name))
        short.step(say(name))
    assert contents(short)[2:] == contents(whole)[-2:]
    assert contents(short)[1].split("\n\n") == [
        contents(whole)[1].split("\n\n")[0],
        contents(whole)[5].split("\n\n")[1],
    ]


def test_the_compact_prompt_is_one_instruction_and_the_present_board():
    dialogue = game(prompt="compact")
    instruction, board = contents(dialogue)
    dialogue.step(say("Left"))
    assert (board, contents(dialogue)) == (SHOWN, [instruction, SHOWN.replace("_P#", "P_#")])
    assert len(instruction) < len(contents(game())[1]) / 3


@pytest.mark.parametrize("prompt", ["full", "compact"])
def test_minimal_information_keeps_the_rules_out_of_the_chat(prompt):
    def words(mode):
        told = f"{game(prompt=prompt, info_mode=mode).observe()} {problem(info_mode=mode).describe_interface()}"
        return set(re.findall("sokoban|box|push|goal|wall", told.lower()))

    assert words("minimal") == set()
    assert words("informative") >= {"box", "push", "goal", "wall"}


def test_the_description_follows_the_settings_and_the_rules():
    chosen = problem(think=False, moves_per_turn=3, max_turns=4, max_moves=20, format_penalty=0.5)
    interface, rules = chosen.describe_interface(), chosen.describe_rules()
    assert "first 3 items" in interface
    assert "at most 12 moves and 4 turns" in rules
    assert "loses 0.5 more" in rules
    move, onto, _, solved = map(float, re.findall(r"[+-][\d.]+", rules.partition("Reward:")[2]))
    dialogue = chosen.new_game(["#####", "#@$.#", "#####"], 0)
    assert dialogue.step(re.search("`(<answer>.+?)`", interface)[1])[0] == pytest.approx(2 * move)
    assert dialogue.step("Right</answer>")[0] == pytest.approx(move + onto + solved)
    legend = {
        name: symbol for symbol, name in re.findall(r"(\S) ([a-z ]+)[,`]", rules.partition("Symbols")[2].split("\n")[0])
    }
    assert dialogue.text().split()[1] == "".join(
        legend[name] for name in ("wall", "floor", "player", "box on goal", "wall")
    )


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"task": "6x7"}, "6x6"),
        ({"data": __file__}, "makes its own boards"),
        ({"prompt": "compact", "history_turns": 2}, "no history"),
        ({"moves_per_turn": 20, "max_reply_characters": 100}, "don't fit"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, complaint):
    with pytest.raises(InputError, match=complaint):
        problem(**settings)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "settings", "boxes", "longest"),
    [("6x6", {}, 1, 10), ("8x8", {}, 2, 10), ("6x6", {"think": False, "moves_per_turn": 2, "max_turns": 3}, 1, 6)],
)
def test_every_board_is_solved_within_the_limits_in_the_fewest_turns(task, settings, boxes, longest):
    chosen, moves = problem(task, **settings), []
    for board in boards(task, 500, **settings):
        assert [len(row) for row in board] == [int(task[0])] * int(task[0])
        assert "".join(board).count("$") == boxes
        episode = Episode(chosen, board, 0, chosen.max_steps, 0)
        for reply in chosen.solve(board):
            assert not episode.done
            episode.step(reply)
        row = episode.record(None)
        moves.append(row["metrics"]["moves"])
        assert (row["outcome"], row["difficulty"]) == ("solved", f"moves {moves[-1]}")
        assert row["optimal_steps"] == ceil(moves[-1] / chosen.settings.moves_per_turn)
        assert boxes > 1 or row["return"] == pytest.approx(11 - 0.1 * moves[-1])
    assert max(moves) == longest


@pytest.mark.slow
def test_solution_lengths_are_distributed_as_ragens_are():
    counts = Counter(len(solve(board)) for board in boards("6x6", 3000))
    ragen = [8.3, 23.8, 11.0, 14.7, 16.9, 10.6, 6.3, 4.8, 2.3, 0.8]
    assert [counts[length] / 30 for length in range(1, 11)] == pytest.approx(ragen, abs=2)


def test_a_seed_gives_the_same_boards_on_every_python():
    listed = json.dumps([boards("6x6", 500), boards("8x8", 500)])
    assert hashlib.sha256(listed.encode()).hexdigest()[:16] == "9a98a89a76e47241"


def test_the_hard_suites_witnesses_fit_the_moves_and_the_turns():
    assert LlmSokoban.resolve(LlmSokobanSettings(name="llm_sokoban", suite="hard")).tasks == ["large"]
    chosen = problem("large")
    for start in boards("large", 30):
        episode = Episode(chosen, start, 0, chosen.max_steps, 0)
        for reply in format_replies([*map("udlr".index, start["witness"])], 5, ""):
            assert not episode.done
            episode.step(reply)
        assert (episode.solved, episode.steps_left, episode.observe()["info"]["moves_left"]) == (True, 0, 0)


def layout(board):
    """Floor and goals, the same however they are turned, mirrored or shifted."""
    cells = {(y, x, c in ".*+") for y, row in enumerate(board) for x, c in enumerate(row) if c != "#"}
    forms = []
    for turn in range(8):
        cells = {(x, y, goal) if turn % 2 else (-y, x, goal) for y, x, goal in cells}
        top, left = min(y for y, _, _ in cells), min(x for _, x, _ in cells)
        forms.append(tuple(sorted((y - top, x - left, goal) for y, x, goal in cells)))
    return min(forms)


@pytest.mark.parametrize(
    "task", [pytest.param("6x6", marks=pytest.mark.slow), pytest.param("8x8", marks=pytest.mark.exhaustive)]
)
def test_512_test_boards_share_no_family_with_10_000_training_draws(task):
    splits = Splits(problem(task), Key("a key"))
    tested = [draw.start for draw in islice(splits.listed("test"), 512)]
    trained = {layout(board) for board in {tuple(splits.training_start(number).start) for number in range(10_000)}}
    assert len({*map(tuple, tested)}) == 512
    assert len(trained) > 900
    assert not trained & {*map(layout, tested)}


@pytest.mark.parametrize("overrides", [[], ["problem.tasks=[8x8]", "problem.prompt=compact", "problem.think=false"]])
@pytest.mark.exhaustive
def test_the_example_solves_every_board_in_a_sandbox_and_the_run_verifies(lab, overrides):
    run = lab.run(None, "problem=llm_sokoban", "controller.n_episodes=30", "controller.n_videos=1", *overrides)
    assert (run.summary()["solved"], run.summary()["held_out"], run.summary()["sandbox"]) == (30, True, "bubblewrap")
    lab.cli("verify", run.path, "--strict")
