"""One cost cap for all the tasks of a run, and all the runs of its sweep. Each reads the others' `run.json`."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from harness.errors import InputError
from harness.splits.key import Key
from harness.store.files import MALFORMED, Damaged, read_json
from harness.store.run_folder import FORMAT, RUN_FILE, RunFolder
from harness.store.sweep_folder import SweepFolder, is_sweep

SETTING = "limits.max_sweep_cost_usd"


class SharedCap:
    def __init__(self, usd: float, folder: RunFolder, key: Key) -> None:
        self._usd, self._folder = usd, folder
        self._others: dict[Path, float] = {}
        if sweep := folder.record.get("sweep"):
            if not is_sweep(folder.path / sweep):
                raise InputError(f"the folder of its sweep is gone, and the costs with it. Add {SETTING}=null.")
            runs = (job.run for job in SweepFolder.read(folder.path / sweep, key).jobs)
            self._others = {run: 0.0 for run in runs if run != folder.path}

    def objection(self) -> str | None:
        """Why no model may be asked any more, if that is so."""
        for run in self._others:
            # Money that was spent stays spent, though its run is deleted or a network disk falters.
            with suppress(OSError, Damaged, *MALFORMED):
                self._others[run] = _cost(read_json(run / RUN_FILE, FORMAT))
        spent = round(_cost(self._folder.record) + sum(self._others.values()), 9)
        if spent < self._usd:
            return None
        return f"${spent:,.4f} is spent in all, and the cap is ${self._usd:,.4f}. Resume with a higher {SETTING}."


def _cost(record: dict[str, Any]) -> float:
    return sum(task.get("spent", {}).get("cost_usd") or 0.0 for task in record["tasks"].values())
