"""Puts a trainer's exports in the workspace, submits them through the API, and remembers both across a resume."""

import shutil
from typing import Any

from harness.errors import PlayfieldError
from harness.running.session import Session, workplace_of
from harness.store.state_file import StateFile
from harness.training.checkpoints import fresh_folder
from harness.training.loop import EXPORT

_COMMAND = "SubmitSolution"


class Delivery:
    def __init__(self, session: Session) -> None:
        self._session, self._file = session, StateFile(session.state_folder / "delivery.json")
        self._submissions = workplace_of(session).task.submissions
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
        """Those of the last submission."""
        position: dict[str, int] | None = self._state["submitted"]
        return position

    @property
    def submissions(self) -> int:
        """How far the schedule of submissions has come."""
        return int(self._state["submissions"])

    def check_protocol(self) -> None:
        if _COMMAND not in self._request("GET", "/v1/task").json()["commands"]:
            name = self._session.run_settings.protocol.name
            raise PlayfieldError(f"a trainer submits a controller, which {name} does not take. Use policy_search.")

    def install(self, updates: int, steps: int) -> None:
        """The export becomes the workspace, so that nothing else is ever submitted with it."""
        folder, workspace = self._session.state_folder, self._session.workspace
        self._remember(exported=None)  # For a moment there is no workspace.
        old = fresh_folder(folder / ".old")
        if workspace.exists():
            workspace.rename(old)
        (folder / EXPORT).rename(workspace)
        self._remember(exported={"updates": updates, "steps": steps})
        shutil.rmtree(old)

    def submit(self, due: int) -> dict[str, Any] | None:
        """The protocol's feedback; or None if this export was submitted before, or the task has ended."""
        feedback = None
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

    def _remember(self, **changes: Any) -> None:
        self._state |= changes
        self._file.write(self._state)

    def _request(self, method: str, path: str) -> Any:
        import httpx

        transport = httpx.HTTPTransport(uds=str(self._session.api_socket), verify=False)  # No TLS: load no roots.
        headers = {"Authorization": f"Bearer {self._session.api_token}"}
        with httpx.Client(transport=transport, headers=headers, timeout=None, trust_env=False) as client:
            return client.request(method, f"http://localhost{path}")
