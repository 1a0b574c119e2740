"""A run's privacy budget, and the noise that a share of it calls for.

Every release is scaled so that one user moves it by at most 1 in the budget's norm. Gaussian
releases compose exactly, by adding their inverse variances; Laplace releases by adding their
epsilons. Either way the shares of a run add up to at most 1.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache
from typing import Literal

Trust = Literal["local", "shared"]
Mechanism = Literal["gaussian", "laplace"]
SLACK = 1e-9  # shares are floats, and twenty twentieths must still fit


@dataclass(frozen=True)
class Budget:
    """What a whole run may reveal about one user."""

    epsilon: float
    delta: float = 1e-5
    trust: Trust = "local"
    mechanism: Mechanism = "gaussian"

    @property
    def norm(self) -> int:
        """The norm in which one user's contribution must be at most 1."""
        return 2 if self.mechanism == "gaussian" else 1

    def scale(self, share: float) -> float:
        """The Gaussian sigma, or the Laplace b, of a release that spends `share`."""
        if self.mechanism == "laplace":
            return 1 / (self.epsilon * share)
        return _sigma(self.epsilon, self.delta) / math.sqrt(share)

    def part(self, clients: int) -> float:
        """How much of the variance each client adds. A client knows its own, hence the one less."""
        return 1 / (clients - 1) if self.trust == "shared" and clients > 1 else 1.0

    def deviation(self, share: float, clients: int) -> float:
        """The standard deviation of the noise on each coordinate of a sum over clients."""
        variance = self.scale(share) ** 2 * (2 if self.mechanism == "laplace" else 1)
        return math.sqrt(variance * self.part(clients) * clients)

    def spent(self, share: float) -> float:
        """The epsilon that releases with this total share amount to."""
        if self.mechanism == "laplace" or not 0 < share < 1 - SLACK:
            return self.epsilon * (1.0 if share >= 1 - SLACK else share)
        from dp_accounting import gaussian_mechanism

        return float(gaussian_mechanism.get_epsilon_gaussian(self.scale(share), self.delta))


@cache
def _sigma(epsilon: float, delta: float) -> float:
    from dp_accounting import gaussian_mechanism  # slow to import

    return float(gaussian_mechanism.get_sigma_gaussian(epsilon, delta))
