"""The vanilla protocol, which is also the base of cwm."""

from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from harness import (
    Code,
    Command,
    Files,
    InputError,
    Json,
    Protocol,
    Refusal,
    RunSettings,
    Task,
    python_files,
    shell_writing,
)
from protocols.vanilla import prompt
from protocols.vanilla.docstrings import require_docstring
from protocols.vanilla.examples import example_controller
from protocols.vanilla.experience import FILE, Experience, StoredEpisode
from protocols.vanilla.exploration import Exploration
from protocols.vanilla.live import Live
from protocols.vanilla.panels import LIVE_GAME
from protocols.vanilla.prompt import RUN
from protocols.vanilla.queries import Queries
from protocols.vanilla.rationing import Rations
from protocols.vanilla.settings import VanillaSettings

S = TypeVar("S", bound=VanillaSettings)
Reply = dict[str, Json]

CONTROLLER = "controller.py"


class Vanilla(Protocol[S]):
    """The agent learns a game from the recorded play of its controllers."""

    settings_class: ClassVar[type[VanillaSettings]] = VanillaSettings
    serves_environments = False
    lower_is_better = ("real_actions", "actions_to_first_solve", "explorations")
    panels: ClassVar[tuple[Any, ...]] = (LIVE_GAME,)
    driver: ClassVar[str] = "from framework.driver import Driver as get_controller\n"
    """The `solution.py` of frozen code."""

    def __init__(self, settings: S, task: Task) -> None:
        super().__init__(settings, task)
        self.experience = Experience.open(task.protocol_folder / FILE)
        self.live = Live(task, settings, self.experience)
        self._ends_when_solved = task.has_one_start if settings.stop_when_solved is None else settings.stop_when_solved
        self._may_exit = task.settings.controller.exit_task_enabled and not task.has_one_start
        self._is_continuous = task.settings.problem.lifecycle == "single_instance"
        self.may_reset = self._is_continuous and not task.problem.reset_actions
        self._rations = Rations(task)
        self.settle()

    @classmethod
    def check(cls, settings: S, run: RunSettings) -> None:
        if run.features:
            raise InputError(f"features add to policy_search, and {settings.name} takes none. Set features=none.")
        if run.controller.final == "best":
            raise InputError(f"{settings.name} has no submissions to pick the best of. Set controller.final=last.")

    def files(self) -> Files:
        client = {name: text for name, text in self.task.client_files().items() if name != "framework/make_env.py"}
        return client | python_files(Path(__file__).parent / "workspace")

    def prompt(self) -> str:
        task, settings = self.task, self.settings
        parts = [prompt.goal(task, settings, self.live.episode.steps_left), *self.method(), prompt.data(task)]
        parts.append(prompt.ending(task, settings, ends_when_solved=self._ends_when_solved, may_exit=self._may_exit))
        parts += [prompt.first_observation(self.experience.observation(1))] * task.settings.first_obs_in_prompt
        return "\n\n".join(parts)

    def method(self) -> list[str]:
        """The prompt's sections on how to act."""
        return [prompt.controller(self.task, self.settings, "the observation")]

    def reminder(self) -> str:
        leave = ", or end the task with ExitTask" if self._may_exit else ""
        return f"Real actions so far: {self.task.budget.actions}. {self.next_step()}{leave}."

    def next_step(self) -> str:
        return f"Study the data, write controller.py and run `{RUN} RunController`"

    def phase(self) -> Reply:
        return {"phase": "Acting"}

    def own_commands(self) -> dict[str, Any]:
        commands = {"RunController": self.run_controller}
        commands |= {"ResetEnvironment": self._reset} if self.may_reset else {}
        return commands | ({"ExitTask": self._exit} if self._may_exit else {})

    def commands(self) -> Mapping[str, Command]:
        def command(name: str, carry_out: Any) -> Command:
            def checked(arguments: Reply) -> Reply:
                if arguments:
                    raise Refusal(f"{name} takes no arguments.")
                if self.settings.one_command_per_tool_call:
                    self._rations.charge(name)
                reply: Reply = carry_out()
                self.settle()
                reason = self.task.budget.stop_reason()
                if reason == "interrupted" and reply.get("stop_reason") == "task_ended":
                    raise Refusal(f"{name} was interrupted. What it played is recorded.")
                return reply | ({"task_ended": reason} if reason else {"left": self.task.budget.left()})

            return checked

        return {name: command(name, carry_out) for name, carry_out in self.own_commands().items()}

    def queries(self) -> Mapping[str, Command]:
        return Queries(self.task, self.experience, self.live, self.phase).by_name()

    def settle(self) -> None:
        """End the task if it is over; else have the game ready for the next call."""
        task, live = self.task, self.live
        if self._ends_when_solved and self.experience.fact("actions_to_first_solve") is not None:
            task.stop("solved")
        elif task.budget.actions >= (task.settings.limits.max_actions_per_task or 1 << 62):
            task.stop("real_action_limit")
        elif not self._is_continuous and live.episode.actions:
            live.reset("RunController")
        elif live.episode.done and not self.may_reset:
            task.stop("solved" if live.episode.solved else "episode_limit")
        live.save()

    def frozen_form(self, files: Mapping[str, bytes]) -> dict[str, bytes]:
        """The agent's files, with the framework's own as they were given."""
        if "solution.py" in files:
            raise Refusal("solution.py is the framework's name in frozen code. Rename your file.")
        own = {name: text.encode() for name, text in self.files().items() if name.startswith("framework/")}
        return {**files, **own, "solution.py": self.driver.encode()}

    def freeze(self, files: Mapping[str, bytes]) -> Code:
        return self.task.store_code(self.frozen_form(files))

    def controller_code(self) -> Code:
        files = self.task.read_code([CONTROLLER])
        require_docstring(CONTROLLER, files[CONTROLLER], "the experiment")
        return self.freeze(files)

    def explore(self, code: Code) -> Reply:
        return Exploration(self.task, self.settings, self.experience, self.live).carry_out(code)

    def require_an_open_episode(self) -> None:
        if self.live.episode.done:
            raise Refusal(f"this episode is over. Begin another with `{RUN} ResetEnvironment`.")

    def run_controller(self) -> Reply:
        code = self.controller_code()
        self.require_an_open_episode()
        self.experience.set_facts(last_controller=code.name)
        reply = self.explore(code)
        progress = {"real_actions": self.task.budget.actions, "code": code.name}
        kept = ("exploration_id", "episode_id", "first_step", "stop_reason", "metrics")
        self.task.record("exploration", **{name: reply[name] for name in kept}, steps=reply["real_actions"], **progress)
        return reply

    def _reset(self) -> Reply:
        self.task.budget.actions += 1
        self.experience.set_facts(resets=self.experience.fact("resets", 0) + 1)
        self.live.reset("ResetEnvironment")
        ids = {"episode_id": self.live.episode_id, "current_observation_id": self.live.observation_id}
        return {"status": "Completed", "message": "A new episode has begun.", **ids}

    def _exit(self) -> Reply:
        self.task.stop("agent_exit")
        return {"status": "Completed", "message": "The task has ended. There is nothing more to do."}

    def example_commands(self) -> list[str]:
        look = "python -c 'from framework import data_api; print(data_api.summary())'"
        return [look, f"{RUN} RunController", *self.example_ending(example_controller(self.task))]

    def example_ending(self, controller: Files) -> list[str]:
        reset, leave = [f"{RUN} ResetEnvironment"] * self.may_reset, [f"{RUN} ExitTask"] * self._may_exit
        return [*reset, shell_writing(controller), f"{RUN} RunController", *leave]

    def metrics(self) -> Reply:
        played = [episode for episode in self.experience.episodes() if episode.n_steps]
        return {
            "real_actions": self.task.budget.actions,
            "explorations": self.experience.fact("explorations", 0),
            "live_episodes": len(played),
            "live_solved": sum(episode.solved for episode in played),
            "actions_to_first_solve": self.experience.fact("actions_to_first_solve"),
        }

    def finish(self) -> None:
        task, name = self.task, self.experience.fact("last_controller")
        code = task.load_code(name) if name else None
        with suppress(Refusal):
            code = code or self.controller_code()
        if not task.has_one_start:
            task.submissions.score_code(code, figures=self.final_figures, explored=self.live.sums())
            return
        best = max(self.experience.episodes(), key=self._merit)
        live = task.rebuilt_episode(best.start, best.noise_seed, self.experience.actions(best.id))
        with closing(live.game):
            task.submissions.score_code(code, figures=self.final_figures, live=live, explored=self.live.sums(best.id))

    def _merit(self, episode: StoredEpisode) -> tuple[bool, bool, float, float, int]:
        charged = self.task.problem.charged_metrics(episode.metrics, {})
        return episode.solved, episode.n_steps > 0, sum(charged.values()), episode.reward, episode.id

    def final_figures(self, rows: Iterator[Reply]) -> Reply:
        return self.metrics()

    def close(self) -> None:
        self.live.episode.game.close()
        self.experience.close()
