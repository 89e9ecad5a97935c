"""The viewer's panel on the live game: progress against real actions, and the playback of each call."""

from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from typing import Any

from harness import Block, Facts, Film, Link, Panel, PanelData, Plot, Problem, Series, Table, Text
from protocols.vanilla.experience import FILE, Experience
from protocols.vanilla.pictures import draw

MOST_ROWS, _MOST_FRAMES, _MOST_PLOTS = 500, 200, 4


def experience_of(data: PanelData) -> closing[Experience]:
    return closing(Experience.of_untrusted(data.read(f"protocol/{FILE}")))


def problem_of(data: PanelData) -> Problem[Any] | None:
    """Recorded observations can be shown without the game."""
    with suppress(Exception):
        return data.problem()
    return None


def playback_link(text: str, episode: int, first: int, steps: int) -> Link:
    return Link(text, choice=f"play:{int(episode)}:{int(first)}:{int(steps)}")


def playback(data: PanelData) -> Iterator[Block]:
    episode, first, length = map(int, (data.choice or "").split(":")[1:])
    problem = problem_of(data)
    with experience_of(data) as experience:
        steps = experience.steps(episode, max(0, first - 1), min(length, _MOST_FRAMES - 1) + (first > 0))
        shown = [(0, "the start", experience.episode(episode).first)] * (first == 0)
        shown += [(step[0], f"after action {step[3][:80]}", step[4]) for step in steps]
        frames = []
        for step, cause, number in shown:
            observation = experience.observation(number)
            reward = "" if observation["reward"] is None else f", reward {observation['reward']:g}"
            frames.append((f"Step {step}: {cause}{reward} (observation {number})", draw(problem, observation)))
    yield Film(f"Episode {episode}, from recorded observations", frames)
    if (rest := length - (_MOST_FRAMES - 1)) > 0:
        yield Facts(
            "More", {"Next": playback_link(f"The {rest} steps after these", episode, first + length - rest, rest)}
        )


def _page(data: PanelData) -> Iterator[Block]:
    if data.choice:
        yield from playback(data)
        return
    calls = list(data.events("exploration"))
    with experience_of(data) as experience:
        counts = {f"Distinct {name}": experience.count(name) for name in ("observations", "transitions")}
        first_solve, episodes = experience.fact("actions_to_first_solve"), [*experience.episodes()]
        spent = {"Real actions": experience.total_steps() + experience.fact("resets", 0)}
        yield Facts("Experience", {**spent, "To the first solve": first_solve, **counts})
    yield from _progress(calls)
    rows = [
        (
            playback_link(f"Call {call['exploration_id']}", call["episode_id"], call["first_step"], call["steps"]),
            *(call[name] for name in ("episode_id", "steps", "real_actions", "stop_reason")),
            call["metrics"]["solved"],
        )
        for call in calls[-MOST_ROWS:]
    ]
    yield Table("Controller calls", ("Playback", "Episode", "Actions", "Actions in all", "Stopped by", "Solved"), rows)
    listed = [
        (playback_link(f"Episode {one.id}", one.id, 0, one.n_steps), one.started_by, one.n_steps, one.solved)
        for one in episodes[-MOST_ROWS:]
    ]
    yield Table("Episodes", ("Playback", "Begun by", "Steps", "Solved"), listed)
    if calls:
        source = data.read(f"protocol/code/{calls[-1]['code']}/controller.py").decode(errors="replace")
        yield Text("The last controller", source[:20_000], style="code")


def _progress(calls: list[dict[str, Any]]) -> Iterator[Block]:
    if not calls:
        return
    spent, solved = [0, *(call["real_actions"] for call in calls)], [0]
    for call in calls:
        solved.append(solved[-1] + call["metrics"]["solved"])
    yield Plot("Episodes solved", [Series("solved", spent, solved, style="steps")], x_label="real actions")
    # Those that tell of progress come first in a game's metrics.
    for name in [name for name in calls[-1]["metrics"] if name not in ("solved", "return")][:_MOST_PLOTS]:
        values = [call["metrics"].get(name) for call in calls]
        yield Plot(
            name.replace("_", " ").capitalize(),
            [Series(name, spent[1:], values, style="points")],
            x_label="real actions",
        )


def _button(name: str, reply: Mapping[str, Any]) -> Link | None:
    if name != "RunController" or "first_step" not in reply:
        return None
    return playback_link("Load controller playback", reply["episode_id"], reply["first_step"], reply["real_actions"])


LIVE_GAME = Panel("Live game", page=_page, command=_button)
