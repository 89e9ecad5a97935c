"""The harness's side of training: starts the trainer's process, answers it, and holds it to the limits."""

import signal
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing, suppress
from typing import TYPE_CHECKING, Any

from harness.errors import PlayfieldError
from harness.problem import Json
from harness.terminal import note, progress
from harness.training.curves import Curves
from harness.training.delivery import Delivery
from harness.training.pace import Pace
from harness.training.process import TrainerProcess
from harness.training.reserve import seconds_to_hand_over
from harness.training.settings import TrainerSettings
from harness.training.tracking import Tracker

if TYPE_CHECKING:
    from harness.running.session import Session

_SECONDS_TO_SAVE = {"interrupted": 15, "stop_file": 60}
_SECONDS_TO_EXIT = 5
_FAULTS = ("invalid_action", "crash", "timeout", "memory")


class Supervisor:
    """The trainer's process calls the methods named `on_...`."""

    def __init__(self, settings: TrainerSettings, session: "Session", delivery: Delivery) -> None:
        self._settings, self._session, self._delivery = settings, session, delivery
        self._tracker = Tracker(settings, session)
        self._curves = Curves(session, self._tracker.log)
        self._bar, self._step, self._due = ExitStack(), 0, 0

    def train(self, environment: Mapping[str, str]) -> str:
        """Train and submit. Return why it ended."""
        while True:
            with self._bar, closing(TrainerProcess(environment, self._on_output)) as process:
                reason = self._attend(process)
            self._submit(self._settings.n_submissions if reason else self._due)
            if reason := reason or self._session.stop_reason():
                return reason

    @property
    def steps(self) -> int:
        """How far training has come, saved or not."""
        return self._step

    def close(self) -> None:
        self._curves.flush()
        self._tracker.close()

    def _attend(self, process: TrainerProcess) -> str | None:
        session, checked, kill_at = self._session, 0.0, float("inf")
        while True:
            now = time.monotonic()
            if reason := session.stop_reason():
                kill_at = min(kill_at, now + _SECONDS_TO_SAVE.get(reason, 0))
            # An update that overruns is given up while there is still time to submit the last export.
            left = session.left().get("seconds", float("inf"))
            if now >= kill_at or left <= seconds_to_hand_over(session.spent()["seconds"], left):
                return reason or "walltime_limit"
            if now - checked >= 1:
                checked = now
                process.check_caps(session.run_settings.limits)
            has_ended = process.status() is not None
            if not process.channel.is_ready(0.1) and not has_ended:
                continue
            try:
                if not process.channel.is_ready(0):  # A process that it started still holds the channel.
                    raise ConnectionResetError
                name, arguments = process.channel.receive()
            except ConnectionError:
                raise PlayfieldError(_death(process.status(_SECONDS_TO_EXIT))) from None
            if name == "ended":
                ended_by: str | None = arguments["reason"]
                return ended_by
            answer = getattr(self, f"on_{name}")(**arguments)
            with suppress(ConnectionError):  # The next round reports its death.
                process.channel.send(answer)

    def on_order(self) -> Json:
        session = self._session
        settings = session.run_settings.model_dump(mode="json")
        return {"settings": settings, "task": session.task_name, "folder": str(session.state_folder)}

    def on_allowance(self) -> Json:
        return {
            "seconds": self._session.spent()["seconds"],
            "seconds_left": self._session.left().get("seconds"),
            "stop": self._session.stop_reason(),
            "submissions": self._delivery.submissions,
        }

    def on_starts(self, count: int, draw: int) -> Json:
        return self._session.training_starts(count, draw)

    def on_note(self, text: str) -> None:
        self._say(text)
        self._session.record("notice", text=text)

    def on_record(self, kind: str, fields: dict[str, Json]) -> None:
        self._session.record(kind, **fields)

    def on_began(self, updates: int, steps: int, actions: int, total_steps: int, unit: str, facts: Json) -> None:
        session = self._session
        session.describe(**facts, planned_steps=total_steps, unit=unit)
        if updates:
            self.on_note(f"going on from the checkpoint at {steps:,} {unit}")
        self._pace = Pace(session, unit, self._say)
        self._unit = unit
        self._open_bar(total_steps)
        self._reach(steps, actions)

    def _open_bar(self, total_steps: int) -> None:
        self._bar.close()
        bar = progress(f"{self._session.task_name}: training ({self._unit})", total_steps)
        self._advance: Callable[[int], None] = self._bar.enter_context(bar)
        self._step, self._total_steps = 0, total_steps

    def on_updated(self, updates: int, steps: int, actions: int, total_steps: int, values: dict[str, float]) -> None:
        if steps > self._total_steps or abs(total_steps - self._total_steps) > self._total_steps / 10:
            self._open_bar(total_steps)  # The schedule has been fitted anew.
            self._session.describe(planned_steps=total_steps)
        self._reach(steps, actions)
        self._curves.add(steps, total_steps, values)
        self._pace.update(steps, total_steps, values)

    def on_exported(self, updates: int, steps: int, facts: Json) -> None:
        self._delivery.install(updates, steps)
        self._session.describe(**facts, updates=updates, steps=steps)

    def on_submit(self, due: int) -> bool:
        """Whether it was done. Only a process that has ended is sure to have let go of the GPU."""
        self._due = due
        if self._session.run_settings.controller.gpu:
            return False
        self._submit(due)
        return True

    def on_failed(self, message: str, traceback: str) -> None:
        self._session.record("error", message=message, traceback=traceback)
        raise PlayfieldError(message)

    def _reach(self, steps: int, actions: int) -> None:
        self._advance(steps - self._step)
        self._step = steps
        # Updates that are done again after a resume play the same steps, and were charged the first time.
        self._session.count_actions(max(0, actions - int(self._session.spent()["actions"])))

    def _submit(self, due: int) -> None:
        self._curves.flush()
        exported = self._delivery.exported
        if exported is None or self._session.stop_reason() or not (feedback := self._delivery.submit(due)):
            return
        score = feedback["aggregate"]
        values = {"valid_solve_rate": score["solve_rate"], "valid_return": score["mean_return"]}
        self._curves.write(exported["steps"], values)
        if faults := [f"{score['outcomes'][name]} {name}" for name in _FAULTS if score["outcomes"][name]]:
            self.on_note(f"the controller had faults ({', '.join(faults)}). Check the limits under `controller.`.")

    def _on_output(self, line: str) -> None:
        self._say(line)
        with (self._session.state_folder / "trainer.log").open("a", encoding="utf-8") as log:
            log.write(line + "\n")

    def _say(self, text: str) -> None:
        note(f"{self._session.task_name}: {text}")


def _death(status: int | None) -> str:
    how = f"exited with status {status}" if (status or 0) >= 0 else f"was ended by a signal ({_signal_name(status)})"
    return f"the trainer's process {how}. `playfield resume` goes on from its last checkpoint."


def _signal_name(status: Any) -> str:
    return signal.strsignal(-status) or str(-status)
