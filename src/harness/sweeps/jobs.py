"""One job of a sweep. It takes its run up from wherever it is, so it may be started any number of times."""

import threading
import traceback
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import env_override
from omegaconf import DictConfig

from harness.errors import PlayfieldError
from harness.running.resuming import take_up
from harness.store.run_folder import RunFolder
from harness.terminal import note


def carry_out(run: Path, overrides: Sequence[str], cancel: threading.Event | None = None) -> PlayfieldError | None:
    """What kept it from its tasks is recorded in its run, if that can be, and returned."""
    try:
        folder = RunFolder.reopen(run)
    except (PlayfieldError, OSError) as error:
        return _explained(error)
    with folder:
        try:
            take_up(folder, overrides, cancel)
        except Exception as error:  # One job's breakdown spares the others.
            failure = _explained(error)
            with suppress(OSError):
                folder.fail(str(failure))
            return failure
    return None


def _explained(error: Exception) -> PlayfieldError:
    if isinstance(error, PlayfieldError):
        return error
    if not isinstance(error, OSError):
        note(traceback.format_exc())
    return PlayfieldError(f"{type(error).__name__}: {error}")


@dataclass(frozen=True)
class RemoteJobs:
    """What a launcher pickles and sends. The key is not in it: each worker finds that as any run does."""

    runs: list[Path]
    overrides: list[str]
    environment: dict[str, str]

    def __call__(self, _: DictConfig) -> str | None:
        with env_override(self.environment):
            failure = carry_out(self.runs[HydraConfig.get().job.num], self.overrides)
        return None if failure is None else str(failure)
