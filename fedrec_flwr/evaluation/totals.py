"""One client's totals on held-out rows, and the metrics that their sum over clients gives."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from fedrec_flwr.data.histories import Histories
from fedrec_flwr.data.splits import HeldOut
from fedrec_flwr.evaluation import metrics
from fedrec_flwr.evaluation.ranking import rule_out, top_k, user_blocks
from fedrec_flwr.privacy.fixed_point import Expected
from fedrec_flwr.privacy.floor.tags import tag_space
from fedrec_flwr.storage import Arrays

ScoreSeveral = Callable[[Histories], Iterable[np.ndarray]]


def blocks_of(rows: HeldOut) -> Iterator[tuple[Histories, Histories]]:
    """The known and the relevant rows of the users who have one to find, a few at a time."""
    relevant = rows.hidden.liked
    for users in user_blocks(np.flatnonzero(relevant.sizes), relevant.items):
        yield rows.known.of_users(users), relevant.of_users(users)


def validation_layout(candidates: int) -> Expected:
    """The form of `validation_totals`. Far fewer users than the bound ever hide rows."""
    return Expected((candidates + 1,), 2**16)


def validation_totals(score: ScoreSeveral, candidates: int, rows: HeldOut) -> np.ndarray:
    """Each candidate's sum of NDCG@20, then the number of users."""
    totals = np.zeros(candidates + 1)
    for known, relevant in blocks_of(rows):
        totals[-1] += len(known)
        for candidate, scores in enumerate(score(known)):
            hits = metrics.find_hits(*top_k(rule_out(scores, known), metrics.LONGEST), relevant)
            totals[candidate] += metrics.ndcg(hits, relevant.sizes).sum()
    return totals


def validation_means(totals: np.ndarray) -> np.ndarray:
    """Each candidate's NDCG@20."""
    return totals[:-1] / max(totals[-1], 1)


def validation_noise(means: np.ndarray, users: float) -> float:
    """About one standard error of the difference between two candidates' means."""
    return 0.3 * float(np.sqrt(means.max() / max(users, 1)))


def ranking_layout(users: int, items: int) -> dict[str, Expected]:
    """What a client sends of `ranking_totals`. `listed` has room for a secret order of items."""
    bound = max(users, 1)
    return {
        "sums": Expected((len(metrics.USER_KEYS) + 1,), bound),
        "listed": Expected((tag_space(items),), bound),
    }


def ranking_totals(
    score: ScoreSeveral,
    rankings: int,
    rows: HeldOut,
    allowed: np.ndarray | None = None,
    negatives: int = 0,
    seed: int = 0,
) -> list[Arrays]:
    """For each of so many rankings: of all allowed items, or the relevant ones and `negatives`.

    `by-user` has a line of `USER_KEYS` for each tested user. It stays with the client.
    """
    lines = [[np.zeros((0, len(metrics.USER_KEYS)))] for _ in range(rankings)]
    listed = np.zeros((rankings, tag_space(rows.known.items)))
    generators = [np.random.default_rng(seed) for _ in range(rankings)]
    for known, relevant in blocks_of(rows):
        for ranking, scores in enumerate(score(known)):
            scores = rule_out(scores, known, allowed)
            if negatives:
                _keep_sample(scores, relevant, negatives, generators[ranking])
            items, values = top_k(scores, metrics.LONGEST)
            listed[ranking, items[values > -np.inf]] = 1
            of_lists = metrics.of_lists(items, values, relevant)
            lines[ranking].append(np.column_stack([of_lists, metrics.auc(scores, relevant)]))
    return [
        {"sums": np.append(by_user.sum(axis=0), len(by_user)), "listed": own, "by-user": by_user}
        for by_user, own in zip(map(np.concatenate, lines), listed, strict=True)
    ]


def _keep_sample(
    scores: np.ndarray, relevant: Histories, count: int, generator: np.random.Generator
) -> None:
    draws = np.where(scores > -np.inf, generator.random(scores.shape, np.float32), -np.inf)
    draws[relevant.user, relevant.item] = -np.inf
    kept = np.zeros(scores.shape, bool)
    np.put_along_axis(kept, top_k(draws, count)[0], True, 1)
    kept[relevant.user, relevant.item] = True
    scores[~kept] = -np.inf


def ranking_metrics(totals: Arrays, rankable: int) -> dict[str, float]:
    """Means over the users who have a relevant item; empty if there are none."""
    sums, users = totals["sums"][:-1].astype(float), totals["sums"][-1].item()
    if not users:
        return {}
    means = metrics.means(sums, users, metrics.USER_KEYS)
    if "listed" in totals:
        means[f"coverage@{metrics.LONGEST}"] = int(np.count_nonzero(totals["listed"])) / rankable
    return means | {"users": round(users)}


def rating_totals(predict: Callable[..., np.ndarray], rows: HeldOut, span: float) -> np.ndarray:
    """Sums of squared and of absolute errors in units of the rating range, then their number."""
    totals, hidden = np.zeros(3), rows.hidden
    if hidden.rating is None:
        return totals
    hidden = hidden.keep(~np.isnan(hidden.rating))
    for users in user_blocks(np.flatnonzero(hidden.sizes), hidden.items):
        asked = hidden.of_users(users)
        predicted = predict(rows.known.of_users(users), asked=asked)
        errors = np.abs(predicted - asked.rating) / span
        errors = np.fmin(errors, 1, dtype=float)  # NaN counts as the worst error
        totals += (errors**2).sum(), errors.sum(), len(errors)
    return totals


def rating_metrics(totals: np.ndarray, span: float) -> dict[str, float]:
    """RMSE and MAE in the data's own scale; empty without ratings."""
    squared, absolute, count = totals.tolist()
    if not count:
        return {}
    return {"rmse": span * (squared / count) ** 0.5, "mae": span * absolute / count}
