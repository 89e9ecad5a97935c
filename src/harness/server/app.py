"""One task's API: its routes, and how its errors are worded."""

import asyncio
import json
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Any

from fastapi import Body, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from harness.errors import Refusal, unknown_name
from harness.protocol import Command
from harness.running.budget import Budget
from harness.running.training import Training
from harness.server.environments import Environments
from harness.server.guard import Guard
from harness.server.schemas import Arguments, ErrorReply, TaskReply

_SEE_ROUTES = "GET /openapi.json describes every route."


class Api:
    def __init__(
        self,
        training: Training,
        budget: Budget,
        token: str,
        commands: Mapping[str, Command],
        record: Callable[..., None],
        *,
        environments: bool = True,
        queries: Mapping[str, Command] | None = None,
    ) -> None:
        self._queries = queries or {}
        self._problem, self._budget, self._commands, self._record = training.problem, budget, commands, record
        self._environments = Environments(training, budget)
        self._command_thread = ThreadPoolExecutor(1)
        self.breakdown: Exception | None = None
        """The first fault of the framework's own. It ends the task, which stays incomplete."""
        app = FastAPI(
            title="Playfield",
            version="1",
            description="Send `Authorization: Bearer $PLAYFIELD_TOKEN` with every request.",
            docs_url=None,
            redoc_url=None,
            responses={"4XX": {"model": ErrorReply}},
        )
        if environments:
            self._environments.add_routes(app.router)
        app.add_api_route("/v1/task", self.task, methods=["GET"])
        app.add_api_route("/v1/commands/{name}", self.command, methods=["POST"], response_model=dict[str, Any])
        if queries:
            app.add_api_route("/v1/queries/{name}", self.query, methods=["POST"], response_model=dict[str, Any])
        for kind in (Refusal, HTTPException, RequestValidationError, Exception):
            app.add_exception_handler(kind, self._error_reply)
        self.app = Guard(app, token)

    async def task(self) -> TaskReply:
        """The task, its commands and what is left of its limits."""
        problem, space = self._problem, self._problem.action_space()
        return TaskReply(
            problem=problem.settings.name,
            task=problem.task,
            action_space=space._asdict() if space else None,
            commands=[*self._commands],
            left=self._budget.left(),
        )

    async def command(self, name: str, arguments: Annotated[Arguments | None, Body()] = None) -> Response:
        """Run one of the protocol's commands, such as SubmitSolution. They run one at a time."""
        if name not in self._commands:
            raise HTTPException(404, unknown_name("command", name, self._commands))
        return _json(await asyncio.wrap_future(self._command_thread.submit(self._run, name, arguments or {})))

    async def query(self, name: str, arguments: Annotated[Arguments | None, Body()] = None) -> Response:
        """Read the protocol's data. Queries take turns with commands."""
        if name not in self._queries:
            raise HTTPException(404, unknown_name("query", name, self._queries))
        return _json(await asyncio.wrap_future(self._command_thread.submit(self._queries[name], arguments or {})))

    def _run(self, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        try:
            self._budget.check_open()
            self._record("command", name=name, arguments=arguments)
            reply = self._commands[name](arguments)
            self._record("command_result", name=name, reply=reply)
        except Refusal as refusal:
            self._record("command_result", name=name, error=str(refusal))
            raise
        except Exception as error:
            self._break_down(error)  # Here too, as the request may have been abandoned.
            raise
        return reply

    def _break_down(self, error: Exception) -> None:
        self.breakdown = self.breakdown or error
        self._budget.stop("loop_crash")

    async def _error_reply(self, request: Request, error: Exception) -> Response:
        if isinstance(error, Refusal):
            return _json({"error": str(error)}, 409)
        if isinstance(error, HTTPException):
            unrouted = error.detail in ("Not Found", "Method Not Allowed")
            text = f"there is no route {request.method} {request.scope['path']}. {_SEE_ROUTES}"
            return _json({"error": text if unrouted else error.detail}, error.status_code)
        if isinstance(error, RequestValidationError):
            first = error.errors()[0]
            where = ".".join(map(str, first["loc"]))
            return _json({"error": f"{where}: {first['msg']}. Send JSON, as application/json. {_SEE_ROUTES}"}, 422)
        self._break_down(error)
        return _json({"error": "the framework broke down. It is not your fault, and the task ends here."}, 500)

    def close(self) -> None:
        """Wait for a command that is under way: a submission that was made in time counts."""
        self._command_thread.shutdown(cancel_futures=True)
        self._environments.close()
        # FastAPI's caches keep our methods for good, which must not keep each task of a sweep in memory.
        for name in ("app", "_problem", "_budget", "_commands", "_queries", "_record"):
            vars(self).pop(name, None)


def _json(content: dict[str, Any], status: int = 200) -> Response:
    return Response(json.dumps(content), status, media_type="application/json")
