"""AdamW, alone or with Muon (Jordan et al., 2024) for the blocks' matrices."""

from collections import defaultdict
from typing import Any

import torch

from .settings import Stage

_MOMENTUM, _ITERATIONS = 0.9, 5
_QUINTIC = (3.4445, -4.7750, 2.0315)


def orthogonalised(matrices: torch.Tensor) -> torch.Tensor:
    """Newton-Schulz steps, which bring the singular values of each of a stack of matrices near 1."""
    is_tall = matrices.shape[-2] > matrices.shape[-1]
    x = matrices.mT if is_tall else matrices
    x = x / (x.norm(dim=(-2, -1), keepdim=True) + 1e-7)
    a, b, c = _QUINTIC
    for _ in range(_ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.mT if is_tall else x


class Muon(torch.optim.Optimizer):
    """In float32: PyTorch's own works in bfloat16, which most CPUs only emulate."""

    _STACK_ELEMENTS = 1 << 24

    def __init__(self, parameters: list[torch.Tensor], lr: float, weight_decay: float) -> None:
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:
        (group,) = self.param_groups
        by_shape = defaultdict(list)
        for parameter in group["params"]:
            if parameter.grad is not None:
                by_shape[parameter.shape].append(parameter)
        for shape, parameters in by_shape.items():
            at_once = max(1, self._STACK_ELEMENTS // shape.numel())
            # This scale gives the size of an AdamW update, so that the two share a rate.
            rate = group["lr"] * 0.2 * max(shape) ** 0.5
            for first in range(0, len(parameters), at_once):
                some = parameters[first : first + at_once]
                directions = orthogonalised(torch.stack([self._ahead(parameter) for parameter in some]))
                for parameter, direction in zip(some, directions, strict=True):
                    parameter.mul_(1 - group["lr"] * group["weight_decay"]).sub_(direction, alpha=rate)

    def _ahead(self, parameter: torch.Tensor) -> torch.Tensor:
        """Nesterov's momentum."""
        state = self.state[parameter]
        state["momentum"] = state["momentum"].mul_(_MOMENTUM).add_(parameter.grad) if state else parameter.grad.clone()
        return parameter.grad.add(state["momentum"], alpha=_MOMENTUM)


class Optimisers:
    def __init__(self, model: Any, stage: Stage) -> None:
        self._named = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
        tables = [module for module in model.modules() if isinstance(module, torch.nn.Embedding)]
        ends = {
            id(parameter) for module in (*tables, model.get_output_embeddings()) for parameter in module.parameters()
        }
        inner = [p for p in self._named.values() if stage.optimiser == "muon" and p.ndim == 2 and id(p) not in ends]
        taken = set(map(id, inner))
        rest = [parameter for parameter in self._named.values() if id(parameter) not in taken]
        groups = [
            {"params": [p for p in rest if p.ndim >= 2], "weight_decay": stage.weight_decay},
            {"params": [p for p in rest if p.ndim < 2], "weight_decay": 0.0},
        ]
        self._parts = [torch.optim.AdamW(groups, stage.learning_rate, fused=True)]
        if inner:
            self._parts.append(Muon(inner, stage.learning_rate, stage.weight_decay))

    def step(self, learning_rate: float) -> None:
        for part in self._parts:
            for group in part.param_groups:
                group["lr"] = learning_rate
            part.step()

    def tensors(self) -> dict[str, torch.Tensor]:
        return {
            f"{name}/{kind}": tensor
            for name, parameter in self._named.items()
            for part in self._parts
            for kind, tensor in part.state.get(parameter, {}).items()
        }

    def restore(self, label: str, tensor: torch.Tensor) -> None:
        """Take up one of `tensors()`."""
        name, _, kind = label.rpartition("/")
        parameter = self._named[name]
        self._parts[kind == "momentum"].state[parameter][kind] = tensor.to(parameter.device, copy=True)
