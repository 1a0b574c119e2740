"""The embedding network: it pools a history's item embeddings, and learns its hidden rows."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fedrec_flwr.data.splits import HeldOut
from fedrec_flwr.models.graph import ratings
from fedrec_flwr.models.graph.layers import Layers, item_outputs
from fedrec_flwr.models.tensors import dropout, like, sparse_product
from fedrec_flwr.models.training import Parameters, solve

_FULL_SOFTMAX = 8192  # items; past this, the ones that are nobody's target are sampled
_SAMPLED = 2048
_SHRINKAGE = 1e-4


class EmbeddingNetwork(nn.Module):
    """Its parameters have the given names, and take their shapes when they are loaded."""

    def __init__(
        self,
        layers: Layers,
        names: Iterable[str],
        item_features: np.ndarray,
        rating_range: tuple[float, float] | None,
    ) -> None:
        super().__init__()
        self.layers, self.item_features, self.rating_range = layers, item_features, rating_range
        for name in names:
            self.register_parameter(name, nn.Parameter(torch.empty(0)))

    def forward(self, rows: HeldOut, rate: float | None, generator: np.random.Generator) -> Tensor:
        """The loss on the hidden rows; `rate` is the dropout."""
        layers, weights = self.layers, dict[str, Tensor](self.named_parameters())
        liked, embedding = HeldOut(rows.known.liked, rows.hidden.liked), weights["embedding"]
        pooled = dropout(sparse_product(layers.pooling(liked.known), embedding), rate, generator)
        pooled, hidden = layers.state(weights, pooled, like(layers.context(liked.known), embedding))
        vectors = layers.users(weights, pooled, hidden)
        loss = ranking_loss(vectors, weights, liked, self.item_features, generator)
        if self.rating_range is None:
            return loss
        return loss + _rating_loss(weights, rows, hidden, self.rating_range)


def _rating_loss(
    weights: Parameters, rows: HeldOut, hidden: Tensor, rating_range: tuple[float, float]
) -> Tensor | float:
    """The squared error on the hidden ratings."""
    known, asked = (ratings.scaled(part, rating_range) for part in (rows.known, rows.hidden))
    if asked.rating is None or not len(asked.rating):
        return 0.0
    learned, bias = weights["rating-factors"], weights["rating-bias"]
    factors = nn.functional.pad(learned, (1, 0), value=1.0)
    on = ratings.Backend(partial(like, tensor=hidden), sparse_product, solve)
    predicted = ratings.predict(factors, bias, hidden @ weights["rating-prior"], known, asked, on)
    error = (predicted - like(asked.rating, hidden)).square().mean()
    return error + _SHRINKAGE * (learned.square().sum() + bias.square().sum())


def ranking_loss(
    vectors: Tensor,
    weights: Parameters,
    rows: HeldOut,
    item_features: np.ndarray,
    generator: np.random.Generator,
) -> Tensor:
    """The mean over users of the cross-entropy of their hidden rows."""
    embedding, bias = weights["embedding"], weights["bias"]
    if rows.known.items > _FULL_SOFTMAX:
        items, correction = _sample_items(rows, generator)
        rows, item_features = (
            HeldOut(rows.known.on(items), rows.hidden.on(items)),
            item_features[items],
        )
        chosen = like(items, embedding)
        embedding = embedding.index_select(0, chosen)
        bias = bias.index_select(0, chosen) + like(correction, embedding)
    if item_features.shape[1]:
        embedding = item_outputs(weights, embedding, like(item_features, embedding))
    logits = torch.addmm(bias, vectors, embedding.T)
    return _HiddenRows.apply(logits, rows)


def _sample_items(rows: HeldOut, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """All targets and a sample of the rest, weighted up so that the normaliser is unbiased."""
    target = np.zeros(rows.hidden.items, bool)
    target[rows.hidden.item] = True
    rate = _SAMPLED / len(target)
    items = np.flatnonzero(target | (generator.random(len(target)) < rate))
    return items, np.where(target[items], 0, -np.log(rate)).astype(np.float32)


class _HiddenRows(torch.autograd.Function):
    """Cross-entropy with shown rows ruled out. Autograd would make five more passes over it."""

    @staticmethod
    def forward(context: Any, logits: Tensor, rows: HeldOut) -> Tensor:
        known, hidden = rows.known, rows.hidden
        logits = logits.detach()
        shown, wanted = (
            (like(part.user.astype(np.int64), logits), like(part.item.astype(np.int64), logits))
            for part in (known, hidden)
        )
        logits[shown] = -1e4
        chances = logits.softmax(1)
        shares = like((1 / hidden.sizes[hidden.user]).astype(np.float32), logits)
        context.users = max(np.count_nonzero(hidden.sizes), 1)
        loss = -(shares * chances[wanted].clamp(min=1e-30).log()).sum() / context.users
        chances[wanted] -= shares
        chances[like(np.flatnonzero(hidden.sizes == 0), logits)] = 0
        context.gradient = chances
        return loss

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return context.gradient.mul_(gradient / context.users), None
