"""The harness's side of training: starts the trainer's process, answers it, and holds it to the limits."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

from harness.budget import StopReason
from harness.console import note, progress
from harness.errors import PlayfieldError
from harness.problem import Json
from harness.runner.origins import write_origin_file
from harness.runner.session import Session, sandbox_of
from harness.sandbox._inside.processes import proportional_bytes, resident_bytes
from harness.settings import Limits
from harness.splits.key import KEY_VARIABLE
from harness.training.child import EXPORT, fresh_folder
from harness.training.job import Channel, TrainerSettings, seconds_to_submit
from harness.training.progress import CurveLogger, EtaReporter, WandbLogger
from harness.training.starts import BackgroundStarts
from harness.util.clock import awake_time, suspended_with_us
from harness.util.files import StateFile

# Leads the trainer's process group. Its input ends when the harness closes it or dies, and it then ends that group.
_GROUP_LEADER = 'trap "" HUP INT TERM; read -r _; kill -s KILL -- -$$'
_SECONDS_TO_DIE = 30


def environment_without_key(additions: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in {**os.environ, **additions}.items() if name != KEY_VARIABLE}


class TrainerProcess:
    """The trainer's child process, in a process group of its own that never outlives the harness."""

    def __init__(self, environment: Mapping[str, str], on_line: Callable[[str], None]) -> None:
        variables = environment_without_key(environment)
        self._leader = subprocess.Popen(
            ["/bin/sh", "-c", _GROUP_LEADER], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, env={}, process_group=0
        )
        ours, theirs = socket.socketpair()
        with theirs:
            self._child = subprocess.Popen(
                # -P keeps the working folder, where a user may have a jax.py, off the module path.
                [sys.executable, "-P", "-u", "-m", "harness.training.child", str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env=variables,
                pass_fds=[theirs.fileno()],
                process_group=self._leader.pid,
            )
        self._suspension = ExitStack()
        self._suspension.enter_context(suspended_with_us(self._child.pid))
        self.channel = Channel(ours)
        self._relay = threading.Thread(target=self._relay_output, args=(on_line,), daemon=True)
        self._relay.start()

    def _relay_output(self, on_line: Callable[[str], None]) -> None:
        assert self._child.stdout
        with self._child.stdout as output:
            while line := output.readline(1 << 14):
                with suppress(OSError):  # A full disk must not leave the trainer blocked on its output.
                    on_line(line.decode(errors="replace").rstrip())

    def status(self, seconds: float = 0) -> int | None:
        """Return its exit status, or None if it is still running after this many seconds."""
        with suppress(subprocess.TimeoutExpired):
            return self._child.wait(seconds)
        return None

    def check_caps(self, limits: Limits) -> None:
        """Raise an error if the group is over the limit on processes or on memory."""
        members, most_bytes = self._members(), limits.agent_memory_mb << 20
        if len(members) > limits.agent_max_processes:
            raise PlayfieldError(f"the trainer has {len(members)} processes. Raise limits.agent_max_processes.")
        # The first sum is quick, and counts shared pages more than once.
        if sum(map(resident_bytes, members)) > most_bytes and sum(map(proportional_bytes, members)) > most_bytes:
            raise PlayfieldError(
                f"the trainer needs more than {limits.agent_memory_mb} MB. Raise limits.agent_memory_mb."
            )

    def _members(self) -> list[int]:
        """Return the living processes of the group, without its leader."""
        found = []
        for stat in Path("/proc").glob("[0-9]*/stat"):
            with suppress(OSError, ValueError):
                state, _, group = stat.read_bytes().rpartition(b")")[2].split()[:3]
                if int(group) == self._leader.pid != int(stat.parent.name) and state != b"Z":
                    found.append(int(stat.parent.name))
        return found

    def close(self) -> None:
        """Kill the whole group, and wait until it is gone. Only then is its GPU free."""
        self._suspension.close()
        self._leader.communicate()
        self._child.kill()
        self._child.wait()
        deadline = time.monotonic() + _SECONDS_TO_DIE
        while self._members() and time.monotonic() < deadline:
            time.sleep(0.02)
        self._relay.join(1)
        self.channel.close()


_COMMAND = "SubmitSolution"


class Submitter:
    """Makes each export the workspace and submits it through the API, once only, across resumes too."""

    def __init__(self, session: Session) -> None:
        self._session, self._file = session, StateFile(session.state_folder / "delivery.json")
        self._submissions = sandbox_of(session).task.submissions
        self._state: dict[str, Any] = {"exported": None, "submitted": None, "submissions": 0} | self._file.read()
        # A kill between a submission and its reply must not make it twice.
        if (sent := self._state.get("sent")) and len(self._submissions) > sent["number"]:
            self._remember(submitted=sent["export"], submissions=sent["due"], sent=None)

    @property
    def exported(self) -> dict[str, int] | None:
        """The `updates` and `steps` of the controller in the workspace."""
        position: dict[str, int] | None = self._state["exported"]
        return position

    @property
    def submitted(self) -> dict[str, int] | None:
        """The `updates` and `steps` of the last submission."""
        position: dict[str, int] | None = self._state["submitted"]
        return position

    @property
    def submissions(self) -> int:
        """How many of the scheduled submissions have been made or passed over."""
        return int(self._state["submissions"])

    def check_protocol(self) -> None:
        if _COMMAND not in self._request("GET", "/v1/task").json()["commands"]:
            name = self._session.run_settings.protocol.name
            raise PlayfieldError(f"a trainer submits a controller, which {name} does not take. Use policy_search.")

    def install(self, updates: int, steps: int) -> None:
        """Replace the whole workspace with the export, so that nothing else is ever submitted with it."""
        folder, workspace = self._session.state_folder, self._session.workspace
        task = sandbox_of(self._session).task
        write_origin_file(folder / EXPORT, task.workspace.parents[1], task.problem.task)
        self._remember(exported=None)  # For a moment there is no workspace.
        old = fresh_folder(folder / ".old")
        if workspace.exists():
            workspace.rename(old)
        (folder / EXPORT).rename(workspace)
        self._remember(exported={"updates": updates, "steps": steps})
        shutil.rmtree(old)

    def submit(self, due: int) -> dict[str, Any] | None:
        """Submit the workspace, and return the feedback. Return None if it is passed over or the task ended."""
        feedback = None
        if not self._may_pay_for(due):
            self._remember(submissions=due)
            return None
        if self.submitted != self.exported:
            self._remember(sent={"number": len(self._submissions), "export": self.exported, "due": due})
            reply = self._request("POST", f"/v1/commands/{_COMMAND}")
            if reply.status_code != 200:
                if self._session.stop_reason():
                    return None
                raise PlayfieldError(f"the trained controller was refused: {reply.json()['error']}")
            feedback = reply.json()
        self._remember(submitted=self.exported, submissions=due, sent=None)
        return feedback

    def _may_pay_for(self, due: int) -> bool:
        """Training is planned for all of the actions, so only the last submission may draw on them."""
        settings = self._session.run_settings
        assert isinstance(settings.agent, TrainerSettings)
        is_last = due >= settings.agent.n_submissions
        return (is_last or not settings.limits.max_actions_per_task) and self._submissions.is_affordable()

    def _remember(self, **changes: Any) -> None:
        self._state |= changes
        self._file.write(self._state)

    def _request(self, method: str, path: str) -> Any:
        import httpx

        transport = httpx.HTTPTransport(uds=str(self._session.api_socket), verify=False)  # No TLS: load no roots.
        headers = {"Authorization": f"Bearer {self._session.api_token}"}
        with httpx.Client(transport=transport, headers=headers, timeout=None, trust_env=False) as client:
            return client.request(method, f"http://localhost{path}")


_SECONDS_TO_SAVE = {StopReason.INTERRUPTED: 15, StopReason.STOP_FILE: 60}
_SECONDS_TO_EXIT = 5
_FAULTS = ("invalid_action", "crash", "timeout", "memory")


class Supervisor:
    """Runs the trainer's process, answers its calls with the `on_...` methods, and holds it to the limits."""

    def __init__(self, settings: TrainerSettings, session: Session, submitter: Submitter) -> None:
        self._settings, self._session, self._submitter = settings, session, submitter
        self._wandb = WandbLogger(settings, session)
        self._curves = CurveLogger(session, self._wandb.log)
        self._bar, self._step, self._due = ExitStack(), 0, 0
        self._background_starts = BackgroundStarts(sandbox_of(session).task.training)
        self._handlers: dict[str, Callable[..., Json]] = {
            "assignment": self.on_assignment,
            "budget": self.on_budget,
            "starts": self.on_starts,
            "poll_starts": self._background_starts.poll,
            "labels": self.on_labels,
            "goal_features": self.on_goal_features,
            "note": self.on_note,
            "record": self.on_record,
            "began": self.on_began,
            "updated": self.on_updated,
            "exported": self.on_exported,
            "submit": self.on_submit,
            "failed": self.on_failed,
        }

    def train(self, environment: Mapping[str, str]) -> str:
        """Train and submit. Return why it ended."""
        while True:
            with self._bar, closing(TrainerProcess(environment, self._on_output)) as process:
                reason = self._supervise(process)
            self._background_starts.cancel()
            self._submit(self._settings.n_submissions if reason else self._due)
            if reason := reason or self._session.stop_reason():
                return reason

    @property
    def steps(self) -> int:
        """How far training has come, saved or not."""
        return self._step

    def close(self) -> None:
        self._background_starts.cancel()
        self._curves.flush()
        self._wandb.close()

    def _supervise(self, process: TrainerProcess) -> str | None:
        """Answer the process until it ends or must be killed. Return why, or None if it only freed the GPU."""
        session, checked, kill_at = self._session, 0.0, float("inf")
        while True:
            now = awake_time()
            if reason := sandbox_of(session).task.budget.poll():
                kill_at = min(kill_at, now + _SECONDS_TO_SAVE.get(reason, 0))
            # An update that overruns is given up while there is still time to submit the last export.
            left = session.left().get("seconds", float("inf"))
            if now >= kill_at or left <= seconds_to_submit(session.spent()["seconds"], left):
                return reason or StopReason.WALLTIME_LIMIT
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
                raise PlayfieldError(_death_message(process.status(_SECONDS_TO_EXIT))) from None
            if name == "ended":
                ended_by: str | None = arguments["reason"]
                return ended_by
            answer = self._handlers[name](**arguments)
            with suppress(ConnectionError):  # The next round reports its death.
                process.channel.send(answer)

    def on_assignment(self) -> Json:
        session = self._session
        settings = session.run_settings.model_dump(mode="json")
        return {"settings": settings, "task": session.task_name, "folder": str(session.state_folder)}

    def on_budget(self) -> Json:
        return {
            "seconds": self._session.spent()["seconds"],
            "seconds_left": self._session.left().get("seconds"),
            "stop": self._session.stop_reason(),
            "submissions": self._submitter.submissions,
        }

    def on_starts(self, count: int, draw: int) -> Json:
        return self._session.training_starts(count, draw)

    def on_labels(self) -> None:
        sandbox_of(self._session).task.update(solver_labels=True)

    def on_goal_features(self) -> None:
        sandbox_of(self._session).task.update(oracle_goals=True)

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
        self._eta = EtaReporter(session, unit, self._say)
        self._unit = unit
        self._open_bar(total_steps)
        self._advance_to(steps, actions)

    def _open_bar(self, total_steps: int) -> None:
        self._bar.close()
        bar = progress(f"{self._session.task_name}: training ({self._unit})", total_steps)
        self._advance: Callable[[int], None] = self._bar.enter_context(bar)
        self._step, self._total_steps = 0, total_steps

    def on_updated(self, updates: int, steps: int, actions: int, total_steps: int, values: dict[str, float]) -> Json:
        """Record an update, and return the agent's time."""
        if steps > self._total_steps or abs(total_steps - self._total_steps) > self._total_steps / 10:
            self._open_bar(total_steps)  # The schedule has been fitted anew.
            self._session.describe(planned_steps=total_steps)
        self._advance_to(steps, actions)
        self._curves.add(steps, total_steps, values)
        self._eta.update(steps, total_steps, values)
        return self._session.spent()["seconds"]

    def on_exported(self, updates: int, steps: int, facts: Json) -> None:
        self._submitter.install(updates, steps)
        self._session.describe(**facts, updates=updates, steps=steps)

    def on_submit(self, due: int) -> bool:
        """Submit the export, unless the controller needs the GPU: only a process that has ended is sure to free it."""
        self._due = due
        if self._session.run_settings.controller.gpu:
            return False
        self._submit(due)
        return True

    def on_failed(self, message: str, traceback: str) -> None:
        self._session.record("error", message=message, traceback=traceback)
        raise PlayfieldError(message)

    def _advance_to(self, steps: int, actions: int) -> None:
        self._advance(steps - self._step)
        self._step = steps
        # Updates that are done again after a resume play the same steps, and were charged the first time.
        spent = self._session.spent()
        self._session.count_actions(max(0, actions - spent["actions"] + spent.get("submitted_actions", 0)))

    def _submit(self, due: int) -> None:
        self._curves.flush()
        exported = self._submitter.exported
        if exported is None or self._session.stop_reason() or not (feedback := self._submitter.submit(due)):
            return
        score = feedback["aggregate"]
        values = {"valid_solve_rate": score["solve_rate"], "valid_return": score["mean_return"]}
        self._curves.write(exported["steps"], {name: value for name, value in values.items() if value is not None})
        if faults := [f"{score['outcomes'][name]} {name}" for name in _FAULTS if score["outcomes"][name]]:
            self.on_note(f"the controller had faults ({', '.join(faults)}). Check the limits under `controller.`.")

    def _on_output(self, line: str) -> None:
        self._say(line)
        with (self._session.state_folder / "trainer.log").open("a", encoding="utf-8") as log:
            log.write(line + "\n")

    def _say(self, text: str) -> None:
        note(f"{self._session.task_name}: {text}")


def _death_message(status: int | None) -> str:
    how = f"exited with status {status}" if (status or 0) >= 0 else f"was ended by a signal ({_signal_name(status)})"
    return f"the trainer's process {how}. `playfield resume` goes on from its last checkpoint."


def _signal_name(status: Any) -> str:
    return signal.strsignal(-status) or str(-status)
