"""Judging a round on validation rows: a client's totals, and what their sum says."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from fedrec_flwr.data.client import ClientData
from fedrec_flwr.evaluation import totals as sums
from fedrec_flwr.models.base import Model, Scorer
from fedrec_flwr.models.early_stopping import REAL_GAIN
from fedrec_flwr.privacy.fixed_point import Expected
from fedrec_flwr.storage import Arrays

_EVIDENCE = 0.5  # in log-likelihood, which a choice needs over the first


class Judgement(NamedTuple):
    """Of one round."""

    choice: int
    metrics: dict[str, float]  # of that choice
    score: float  # for early stopping; higher is better
    least_gain: float  # that counts as real


def validation_expects(model: Model, fixed: Arrays, rows: int) -> dict[str, Expected]:
    """The form of `validation_totals`."""
    choices = len(model.choices(fixed))
    expects = {"ranking": sums.validation_layout(choices)}
    if model.learns_from_validation:
        expects["likelihood"] = Expected((choices + 1,), 2**20)
    return expects | ({"rating": Expected((3,), rows)} if model.predicts_ratings else {})


def validation_totals(
    model: Model, scorer: Scorer, arrays: Arrays, data: ClientData, private: Arrays
) -> Arrays:
    """One client's part."""
    rows = data.validation
    private = model.settle(arrays, private, rows.known)
    totals = scorer.validation_totals(data, private, len(model.choices(arrays)))
    if model.predicts_ratings:
        predict = partial(scorer.ratings, private=private)
        totals["rating"] = sums.rating_totals(predict, rows, model.rating_span)
    return totals


def judged(model: Model, fixed: Arrays, totals: Arrays) -> Judgement | None:
    """`None` if there is so little data that nobody has hidden a row."""
    if totals["ranking"][-1] < 1:
        return None
    ndcg, span = sums.validation_means(totals["ranking"]), model.rating_span
    choice = model.choose(fixed, totals["ranking"])
    quality = float(ndcg[choice])
    if "likelihood" in totals:
        choice, quality = _likeliest(totals)
    errors = sums.rating_metrics(totals["rating"], span) if "rating" in totals else {}
    # Both terms lie between 0 and 1.
    score = quality + (1 - errors["rmse"] / span if errors else 0.0)
    return Judgement(choice, {"ndcg@20": float(ndcg[choice])} | errors, score, REAL_GAIN * quality)


def _likeliest(totals: Arrays) -> tuple[int, float]:
    """A choice, and the typical chance that it gives a target.

    On a few hundred users this is far steadier than NDCG, which must only not fall beyond noise.
    """
    ndcg, (*logs, weight) = sums.validation_means(totals["ranking"]), totals["likelihood"]
    sound = ndcg >= ndcg[0] - 2 * sums.validation_noise(ndcg, totals["ranking"][-1])
    evidence = np.where(sound, logs - _EVIDENCE * (np.arange(len(logs)) > 0), -np.inf)
    choice = int(evidence.argmax())
    return choice, float(np.exp(logs[choice] / max(weight, 1e-9)))
