"""What an agent is told about a maze."""

from problems.maze.paths import MOVES
from problems.maze.rules import CHARACTERS, CODES, GOAL_REWARD, costs
from problems.maze.settings import MazeSettings


def interface(settings: MazeSettings) -> str:
    side = 2 * settings.view_radius + 1
    size = "" if settings.view == "FULL" else f" of {side} by {side} cells"
    return (
        f"`obs.frame` is a grid{size}, as a list of rows. Each cell, `frame[row][column]`, is a list of three "
        f'integers. `obs.info["view"]` is "{settings.view}". An action is an integer from 0 to {len(MOVES) - 1}.'
    )


def rules(settings: MazeSettings, episodes: str) -> str:
    cells = ", ".join(f"{list(code)} {name}" for name, code in CODES.items())
    characters = ", ".join(f"`{character}` {name}" for character, name in zip(CHARACTERS, CODES, strict=True))
    actions = ", ".join(f"{action} {name}" for action, name in enumerate(MOVES))
    view = "the whole maze"
    if settings.view == "LOCAL_VIEW":
        view = "a window with the agent at its centre. It does not turn, and walls hide nothing"
    points = [
        f"Cells: {cells}. The agent covers what it stands on. Row 0 is the top. In text: {characters}.",
        f"The frame is {view}. All that lies beyond the maze's edge is wall.",
        f"Actions: {actions}. A move into a wall is allowed. It changes nothing and costs a step.",
        *_noise(settings),
        f"Reward: {_reward(settings)}.",
        episodes,
    ]
    return "This is a maze. It is solved when the agent reaches the goal.\n\n" + "\n".join(f"- {p}" for p in points)


def _noise(settings: MazeSettings) -> list[str]:
    kinds = []
    if settings.sticky_prob:
        kinds.append(
            f"with probability {settings.sticky_prob:.3g}, the action that you asked for on the step before is played "
            "(never on the first step)"
        )
    if settings.random_prob:
        kinds.append(f"with probability {settings.random_prob:.3g}, one of the {len(MOVES)} actions is drawn at random")
    if settings.slippery:
        kinds.append(
            f"the move goes as asked with probability {settings.slippery_prob:.3g}, "
            "and else at a right angle, to either side alike"
        )
    return [f"Actions are noisy: {'; otherwise, '.join(kinds)}."] if kinds else []


def _reward(settings: MazeSettings) -> str:
    move, blocked, delay = costs(settings, cells=1)
    if delay:
        return f"{GOAL_REWARD:g} - {delay:.4g} * steps at the goal, and 0 before"
    unit = " / (height * width of the maze)" if costs(settings, cells=2).move != move else ""
    return (
        f"{GOAL_REWARD:+g} at the goal, {-blocked:.4g}{unit} for a blocked move, and {0 - move:.4g}{unit} for any other"
    )
