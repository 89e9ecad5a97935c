"""From settings to a trunk, and the source that an exported controller carries."""

from importlib.resources import files

from agents.looped_actor.model.core import Shape
from agents.looped_actor.model.halting import Halting
from agents.looped_actor.model.trunk import Trunk
from agents.looped_actor.settings import LoopedActorSettings

_HIDDEN_MULTIPLE = 256


def trunk_of(settings: LoopedActorSettings, grid: tuple[int, int] | None = None) -> Trunk:
    network, halting = settings.network, settings.halting
    hidden = network.hidden or -(-8 * network.width // (3 * _HIDDEN_MULTIPLE)) * _HIDDEN_MULTIPLE
    shape = Shape(network.width, network.heads, network.blocks, hidden, grid, network.dtype)
    rule = Halting(halting.cap, halting.threshold, halting.value_threshold, halting.latent_threshold)
    return Trunk(settings.arm, shape, rule, halting.compact, halting.chunk)


def model_files() -> dict[str, str]:
    sources = files("agents.looped_actor.model").iterdir()
    return {f"model/{source.name}": source.read_text() for source in sources if source.name.endswith(".py")}
