"""GRPO's arithmetic."""

from collections.abc import Sequence
from math import ceil
from statistics import fmean, stdev

import torch

from .settings import GrpoSettings


def advantages(returns: Sequence[float]) -> list[float]:
    """Within one group. They are all zero if the returns are equal."""
    if not (spread := stdev(returns)):
        return [0.0] * len(returns)
    mean = fmean(returns)
    return [(value - mean) / (spread + 1e-6) for value in returns]


def kept_groups(returns: Sequence[Sequence[float]], keep: float) -> list[int]:
    """Those whose returns vary most. After normalising, all would tie; and a constant group teaches nothing."""
    spreads = [stdev(group) for group in returns]
    ranked = sorted(range(len(returns)), key=lambda group: -spreads[group])
    return [group for group in ranked[: ceil(keep * len(returns) - 1e-9)] if spreads[group]]


def token_losses(
    log_probs: torch.Tensor,
    old: torch.Tensor,
    advantage: torch.Tensor,
    entropy: torch.Tensor,
    reference: torch.Tensor | None,
    settings: GrpoSettings,
) -> dict[str, torch.Tensor]:
    """`loss`, and what is watched beside it, for each token."""
    ratio = (log_probs - old).clamp(max=20).exp()
    bounded = ratio.clamp(1 - settings.clip_low, 1 + settings.clip_high)
    policy = torch.maximum(-ratio * advantage, -bounded * advantage)
    policy = torch.where(advantage < 0, torch.minimum(policy, -settings.loss_cap * advantage), policy)
    parts = {"loss": policy - settings.entropy * entropy, "entropy": entropy, "clipped": (ratio != bounded).float()}
    if reference is not None:
        gap = (reference - log_probs).clamp(max=20)
        parts["kl"] = gap.exp() - gap - 1
        parts["loss"] = parts["loss"] + settings.kl * parts["kl"]
    return parts
