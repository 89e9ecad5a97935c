"""Takes up a run that did not finish."""

import copy
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from harness import plugins
from harness.config import settings_from_values
from harness.errors import InputError
from harness.running.experiment import Result, run_experiment, score_controller
from harness.settings import RunSettings
from harness.splits.key import KEY_VARIABLE, find_key
from harness.store.run_folder import DONE, RunFolder, is_setup_signed

_CHANGEABLE = (
    "parallel_workers",
    "controller.workers",
    "limits.agent_memory_mb",
    "limits.agent_max_processes",
    "limits.agent_max_file_mb",
    "limits.experiment_deadline_unix",
    "limits.max_sweep_cost_usd",
)


def resume(path: Path, overrides: Sequence[str] = ()) -> Result:
    with RunFolder.reopen(path) as folder:
        return take_up(folder, overrides)


def take_up(folder: RunFolder, overrides: Sequence[str], cancel: threading.Event | None = None) -> Result:
    """Start a run that is waiting, or go on with one."""
    if folder.record["state"] in DONE:
        return folder.result()
    settings = stored_settings(folder.path, folder.record, overrides)
    if folder.record["command"] == "score":
        return score_controller(Path(folder.record["scored"]), settings, folder, overrides, cancel)
    return run_experiment(settings, folder, overrides, cancel)


def stored_settings(path: Path, record: dict[str, Any], overrides: Sequence[str]) -> RunSettings:
    key = find_key()
    if key is None or key.fingerprint != record["key_fingerprint"]:
        raise InputError(f"{path} was made with another key. Set {KEY_VARIABLE} to {record['key_fingerprint']}'s.")
    # Its settings name programs to run and a host to send an API key to, so they must be the user's own.
    if not is_setup_signed(record, key):
        raise InputError(f"the settings in {path}/run.json were changed after it started. Start a new run.")
    values = copy.deepcopy(record["config"])
    own = plugins.load("agent", values["agent"]["name"]).settings_class.changeable_on_resume
    changeable = [*_CHANGEABLE, *(f"agent.{name}" for name in own)]
    for override in overrides:
        setting, _, text = override.partition("=")
        if setting not in changeable:
            raise InputError(
                f"{setting} would change the experiment. A resumed run may be given {', '.join(changeable)}."
            )
        *groups, name = setting.split(".")
        group = values
        for part in groups:
            group = group.setdefault(part, {})
        group[name] = _value(setting, text)
    return settings_from_values(values)


def _value(setting: str, text: str) -> Any:
    try:
        return OmegaConf.from_dotlist([f"value={text}"])["value"]
    except (OmegaConfBaseException, YAMLError) as error:
        raise InputError(f"{setting}={text} is not valid. Give it a number, a word or null.") from error
