"""How much better one ranking serves the same users than another, and whether that is noise."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from fedrec_flwr.evaluation.metrics import HEADLINE, HITS, USER_KEYS
from fedrec_flwr.summary import ClientResults, LeadKey

Verdict = Literal["gain", "tie", "loss"]
# The metrics in which a lead over a baseline gets an interval, with the summary's entry for it.
LEAD_INTERVALS: dict[str, LeadKey] = {HEADLINE: "lead-intervals", HITS: "hit-lead-intervals"}


def paired_gain(
    ours: np.ndarray, theirs: np.ndarray, keys: Sequence[str] = USER_KEYS
) -> ClientResults:
    """The mean difference in each column, with its 95% t interval. It needs two users."""
    difference = ours - theirs
    mean = difference.mean(axis=0)
    ends = interval_of(mean, (difference**2).mean(axis=0), len(ours))
    return {
        "gain": dict(zip(keys, mean.tolist(), strict=True)),
        "gain-interval": dict(zip(keys, ends.tolist(), strict=True)),
    }


def interval_of(mean: ArrayLike, mean_square: ArrayLike, users: int) -> np.ndarray:
    """The same interval from two means of the users' differences, as sums over clients give."""
    from scipy.special import stdtrit

    variance = np.maximum(np.subtract(mean_square, np.square(mean)), 0) / (users - 1)
    margin = stdtrit(users - 1, 0.975) * np.sqrt(variance)
    return np.stack([mean - margin, mean + margin], axis=-1)


def verdict_of(interval: Sequence[float]) -> Verdict:
    """A difference whose interval holds zero is a tie."""
    low, high = interval
    return "gain" if low > 0 else "loss" if high < 0 else "tie"
