"""What an attack's success proves about epsilon.

Each suspect is included by a fair coin. Under (epsilon, delta)-differential privacy, the number
of right guesses among r is then at most that of r coins with the odds e^epsilon, but for a term
in delta. The largest epsilon that this rules out is a lower bound on the true one.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import optimize, special, stats

CONFIDENCE = 0.99
_GUESSED_PARTS = (0.1, 0.3, 0.6, 1.0)  # the attacker may abstain on the least clear suspects


def auc(scores: np.ndarray, present: np.ndarray) -> float:
    """The chance that a present suspect scores above an absent one."""
    inside, outside = scores[present].astype(float), scores[~present].astype(float)
    return float(stats.mannwhitneyu(inside, outside).statistic / (len(inside) * len(outside)))


def epsilon_at_least(attacks: Sequence[np.ndarray], present: np.ndarray, delta: float) -> float:
    """The best bound of several attacks. Every attempt takes its part of the allowed error."""
    level = (1 - CONFIDENCE) / (len(attacks) * len(_GUESSED_PARTS))
    best = 0.0
    for scores in attacks:
        ranked = present[np.argsort(scores, kind="stable")]
        for part in _GUESSED_PARTS:
            if side := int(part * len(ranked) / 2):
                right = int((~ranked[:side]).sum() + ranked[-side:].sum())
                best = max(best, _ruled_out(right, 2 * side, len(ranked) * delta, level))
    return best


def _ruled_out(right: int, guesses: int, slack: float, level: float) -> float:
    def excess(epsilon: float) -> float:
        coins = stats.binom(guesses, special.expit(epsilon))
        tail, gaps = coins.sf(right - 1), np.arange(1, right + 1)
        density = ((coins.sf(right - gaps - 1) - tail) / gaps).max(initial=0)
        return float(tail + 2 * slack * density - level)

    return 0.0 if excess(0) >= 0 else float(optimize.brentq(excess, 0, 30))
