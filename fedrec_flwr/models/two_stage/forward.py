"""The ranker's forward pass in numpy, so that lists need no torch. See `networks/gcn.py`."""

from __future__ import annotations

import numpy as np

from fedrec_flwr.models.graph.description import ABSENT
from fedrec_flwr.models.two_stage.subgraphs import Subgraphs
from fedrec_flwr.storage import Arrays

PREFIX = "ranker."  # of its weights among a model's arrays
_USERS_AT_ONCE = 32  # whose messages stay in the processor's cache


def ranker_weights(model: Arrays) -> Arrays:
    """Under the names of the module's parameters."""
    return {n.removeprefix(PREFIX): array for n, array in model.items() if n.startswith(PREFIX)}


class NumpyRanker:
    """Called with subgraphs, it gives users x candidates corrections."""

    def __init__(self, model: Arrays) -> None:
        self._weights = ranker_weights(model)

    def __call__(self, subgraphs: Subgraphs) -> np.ndarray:
        corrections = np.empty(subgraphs.candidates.shape[:2], np.float32)
        for start in range(0, len(corrections), _USERS_AT_ONCE):
            some = slice(start, start + _USERS_AT_ONCE)
            nodes, hidden = self._layers(Subgraphs(*(part[some] for part in subgraphs)))
            corrections[some] = hidden @ self._weights["output.weight"][0]
            corrections[some] += nodes @ self._weights["skip.weight"][0]
        return corrections

    def slopes(self, subgraphs: Subgraphs) -> np.ndarray:
        """The gradient of each correction by its own candidate's features."""
        weights, active = self._weights, self._layers(subgraphs)[1] > 0
        slopes = (active * weights["output.weight"][0]) @ weights["hidden.weight"]
        return (slopes + weights["skip.weight"][0])[:, :, : subgraphs.candidates.shape[2]]

    def _layers(self, subgraphs: Subgraphs) -> tuple[np.ndarray, np.ndarray]:
        weights, nodes = self._weights, subgraphs.candidates
        if "convolution.edge.weight" in weights:
            nodes = np.concatenate([nodes, self._convolution(subgraphs)], axis=2)
        hidden = nodes @ weights["hidden.weight"].T
        hidden += (subgraphs.user @ weights["user.weight"].T + weights["user.bias"])[:, None]
        return nodes, _relu(hidden)

    def _convolution(self, subgraphs: Subgraphs) -> np.ndarray:
        weights, sources = self._weights, subgraphs.sources.swapaxes(1, 2)
        users, features, rows, candidates = subgraphs.edges.shape
        attention = weights["convolution.attention.weight"] @ sources
        attention += np.float32(ABSENT) * ~subgraphs.present[:, None]
        attention = np.exp(attention - attention.max(axis=2, keepdims=True))
        attention /= attention.sum(axis=2, keepdims=True)
        edges = subgraphs.edges.reshape(users, features, -1).astype(np.float32, copy=False)
        messages = (weights["convolution.edge.weight"] @ edges).reshape(users, -1, rows, candidates)
        of_sources = weights["convolution.source.weight"] @ sources
        messages += (of_sources + weights["convolution.source.bias"][:, None])[..., None]
        return (attention[:, :, None] @ _relu(messages))[:, :, 0].swapaxes(1, 2)


def _relu(values: np.ndarray) -> np.ndarray:
    """In place. `np.maximum` with a single number takes three times as long."""
    return values.clip(0, np.inf, out=values)
