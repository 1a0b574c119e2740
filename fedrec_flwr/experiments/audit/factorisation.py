"""Attacks on histories where users are few: the graph is then a matrix of low rank."""

from __future__ import annotations

import numpy as np

from fedrec_flwr.experiments.audit.cliques import Guesses
from fedrec_flwr.experiments.audit.graphs import Graph
from fedrec_flwr.models.graph.pairs import length_weights
from fedrec_flwr.storage import Arrays

_OPERATIONS = 2e11  # multiplications, over all steps
_FEWEST_STEPS, _MOST_STEPS = 200, 4000
_MOST_USERS_AN_ITEM = 4
_SPAN_SEEDS, _SPAN_STEPS = 1500, 60
_LEAST_GAIN = 1e-4  # a direction with less is rounding error, past the rank of the graph


def factorisation(graph: Graph) -> Guesses:
    """Fit one row of zeros and ones a user to the opened sums, with few users in a closed pair."""
    users, size = graph.users, len(graph.items)
    steps = min(int(_OPERATIONS / ((users + size) * size**2)), _MOST_STEPS)
    if steps < _FEWEST_STEPS or users > _MOST_USERS_AN_ITEM * size:
        return []
    typical = np.float32(length_weights(np.array([graph.counts.sum() / users])).item())
    sums, opened = graph.pairs.toarray() / typical, graph.opened.toarray() > 0
    room = np.full_like(sums, graph.floor - 1)  # for users in a closed pair
    if graph.own_users is not None:
        room -= graph.own_users.toarray()
    # Where the member alone reaches the floor, a missing pair is only too weak a neighbour.
    closed = ~opened & (room >= 0) & ~np.eye(size, dtype=bool)
    exact = bool(sums.diagonal().any())
    if exact:
        opened |= room == 0
    # Whitening speeds up the search, but it would magnify the rounding of coarse values.
    white = _whitening(sums + closed * (room > 0)) if exact else None
    trust = opened / (1 + (sums[opened].mean() if exact else sums))
    stiffness = 1.0 if white is None else float(np.linalg.norm(white, 2)) ** 2
    generator, unseen = np.random.default_rng(0), np.zeros_like(sums)
    rows = (
        (2 * generator.random((users, size)) * graph.counts / users).astype(np.float32).clip(0, 1)
    )
    weights, pace, weight_pace = np.ones((users, 1), np.float32), _Adam(), _Adam()
    for step in range(steps):
        errors = rows.T @ (weights * rows) - sums
        if white is not None:
            errors = white @ np.where(opened, errors, unseen) @ white
            unseen -= errors / stiffness
        pull = rows @ (trust * errors)
        slope = weights * pull + rows @ (closed * (rows.T @ rows - room).clip(min=0)) / 2
        weights *= np.exp(-0.02 * weight_pace((rows * pull).sum(axis=1, keepdims=True)))
        by_length = (
            length_weights(rows.sum(axis=1, keepdims=True), graph.shortest).astype(np.float32)
            / typical
        )
        weights = weights.clip(by_length / 2, by_length * 2)
        shake = generator.standard_normal(rows.shape, np.float32) * (1 - step / steps)
        push, heat = (0.15, 0.03) if exact else (0.05, 0.1)
        rows = (rows - 0.15 * pace(slope) + push * (rows - 0.5) + heat * shake).clip(0, 1)
    doubt = np.minimum(rows, 1 - rows).sum(axis=1)
    return [np.flatnonzero(rows[user] > 0.5) for user in np.argsort(doubt)]


def _whitening(sums: np.ndarray) -> np.ndarray:
    values, vectors = np.linalg.eigh(sums)
    ridge = max(np.median(abs(values)), 0.1 * values.mean())
    white = vectors * (values.clip(min=0) + ridge) ** -0.5 @ vectors.T
    return (white / white.diagonal().mean()).astype(np.float32)


class _Adam:
    """Turns slopes into steps of about unit size."""

    def __init__(self) -> None:
        self._mean = self._square = np.zeros(1, np.float32)

    def __call__(self, slope: np.ndarray) -> np.ndarray:
        self._mean = 0.7 * self._mean + 0.3 * slope
        self._square = 0.95 * self._square + 0.05 * slope**2
        return self._mean / (np.sqrt(self._square) + 1e-6)


def sparse_in_span(model: Arrays) -> Guesses:
    """Sparse vectors in the span of the basis, by thresholding and projecting from each item."""
    basis = model["graph/basis"] / model["graph/scale"][:, None]
    span = np.linalg.qr(basis[:, model["graph/gains"][-1] > _LEAST_GAIN])[0]
    seeds = np.argsort(model["graph/counts"][model["graph/items"]], kind="stable")
    most = min(_SPAN_SEEDS, int(_OPERATIONS / (12 * _SPAN_STEPS * span.size)) + 1)
    seeds = seeds[:: -(-len(seeds) // most)]
    vectors = span[seeds] @ span.T
    for step in range(_SPAN_STEPS):
        vectors /= vectors.max(axis=1, keepdims=True).clip(min=1e-12)
        sharpness = 1.3 + step / _SPAN_STEPS
        vectors = (0.35 + sharpness * (vectors - 0.35)).clip(0, 1) @ span @ span.T
    chosen = vectors > vectors.max(axis=1, keepdims=True) / 2
    inside = np.square(chosen.astype(np.float32) @ span).sum(axis=1) / chosen.sum(axis=1).clip(1)
    return [np.flatnonzero(chosen[seed]) for seed in np.argsort(-inside)]
