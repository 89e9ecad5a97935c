"""The formal replay: the frozen recipe, run from the starting model with no agent."""

import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from harness import Access, Command, InputError, Json, Refusal, Task, Unattended, UntrustedFolder, progress
from protocols.recipe.model import StartingModel
from protocols.recipe.queries import Arguments, parsed
from protocols.recipe.record import Record
from protocols.recipe.settings import RecipeSettings
from protocols.recipe.source import ENTRY, FOLDER

LOG = "replay.log"
_LARGEST_LOG, _SECONDS_BETWEEN_SAVES = 16 << 20, 2
_WEIGHTS = (".safetensors", ".bin", ".pt", ".pth", ".ckpt")


class Publication(Arguments):
    path: str
    progress: Annotated[float, Field(strict=True, allow_inf_nan=False)]


class Replay:
    def __init__(self, task: Task, settings: RecipeSettings, record: Record, model: StartingModel) -> None:
        self._task, self._settings, self._record, self._model = task, settings, record, model
        self._work, self._kept = task.protocol_folder / "replay", task.protocol_folder / "checkpoints"
        self._seconds = 0.0

    def checkpoints(self) -> dict[int, Path]:
        """The controllers that are kept, by number."""
        return {
            each["number"]: self._kept / str(each["number"]) for each in self._record["checkpoints"] if each["kept"]
        }

    def carry_out(self, framework: Mapping[str, str], access: Access, queries: Mapping[str, Command]) -> None:
        """If the harness was interrupted, the recipe is started again in its folder, with the time that was left."""
        earlier = self._record["replay"]
        if not (earlier and earlier["ended_by"]):
            self._model.verify()
            if earlier is None:
                self._lay_out(framework)
            state = {"seconds": 0.0, "status": None, "ended_by": None, "interruptions": 0}
            self._record.update(replay=earlier | {"interruptions": earlier["interruptions"] + 1} if earlier else state)
            self._run(access, queries)
        # What is not published is not scored. Its text is kept for the audit.
        for name in UntrustedFolder(self._work).entries():
            with suppress(OSError):
                if name.endswith(_WEIGHTS):
                    (self._work / name).unlink()
        self._drop_the_rest()

    def _lay_out(self, framework: Mapping[str, str]) -> None:
        recipe = self._task.load_code(self._record["recipe"]["name"])
        if recipe.snapshot.sha256 != self._record["recipe"]["sha256"]:
            raise InputError("the stored recipe is not the one that was submitted. Start a new run.")
        files = {f"{FOLDER}/{name}": content for name, content in recipe.files().items()}
        shutil.rmtree(self._work, ignore_errors=True)
        for name, content in (files | {name: text.encode() for name, text in framework.items()}).items():
            (self._work / name).parent.mkdir(parents=True, exist_ok=True)
            (self._work / name).write_bytes(content)
            (self._work / name).chmod(0o755 if content.startswith(b"#!") else 0o644)

    def _run(self, access: Access, queries: Mapping[str, Command]) -> None:
        task, before, log_path = self._task, self._record["replay"], self._task.protocol_folder / LOG
        seconds = max(0.01, self._settings.replay_seconds - before["seconds"])
        environment = {
            "PLAYFIELD_SECONDS": str(int(seconds)),
            "PLAYFIELD_RESUMED": str(min(1, before["interruptions"])),
        }
        task.record("replay", state="began", recipe_sha256=self._record["recipe"]["sha256"], seconds=seconds)
        self._seconds = before["seconds"]
        label = f"{task.problem.task}: replay (seconds)"
        with log_path.open("ab", buffering=0) as log, progress(label, int(self._settings.replay_seconds)) as advance:
            advance(int(self._seconds))

            def on_seconds(used: float) -> None:
                advance(int(before["seconds"] + used) - int(self._seconds))
                self._seconds = before["seconds"] + used
                if self._seconds - self._record["replay"]["seconds"] >= _SECONDS_BETWEEN_SAVES:
                    self._record.update(replay=before | {"seconds": round(self._seconds, 3)})

            def on_output(data: bytes) -> None:
                log.write(data[: max(0, _LARGEST_LOG - log.tell())])

            done = task.run_unattended(
                Unattended(
                    ["bash", "-c", f"exec bash {FOLDER}/{ENTRY} 2>&1"],
                    self._work,
                    seconds,
                    replace(access, environment={**access.environment, **environment}),
                    {"Publish": self._publish},
                    queries,
                    on_output,
                    on_seconds,
                )
            )
        ended_by = done.ended_by or ("crash" if done.status else "done")
        ending = {"seconds": round(self._seconds, 3), "status": done.status, "ended_by": ended_by}
        self._record.update(replay=before | ending)
        task.record("replay", state="ended", **ending)

    def _publish(self, arguments: dict[str, Json]) -> dict[str, Json]:
        given, earlier = parsed(Publication, arguments), self._record["checkpoints"]
        new: dict[str, Any] = {"number": len(earlier), "progress": given.progress, "seconds": round(self._seconds, 3)}
        rivals = [each for each in earlier if each["kept"]]
        if new["number"] not in self._highest([*rivals, new]):
            return {"kept": False, "message": f"{len(rivals)} of higher progress are published already."}
        try:
            target = self._kept / str(new["number"])
            new["sha256"] = self._model.make_controller(UntrustedFolder(self._work), given.path, target)
        except Refusal as refusal:
            self._task.record("checkpoint_refused", message=str(refusal))
            raise
        # The same weights again, as after an interruption, take their own place and not another's.
        kept = self._highest([*(each for each in rivals if each["sha256"] != new["sha256"]), new])
        self._record.update(checkpoints=[each | {"kept": each["number"] in kept} for each in (*earlier, new)])
        self._task.record("checkpoint", **new)
        self._drop_the_rest()
        return {"kept": True, "checkpoint": new["number"]}

    def _highest(self, checkpoints: list[dict[str, Any]]) -> set[int]:
        ranked = sorted(checkpoints, key=lambda each: (each["progress"], each["number"]), reverse=True)
        return {each["number"] for each in ranked[: self._settings.max_checkpoints]}

    def _drop_the_rest(self) -> None:
        for folder in set(self._kept.glob("*")) - set(self.checkpoints().values()):
            shutil.rmtree(folder)
