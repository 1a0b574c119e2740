"""Each user's metrics. Clients add them up."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fedrec_flwr.data.histories import Histories
from fedrec_flwr.summary import Metrics

CUTOFFS = (5, 10, 20)
LIST_METRICS = ("hit-ratio", "precision", "recall", "f1", "ndcg", "mrr")
LIST_KEYS = tuple(f"{name}@{k}" for name in LIST_METRICS for k in CUTOFFS)
USER_KEYS = (*LIST_KEYS, "auc")
HEADLINE = "ndcg@20"
HITS = "hit-ratio@20"  # the share of users with a hit, which reports open with
LONGEST = max(CUTOFFS)
_DISCOUNT = 1 / np.log2(np.arange(2, LONGEST + 2))


def find_hits(items: np.ndarray, values: np.ndarray, relevant: Histories) -> np.ndarray:
    """Users x `LONGEST`: whether each place of a list holds a relevant item."""
    wanted = np.zeros((len(relevant), relevant.items), bool)
    wanted[relevant.user, relevant.item] = True
    hits = np.zeros((len(relevant), LONGEST), bool)
    hits[:, : items.shape[1]] = np.take_along_axis(wanted, items, 1) & (values > -np.inf)
    return hits


def ndcg(hits: np.ndarray, relevant: np.ndarray, k: int = LONGEST) -> np.ndarray:
    """For each user; `relevant` counts their relevant items, at least one."""
    return hits[:, :k] @ _DISCOUNT[:k] / np.cumsum(_DISCOUNT)[np.minimum(relevant, k) - 1]


def list_metrics(hits: np.ndarray, relevant: np.ndarray) -> np.ndarray:
    """Users x `LIST_KEYS`."""
    columns: dict[str, np.ndarray] = {}
    for k in CUTOFFS:
        found = hits[:, :k].sum(axis=1)
        per_user = (
            found > 0,
            found / k,
            found / relevant,
            2 * found / (k + relevant),
            ndcg(hits, relevant, k),
            (found > 0) / (hits.argmax(axis=1) + 1),
        )
        columns |= {f"{n}@{k}": v for n, v in zip(LIST_METRICS, per_user, strict=True)}
    return np.column_stack([columns[key] for key in LIST_KEYS])


def of_lists(items: np.ndarray, values: np.ndarray, relevant: Histories) -> np.ndarray:
    """Users x `LIST_KEYS`, given each user's list as `top_k` gives it."""
    return list_metrics(find_hits(items, values, relevant), relevant.sizes)


def means(sums: np.ndarray, users: float, keys: Sequence[str]) -> Metrics:
    """From each metric's sum over so many users."""
    return dict(zip(keys, (sums / users).tolist(), strict=True))


def auc(scores: np.ndarray, relevant: Histories) -> list[float]:
    """Each user's ROC-AUC against all other rankable items. Sorts `scores` in place."""
    positives = scores[relevant.user, relevant.item]
    scores[relevant.user, relevant.item] = -np.inf
    scores.sort(axis=1)
    areas = []
    for row, start, end in zip(scores, relevant.starts[:-1], relevant.starts[1:], strict=True):
        negatives = row[row.searchsorted(np.float32(-np.inf), "right") :]
        own = positives[start:end]
        twice_below = negatives.searchsorted(own, "left") + negatives.searchsorted(own, "right")
        areas.append(twice_below.sum() / (2 * len(negatives) * len(own)) if len(negatives) else 0.5)
    return areas
