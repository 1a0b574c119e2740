"""The blend's few weights, fitted by a softmax over validation rows that the graph lacks.

Each client fits them on its own users, and sends the quadratic that matches its loss there. The
minimum of the summed quadratics is the clients' average, weighted by what each knows.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fedrec_flwr.evaluation.totals import validation_means, validation_noise
from fedrec_flwr.models.parts.repeats import HAD
from fedrec_flwr.models.parts.trend import STOPPED
from fedrec_flwr.models.two_stage.shortlists import Shortlists, target_weights
from fedrec_flwr.models.two_stage.signals import Signals
from fedrec_flwr.privacy.fixed_point import Expected
from fedrec_flwr.storage import Arrays

# By goal: how many examples the prior is worth. One hidden row a user says little.
_PRIOR_EXAMPLES = {"random": 2.0, "temporal": 4.0, "leave-one-out": 8.0, "calendar": 8.0}
_OF_ONE_DATE = 300.0
_OWN_RIDGE = 1 / 4  # of that keeps a client with few users near the prior while it fits
_THIN_GRAPH = 2.0  # neighbours an item, at which the graph is trusted by half
_NEWTON_STEPS = 4
_SIMPLE_LISTS = {  # by the signal that each needs
    "popularity": {"popularity": 1.0},
    "trending": {"trending": 1.0, "stopped": STOPPED},
    "had": {"had": 20.0, "had-often": 20.0, "had-lately": 1.0, "trending": 0.1},
}


class Blend:
    """The fit of one graph's blend, on the server or a client. Weights follow `names`."""

    def __init__(self, signals: Signals, names: Sequence[str], goal: str) -> None:
        self.names, parts = names, [signals.part_of[name] for name in names]
        start = np.array([getattr(signals.prior_of[n], goal.replace("-", "_")) for n in names])
        # The fewer neighbours an item has on average, the nearer the prior is to popularity.
        plain = np.where([part.collaborative for part in parts], 0, start)
        dated = np.array([part.of_one_date for part in parts])
        plain[names.index("popularity")] = 1 - start[dated & (np.array(names) != "stopped")].sum()
        neighbours = len(signals.graph.arrays["neighbours/items"]) / len(signals.graph.items)
        trust = neighbours**2 / (neighbours**2 + _THIN_GRAPH**2)
        self.prior = (trust * start + (1 - trust) * plain).astype(np.float32)
        self._ridge = np.diag(np.where(dated, _OF_ONE_DATE, _PRIOR_EXAMPLES[goal]))
        self.lists = [self._vector(w) for needed, w in _SIMPLE_LISTS.items() if needed in names]

    def _vector(self, weights: Mapping[str, float]) -> np.ndarray:
        return np.array([weights.get(name, 0.0) for name in self.names], np.float32)

    @property
    def expects(self) -> dict[str, Expected]:
        """What `quadratic` gives."""
        size = len(self.names)
        return {"hessian": Expected((size, size), 2**19), "moments": Expected((size,), 2**21)}

    def quadratic(self, shortlists: Shortlists, users: np.ndarray) -> Arrays:
        """A client's upload: the Hessian, and that times the way from the prior to its minimum."""
        targets = target_weights(shortlists.targets[users], shortlists.relevant[users])
        loss = _Softmax(shortlists.features[users], shortlists.offsets[users], targets)
        ridge, step = _OWN_RIDGE * self._ridge, np.zeros(len(self.names))
        value, gradient, hessian = loss.at(self.prior)
        for _ in range(_NEWTON_STEPS):
            change = np.linalg.solve(hessian + ridge, -gradient - ridge @ step)
            for tried in (step + change, step + change / 3):
                result = loss.at(self.prior + tried)
                if result[0] + tried @ ridge @ tried / 2 < value + step @ ridge @ step / 2:
                    step, (value, gradient, hessian) = tried, result
                    break
        return {"hessian": hessian, "moments": hessian @ step - gradient}

    def choices(self, total: Arrays) -> np.ndarray:
        """From the sum of `quadratic`, a row each: the fitted weights, the prior, and the lists."""
        step = np.linalg.solve(total["hessian"] + self._ridge, total["moments"])
        return np.array([self.prior + step, self.prior, *self.lists], np.float32)

    def chosen(self, choices: np.ndarray, totals: np.ndarray) -> np.ndarray:
        """The array `blend`: weights for users without rows, and with. A list wins a tie."""
        means, is_list = validation_means(totals), np.arange(len(choices)) >= 2
        best = int((means + validation_noise(means, totals[-1]) * is_list).argmax())
        if is_list[best]:
            return choices[[best, best]]
        # Validation has no user without rows, so their weights are not fitted.
        own = {n: float(w) for n, w in zip(self.names, choices[best], strict=True) if n in HAD}
        popular = max(float(self.prior[self.names.index("popularity")]), 0.01)
        start = {"middle": 1.0, "content": 1.0, "popularity": popular} | _SIMPLE_LISTS["trending"]
        return np.array([self._vector(start | own), choices[best]])


@dataclass(frozen=True)
class _Softmax:
    features: np.ndarray
    offsets: np.ndarray
    targets: np.ndarray

    def at(self, weights: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """The cross-entropy, its gradient and its Hessian."""
        scores = self.features @ weights.astype(np.float32) + self.offsets
        scores -= scores.max(axis=1, keepdims=True)
        chances = np.exp(scores)
        sums, mass = chances.sum(axis=1, keepdims=True), self.targets.sum(axis=1, keepdims=True)
        chances *= mass / sums
        value = (mass * np.log(sums)).sum(dtype=float) - (self.targets * scores).sum(dtype=float)
        flat = self.features.reshape(-1, len(weights))
        means = (chances[:, None] @ self.features)[:, 0] / np.sqrt(mass)
        hessian = flat.T @ (flat * chances.reshape(-1, 1)) - means.T @ means
        return (
            value,
            ((chances - self.targets).ravel() @ flat).astype(float),
            hessian.astype(float),
        )
