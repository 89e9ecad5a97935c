"""The scripted agent."""

from pathlib import Path

from agents.scripted.script import default_script, read_script
from harness import Agent, PluginSettings, RunSettings, Session, UserPath


class ScriptedSettings(PluginSettings):
    script: UserPath | None = None
    """A shell or Python script to follow; null to submit the problem's example controller."""


class ScriptedAgent(Agent[ScriptedSettings]):
    """Runs fixed commands in the sandbox. It needs no model."""

    settings_class = ScriptedSettings

    def __init__(self, settings: ScriptedSettings, session: Session) -> None:
        super().__init__(settings, session)
        script = settings.script
        self._turns = read_script(Path(script)) if script else default_script(session.example_controller())

    @classmethod
    def check(cls, settings: ScriptedSettings, run: RunSettings) -> None:
        if settings.script:
            read_script(Path(settings.script))

    def turn(self, message: str) -> bool:
        for command in self._turns.pop(0):
            self.session.shell(command)
        return bool(self._turns)
