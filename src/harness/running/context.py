"""What the tasks of one run share."""

import threading
from dataclasses import dataclass

from harness.running.shared_cap import SharedCap
from harness.sandbox.policy import Backend
from harness.settings import RunSettings
from harness.splits.key import Key
from harness.store.run_folder import RunFolder


@dataclass(frozen=True)
class Run:
    settings: RunSettings
    folder: RunFolder
    key: Key
    backend: Backend
    agent_backend: Backend
    """The same, but that it also shows the agent's program."""
    cancel: threading.Event
    shared_cap: SharedCap | None = None
