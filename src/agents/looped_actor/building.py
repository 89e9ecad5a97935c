"""Builds a network from the settings, starts it from another run's weights, and writes it as a controller."""

import inspect
import json
import shutil
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import jax
import optax
from safetensors import SafetensorError

from harness import BatchedRules, InputError, TrainingJob, python_files

from ..training.jax_learner import flatten, save_weights
from .model.cells import CellNetwork
from .model.controllers import FORMAT, SETTINGS_FILE, WEIGHTS_FILE, load_weights
from .model.core import CoreShape, Params
from .model.halting import Halting
from .model.networks import GridActorCritic, Trunk
from .settings import LoopedActorSettings
from .symmetry import Symmetry

_HIDDEN_MULTIPLE = 256
_SOLUTION = '''"""A looped actor. `model/options.py` has what can be changed at scoring time."""

from pathlib import Path

{planes_import}from model.controllers import {controller}


def get_controller():
    return {controller}(Path(__file__).parent, {planes})
'''


def make_trunk(settings: LoopedActorSettings, grid: tuple[int, int] | None = None) -> Trunk:
    """Return the trunk that the settings describe. `grid` gives the rows and columns, if the tokens are cells."""
    network, halting = settings.network, settings.halting
    hidden = network.hidden or -(-8 * network.width // (3 * _HIDDEN_MULTIPLE)) * _HIDDEN_MULTIPLE
    shape = CoreShape(network.width, network.heads, network.blocks, hidden, grid, network.dtype, network.core)
    rule = Halting(halting.cap, halting.threshold, halting.value_threshold, halting.latent_threshold)
    return Trunk(settings.arm, shape, rule, halting.compact, halting.chunk)


def grid_of(rules: BatchedRules, obs_shape: tuple[int, ...]) -> tuple[int, int]:
    """Return the rows and columns of the observations, or refuse a JAX form whose parts do not fit together."""
    if len(obs_shape) != 3:
        raise InputError(f"this problem's planes have the shape {obs_shape}. Give rows, columns and planes.")
    rows, columns, _ = obs_shape
    if rules.actions_per_cell and rules.actions_per_cell * rows * columns != rules.n_actions:
        raise InputError(
            f"this problem has {rules.n_actions} actions, which is not {rules.actions_per_cell} for each of "
            f"{rows} by {columns} cells. Correct `actions_per_cell` in its BatchedRules."
        )
    return rows, columns


def make_cell_network(settings: LoopedActorSettings, rules: BatchedRules, obs_shape: tuple[int, ...]) -> CellNetwork:
    rows, columns = grid_of(rules, obs_shape)
    # Where actions name cells, each cell needs its token, and its logits are no policy of an agent that stands there.
    border = 0 if rules.actions_per_cell else rules.border
    agent_plane = rules.agent_plane if rules.planes and not rules.actions_per_cell else None
    trunk = make_trunk(settings, (rows - 2 * border, columns - 2 * border))
    cell_directions = tuple(rules.cell_directions) if settings.network.is_tied else ()
    return CellNetwork(trunk, rules.n_actions, rules.actions_per_cell, agent_plane, border, cell_directions)


def make_symmetry(settings: LoopedActorSettings, rules: BatchedRules, obs_shape: tuple[int, ...]) -> Symmetry | None:
    """Return the ties among the weights, if the core is convolutional and the problem has the symmetries."""
    network = settings.network
    if not network.is_tied or not (rules.cell_directions or (rules.directions and rules.agent_plane is not None)):
        return None
    return Symmetry(obs_shape[-1], network.width, rules.directions)


def initial_weights(job: TrainingJob[LoopedActorSettings]) -> Params | None:
    """Return the weights of `agent.init_from`, if it is set. They are copied, so that a resume needs no other run."""
    if job.settings.init_from is None:
        return None
    copy, given = job.folder / f"initial.{WEIGHTS_FILE}", Path(job.settings.init_from)
    if not copy.exists():
        tasks = [given / job.problem.task, *(others if len(others := [*given.glob("*/final/..")]) == 1 else ())]
        folders = [given, *(task / "final/controller" for task in (given, *tasks))]
        if not (found := [folder / WEIGHTS_FILE for folder in folders if (folder / WEIGHTS_FILE).is_file()]):
            raise InputError(
                f"agent.init_from: {given} has no weights for the task {job.problem.task!r}. "
                "Give a finished run of looped_actor, one of its tasks, or a controller's folder."
            )
        job.folder.mkdir(exist_ok=True)
        shutil.copyfile(found[0], copy.with_suffix(".part")).rename(copy)
    try:
        return load_weights(copy)
    except SafetensorError as error:
        copy.unlink()
        raise InputError(f"agent.init_from: the weights in {given} are damaged ({error}). Restore them.") from error


def check_fit(loaded: Params, fresh: Params, symmetry: Symmetry | None) -> Params:
    """Return the network of `agent.init_from`, or refuse it unless it is shaped and tied like a fresh one."""
    network: Params = loaded.get("network", {})
    theirs, ours = (jax.tree.map(lambda x: str(x.shape), flatten(params)) for params in (network, fresh))
    if differing := sorted(name for name in theirs | ours if theirs.get(name) != ours.get(name)):
        name = differing[0]
        raise InputError(
            f"agent.init_from has another network: {name} is {theirs.get(name, 'absent')} there, and "
            f"{ours.get(name, 'absent')} here. Set agent.arm and agent.network as that run did."
        )
    # Rounding leaves tied weights a little apart. Untied ones are about as far apart as they are large.
    if symmetry and optax.tree.norm(optax.tree.sub(symmetry.tie(network), network)) > 0.5 * optax.tree.norm(network):
        raise InputError("agent.init_from has weights that are not tied. Set agent.network.equivariant=false.")
    return network


def write_grid_controller(
    folder: Path,
    rules: BatchedRules,
    network: GridActorCritic | CellNetwork,
    weights: Params,
    frame_shape: tuple[int, ...],
    codes: list[tuple[int, int]] | None,
    options: Mapping[str, Any],
) -> None:
    """Write the controller of a network that plays on a grid."""
    fields, controller = asdict(network), "CellController" if isinstance(network, CellNetwork) else "GridController"
    settings = {
        "trunk": fields.pop("trunk"),
        "grid": fields,
        "frame_shape": frame_shape,
        "codes": codes,
        "options": options,
    }
    if rules.planes:
        solution = _SOLUTION.format(planes_import="import planes\n", planes="planes", controller=controller)
        sources = {"solution.py": solution, "planes.py": inspect.getsource(rules.planes)}
    else:
        sources = {"solution.py": _SOLUTION.format(planes_import="", planes="None", controller=controller)}
    write_controller(folder, sources, settings, weights)


def write_controller(folder: Path, sources: Mapping[str, str], settings: Mapping[str, Any], weights: Params) -> None:
    """Write `sources`, which include `solution.py`, with a copy of `model/`, the settings and the weights."""
    model = {f"model/{name}": text for name, text in python_files(Path(__file__).with_name("model")).items()}
    (folder / "model").mkdir()
    for name, text in {**model, **sources}.items():
        (folder / name).write_text(text, encoding="utf-8")
    (folder / SETTINGS_FILE).write_text(json.dumps({"format": FORMAT, **settings}, indent=2) + "\n")
    save_weights(folder / WEIGHTS_FILE, weights)
