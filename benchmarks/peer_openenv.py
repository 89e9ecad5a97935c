"""Prints OpenEnv's steps per second: a counter behind its server on loopback, and its faster, async client.

Run by `bench_http.py`, with the Python of the peer's own environment.
"""

import asyncio
import multiprocessing
import os
import socket
import time
from typing import Any

os.environ["GRADIO_ANALYTICS_ENABLED"] = "False"

import uvicorn
from openenv.core.env_server import Action, Environment, Observation, State, create_fastapi_app
from openenv.core.generic_client import GenericEnvClient


class Add(Action):
    amount: int


class Total(Observation):
    total: int


class Counter(Environment):
    total = 0

    def reset(self, *args: Any, **kwargs: Any) -> Total:
        return Total(total=0)

    def step(self, action: Add, *args: Any, **kwargs: Any) -> Total:
        self.total += action.amount
        return Total(total=self.total)

    @property
    def state(self) -> State:
        return State()


def serve(listener: socket.socket) -> None:
    uvicorn.Server(uvicorn.Config(create_fastapi_app(Counter, Add, Total), log_level="error")).run([listener])


async def rate(port: int) -> float:
    async with GenericEnvClient(base_url=f"http://127.0.0.1:{port}") as env:
        await env.reset()
        steps, began = 0, time.perf_counter()
        while time.perf_counter() - began < 3:
            result = await env.step({"amount": 1})
            steps += 1
        assert result.observation["total"] == steps
        return steps / (time.perf_counter() - began)


if __name__ == "__main__":
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server = multiprocessing.get_context("fork").Process(target=serve, args=(listener,), daemon=True)
        server.start()
        print(asyncio.run(rate(listener.getsockname()[1])))
        server.terminate()
