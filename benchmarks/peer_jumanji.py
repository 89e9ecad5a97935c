"""Times Jumanji's Sokoban, in the peer's own environment. `bench_jax` times ours with the same `rates`.

Reads a batch of levels as JSON on stdin, and prints the figures as JSON.
"""

import json
import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

STEPS, SECONDS = 100, 0.5


def rates(first: Any, step: Callable[[Any, Any], tuple[Any, Any, Any]], actions: list[int]) -> dict[str, Any]:
    """`step` gives one game's next state, reward and observation. `actions` are its up, down, left and right."""
    batch = len(jax.tree.leaves(first)[0])
    played = jnp.asarray(np.array(actions, np.int32)[np.random.default_rng(0).integers(4, size=(STEPS, batch))])
    rows, step_all = list(played), jax.jit(jax.vmap(step))

    @jax.jit
    def scanned(state: Any, actions: Any) -> Any:
        return jax.lax.scan(lambda state, row: step_all(state, row)[:2], state, actions)[1]

    def stepped() -> Any:
        state = first
        for row in rows:
            state, *seen = step_all(state, row)
        return seen

    def rate(play: Callable[[], Any]) -> float:
        jax.block_until_ready(play())
        plays, began = 0, time.perf_counter()
        while time.perf_counter() - began < SECONDS:
            jax.block_until_ready(play())
            plays += 1
        return plays * STEPS * batch / (time.perf_counter() - began)

    return {
        "scanned": rate(lambda: scanned(first, played)),
        "stepped": rate(stepped),
        "returns": np.asarray(scanned(first, played), float).sum(axis=0).round(1).tolist(),
    }


def main() -> None:
    from jumanji.environments.routing.sokoban import Sokoban, constants
    from jumanji.environments.routing.sokoban.generator import ToyGenerator
    from jumanji.environments.routing.sokoban.types import State

    cells = np.array([[list(row) for row in level] for level in json.load(sys.stdin)])
    first = State(
        key=jax.random.split(jax.random.PRNGKey(0), len(cells)),
        fixed_grid=jnp.asarray(constants.WALL * (cells == "#") + constants.TARGET * (cells == "."), jnp.uint8),
        variable_grid=jnp.asarray(constants.AGENT * (cells == "@") + constants.BOX * (cells == "$"), jnp.uint8),
        agent_location=jnp.asarray(np.argwhere(cells == "@")[:, 1:], jnp.int32),
        step_count=jnp.zeros(len(cells), jnp.int32),
    )
    env = Sokoban(generator=ToyGenerator())

    def step(state: Any, action: Any) -> tuple[Any, Any, Any]:
        state, timestep = env.step(state, action)
        return state, timestep.reward, timestep.observation.grid

    print(json.dumps(rates(first, step, [0, 2, 3, 1])))


if __name__ == "__main__":
    main()
