"""The trainer's process: `python -m harness.training.child DESCRIPTOR`."""

import errno
import resource
import socket
import sys
import traceback
from pathlib import Path
from typing import Any

from harness import plugins
from harness.errors import PlayfieldError
from harness.settings import RunSettings
from harness.training.channel import Channel
from harness.training.job import TrainingJob
from harness.training.loop import Loop
from harness.training.reserve import Reserve


def _settings(values: dict[str, Any]) -> RunSettings:
    """As the harness has them. They are resolved already, and must not be resolved again."""
    for kind in ("agent", "problem", "protocol"):
        values[kind] = plugins.load(kind, values[kind]["name"]).settings_class.model_validate(values[kind])
    values["features"] = {
        name: plugins.load("feature", name).settings_class.model_validate(options)
        for name, options in values["features"].items()
    }
    return RunSettings.model_validate(values)


def _train(channel: Channel) -> str | None:
    order = channel.call("order")
    settings = _settings(order["settings"])
    most_bytes, ceiling = settings.limits.agent_max_file_mb << 20, resource.getrlimit(resource.RLIMIT_FSIZE)[1]
    if ceiling == resource.RLIM_INFINITY or most_bytes < ceiling:
        resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, ceiling))
    folder, reserve = Path(order["folder"]), Reserve()
    job: TrainingJob[Any] = TrainingJob(settings.agent, settings, order["task"], folder, channel, reserve)
    return Loop(job, plugins.load("agent", settings.agent.name).learner(job), channel, reserve).run()


def _explained(error: Exception) -> str:
    if isinstance(error, PlayfieldError):
        return str(error)
    if getattr(error, "errno", None) == errno.EFBIG or "File too large" in str(error):
        return "the trainer wrote a file larger than limits.agent_max_file_mb. Raise that limit."
    cause = f"{type(error).__name__}: {error}".partition("\n")[0][:300]
    return f"the trainer failed ({cause}). events.jsonl has the traceback, and `playfield resume` tries again."


def main() -> None:
    channel = Channel(socket.socket(fileno=int(sys.argv[1])))
    try:
        channel.send(["ended", {"reason": _train(channel)}])
    except Exception as error:
        channel.send(["failed", {"message": _explained(error), "traceback": traceback.format_exc()}])


if __name__ == "__main__":
    main()
