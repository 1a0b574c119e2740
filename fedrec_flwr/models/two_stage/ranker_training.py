"""A client's training of the ranker: a listwise softmax over each user's candidates."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor, nn

from fedrec_flwr.config import RunConfig
from fedrec_flwr.errors import FedrecError
from fedrec_flwr.models.base import Round, Trained
from fedrec_flwr.models.graph.description import RankerInputs
from fedrec_flwr.models.module.network import seeded
from fedrec_flwr.models.networks.gcn import Ranker
from fedrec_flwr.models.tensors import like
from fedrec_flwr.models.training import load, train_module, weights_of
from fedrec_flwr.models.two_stage.examples import Examples
from fedrec_flwr.models.two_stage.forward import PREFIX, ranker_weights
from fedrec_flwr.models.two_stage.shortlists import target_weights
from fedrec_flwr.models.two_stage.subgraphs import Subgraphs
from fedrec_flwr.storage import Arrays

_BATCH = 32  # users
_STEPS_AN_EPOCH = 3  # at least, where a client has so many examples


def built(kind: type[nn.Module] | None, inputs: RankerInputs, config: RunConfig) -> nn.Module:
    """With initial weights from the seed. `kind` is a user's module, in the ranker's place."""
    sizes = len(inputs.signals) + 1, len(inputs.user), len(inputs.edges), len(inputs.sources)
    with seeded(config.seed):
        module = kind(*sizes) if kind else Ranker(*sizes, config.dropout or 0.0)
    if module.state_dict().keys() != dict(module.named_parameters()).keys():
        raise FedrecError(
            f"{type(module).__name__} has buffers or shared parameters, which FedAvg would not "
            "average. In a ranker, use LayerNorm in place of BatchNorm."
        )
    return module


def initial_weights(module: nn.Module) -> Arrays:
    """Under their names among a model's arrays."""
    return {PREFIX + name: array for name, array in weights_of(module).items()}


def train_ranker(
    config: RunConfig,
    round_: Round,
    module: nn.Module,
    examples: Examples,
    most: float,
    rate: float,
) -> Trained:
    """An epoch draws at most about `most` examples. `rate` scales the learning rate."""
    assert config.local_epochs is not None
    generator = round_.data.generator(round_.number)
    drawn = min(len(examples), max(round(most), _STEPS_AN_EPOCH * _BATCH))
    size = config.batch_size or min(_BATCH, -(-drawn // _STEPS_AN_EPOCH))
    epochs = [generator.permutation(len(examples)) for _ in range(config.local_epochs)]
    order = np.concatenate(epochs)[: drawn * config.local_epochs]
    weights = target_weights(examples.targets, examples.relevant)

    def losses() -> Iterator[Tensor]:
        anchor = next(module.parameters())
        for batch in np.array_split(order, -(-len(order) // size)):
            subgraphs = _tensors(Subgraphs(*(part[batch] for part in examples.subgraphs)), anchor)
            scores = like(examples.blended[batch], anchor) + module(*subgraphs)
            yield -(scores.log_softmax(1) * like(weights[batch], anchor)).sum() / len(batch)

    may_draw = bool(config.dropout) or type(module) is not Ranker
    with seeded(int(generator.integers(2**63))) if may_draw else nullcontext():
        rates = dict.fromkeys(round_.weights, rate)
        return train_module(config, round_, module, losses(), rates, array_name=PREFIX.__add__)


class TorchRanker:
    """A user's trained module, called as a `NumpyRanker` is."""

    def __init__(self, module: nn.Module, model: Arrays) -> None:
        load(module.eval(), ranker_weights(model))
        self._module = module

    def __call__(self, subgraphs: Subgraphs) -> np.ndarray:
        with torch.no_grad():
            return self._module(*_tensors(subgraphs, next(self._module.parameters()))).numpy()


def _tensors(subgraphs: Subgraphs, anchor: Tensor) -> Subgraphs:
    tensors = Subgraphs(*(like(part, anchor) for part in subgraphs))
    return tensors._replace(edges=tensors.edges.float())
