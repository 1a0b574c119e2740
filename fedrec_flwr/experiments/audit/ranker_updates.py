"""Does the ranker's summed update tell what a user went on to like?

The attacker is granted each user's earlier history, and so their candidates. Had the user liked
one of them, the update would have raised it along a direction that few other users share.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call, grad, jvp, vmap

from fedrec_flwr.models.two_stage.examples import Examples
from fedrec_flwr.models.two_stage.forward import ranker_weights
from fedrec_flwr.models.two_stage.shortlists import UNLISTED
from fedrec_flwr.storage import Arrays

_PROBES = 6
_MOST_USERS = 400  # of each kind
_RIDGE = 0.5
_NAMED = 5  # candidates that the attacker names for each user


class Update(NamedTuple):
    """Of one round, over some clients."""

    weights: Arrays  # that the round began with
    change: Arrays


def attack(
    module: nn.Module,
    updates: Sequence[Update],
    trained: Sequence[Examples],
    judges: Sequence[Examples],
) -> dict[str, float]:
    """What the updates tell of the users who trained, beyond what they tell of the judges."""
    module, generator = module.eval(), torch.Generator().manual_seed(0)
    groups = [_joined(examples) for examples in (trained, judges)]
    everyone = _joined([*trained, *judges])
    steps = []
    for update in updates:
        weights = {n: torch.tensor(array) for n, array in ranker_weights(update.weights).items()}
        by_name = ranker_weights(update.change)
        change = torch.cat([torch.tensor(by_name[name]).float().flatten() for name in weights])
        flips = torch.randint(2, (_PROBES, len(change)), generator=generator) * 2 - 1
        gradients = _gradients(module, weights, everyone, generator)
        steps.append((weights, _whitened(torch.vstack([change, change * flips]), gradients)))
    ours, theirs = (_ranks(_evidence(module, steps, group), *group[-2:]) for group in groups)
    named = [(np.count_nonzero(r > 1 - _NAMED / 128) + 1) / (len(r) + 1) for r in (ours, theirs)]
    return {
        "targets": len(ours),
        "lift": named[0] / max(named[1], _NAMED / 128),
        "auc": float(0.5 + ours.mean() - theirs.mean()),
    }


def _joined(examples: Sequence[Examples]) -> list[Tensor]:
    """The ranker's inputs, the blend's scores and the targets."""
    columns = zip(*((*one.subgraphs, one.blended, one.targets) for one in examples), strict=True)
    tensors = [torch.tensor(np.concatenate(column)[:_MOST_USERS]) for column in columns]
    return [tensor if tensor.dtype == torch.bool else tensor.float() for tensor in tensors]


def _gradients(
    module: nn.Module, weights: dict[str, Tensor], group: list[Tensor], generator: torch.Generator
) -> Tensor:
    """Users x weights, for targets drawn by the blend: the attacker lacks the real ones."""
    *inputs, blended, _ = group
    drawn = torch.multinomial(blended.softmax(1), 1, generator=generator)

    def likelihood(
        weights: dict[str, Tensor], base: Tensor, target: Tensor, *own: Tensor
    ) -> Tensor:
        corrections = functional_call(module, weights, tuple(part[None] for part in own))[0]
        return (base + corrections).log_softmax(0).gather(0, target)[0]

    each = vmap(grad(likelihood), (None, *[0] * (2 + len(inputs))), chunk_size=64)
    return torch.cat(
        [part.flatten(1) for part in each(weights, blended, drawn, *inputs).values()], 1
    )


def _whitened(changes: Tensor, gradients: Tensor) -> Tensor:
    """Adam has divided each weight's gradient by its size. This also undoes their correlation."""
    sizes = gradients.square().mean(0).sqrt()
    used = sizes > 1e-6
    scaled = gradients[:, used] / sizes[used]
    covariance = scaled.T @ scaled / len(scaled) + _RIDGE * torch.eye(scaled.shape[1])
    steps = torch.zeros_like(changes)
    steps[:, used] = torch.linalg.solve(covariance, changes[:, used].T).T / sizes[used]
    return steps / (gradients @ steps.T).std(0, correction=0).clamp(min=1e-12)[:, None]


def _evidence(
    module: nn.Module, steps: list[tuple[dict[str, Tensor], Tensor]], group: list[Tensor]
) -> Tensor:
    """How far the updates raise each candidate, over how far random ones would move it."""
    *inputs, blended, _ = group
    rises = torch.zeros(1 + _PROBES, *blended.shape)

    def corrections(weights: dict[str, Tensor]) -> Tensor:
        return functional_call(module, weights, tuple(inputs))

    for weights, directions in steps:
        for rise, direction in zip(rises, directions, strict=True):
            parts = iter(direction.split([weight.numel() for weight in weights.values()]))
            along = {name: next(parts).view_as(weight) for name, weight in weights.items()}
            before, change, *_ = jvp(corrections, (weights,), (along,))
            rise += change - ((blended + before).softmax(1) * change).sum(1, keepdim=True)
    return rises[0] / rises[1:].square().mean(0).sqrt().clamp(min=1e-12)


def _ranks(evidence: Tensor, blended: Tensor, targets: Tensor) -> np.ndarray:
    """For each target, the share of its user's candidates that have less evidence."""
    allowed = blended > float(UNLISTED)
    below = (evidence[:, None] < evidence[:, :, None]) & allowed[:, None]
    return (below.sum(2) / allowed.sum(1, keepdim=True))[targets > 0].numpy()
