"""What the first message says beyond vanilla's."""

from harness import Task
from protocols.cwm.settings import CwmSettings
from protocols.vanilla.prompt import RUN


def model(task: Task, settings: CwmSettings) -> str:
    scored = """ On the test starts your last controller has the model
that it was run with, and nothing corrects that model's State."""
    return f"""\
## The world model

You act through a model of the game, which you write as Python in `world_model/`. The game is deterministic, and an
episode's first observation decides all of its state.

| File | Defines |
|---|---|
| `model_state.py` | `State`: all that matters, hidden things and counters included |
| `model_initial_state.py` | `get_initial_state(obs) -> State`, given an episode's first observation only |
| `model_transition.py` | `step(state, action) -> State`, through levels and the game's own resets too |
| `model_render.py` | `render(state)`, the whole observation, with all five fields exactly right |

**Modeling** is the first phase. `{RUN} UpdateCodeWorldModel` replays all recorded episodes
through the model. It is accepted if it renders every observation, if its callbacks are repeatable and leave their
inputs unchanged, and if its States are small: as compact JSON, at most {settings.max_state_bytes_always_allowed} \
bytes or under {settings.threshold_max_state_obs_size_ratio:g} times an observation.
Otherwise you get counterexamples; `data_api.describe_diagnostic(id)` tells more about one.

**Acting** follows. The model predicts each real action's result beforehand. At its first wrong prediction the call
ends, the action stands, and you are back in Modeling. If you change the model, have it accepted again.

At the end your last accepted model is also measured on episodes that it has never seen, so find the rules: a table of
what you have seen will fail there.{"" if task.has_one_start else scored}"""


def tools(settings: CwmSettings) -> str:
    simulation = """\
`from framework.cwm_env import make_cwm_env` gives your model as an environment that begins where the next call will,
with `reset()`, `step(action)`, `state` and `observation()`. It costs no real action. Inside a controller, give it
`initial_state=`."""
    steps = settings.planner.max_cwm_calls_per_planner_call
    planner = f"""\
`{RUN} PlanInCWM` searches the accepted model breadth-first from there, with up to
{steps} steps of the model. It reads `goal.py`, beside `controller.py`: a docstring, `achieved(state)`, and if you like
`utility(state)` from 0 to 1, `actions(state)` to try, and `key(state)`, which is the same for States that need not be
told apart. The way must predict an observation that is not recorded yet.
It writes `ACTIONS` to `plans/plan_<n>.py`, and plays nothing."""
    parts = [simulation] * settings.workspace_helpers_enabled + [planner] * settings.planner.enabled
    return "\n\n".join(["## Thinking ahead", *parts]) if parts else ""
