import numpy as np
import pytest
import pytrec_eval
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from fedrec_flwr.data.histories import Histories, starts_of
from fedrec_flwr.data.splits import HeldOut
from fedrec_flwr.evaluation.ranking import rule_out, top_k
from fedrec_flwr.evaluation.totals import ranking_metrics, ranking_totals


def histories(mask):
    users, items = mask.shape
    starts, item = starts_of(mask.sum(axis=1)), np.nonzero(mask)[1].astype(np.int32)
    return Histories(
        np.arange(users, dtype=np.uint64), np.zeros((users, 0)), starts, item, None, items
    )


def measure(scores, seen, relevant, **options):
    rows = HeldOut(histories(seen), histories(relevant))
    (totals,) = ranking_totals(lambda users: [scores[users.keys.astype(int)]], 1, rows, **options)
    return ranking_metrics(totals, scores.shape[1])


def random_task(seed, users, items):
    generator = np.random.default_rng(seed)
    kind = generator.choice(3, (users, items), p=[0.7, 0.2, 0.1])
    kind[0, :2] = 0, 2
    scores = generator.permuted(np.tile(np.arange(items, dtype="f"), (users, 1)), axis=1)
    return scores, kind == 1, kind == 2


@given(st.integers(0, 2**32), st.integers(1, 12), st.integers(3, 400))
def test_list_metrics_equal_trec_eval(seed, users, items):
    scores, seen, relevant = random_task(seed, users, items)
    ours = measure(scores, seen, relevant)
    truth = {
        str(user): {str(item): 1 for item in np.flatnonzero(row)}
        for user, row in enumerate(relevant)
        if row.any()
    }
    for k in (5, 10, 20):
        lists = {}
        for user in truth:
            unseen = sorted(np.flatnonzero(~seen[int(user)]), key=lambda i: -scores[int(user), i])
            lists[user] = {str(item): float(scores[int(user), item]) for item in unseen[:k]}
        names = {
            "hit-ratio": f"success_{k}",
            "precision": f"P_{k}",
            "recall": f"recall_{k}",
            "ndcg": f"ndcg_cut_{k}",
            "mrr": "recip_rank",
        }
        theirs = pytrec_eval.RelevanceEvaluator(truth, set(names.values())).evaluate(lists).values()
        for name, measure_name in names.items():
            assert ours[f"{name}@{k}"] == pytest.approx(np.mean([u[measure_name] for u in theirs]))
        pairs = [(user[f"P_{k}"], user[f"recall_{k}"]) for user in theirs]
        f1 = [2 * p * r / (p + r) if p else 0 for p, r in pairs]
        assert ours[f"f1@{k}"] == pytest.approx(np.mean(f1))
    assert ours["users"] == len(truth)
    listed = {item for items_of in lists.values() for item in items_of}
    assert ours["coverage@20"] == pytest.approx(len(listed) / items)


@given(st.integers(0, 2**32), st.integers(1, 8))
def test_auc_equals_mann_whitney_with_ties(seed, users):
    scores, seen, relevant = random_task(seed, users, 60)
    scores //= 7
    expected = [
        stats.mannwhitneyu(row[good], row[~good & ~old]).statistic
        / good.sum()
        / (~good & ~old).sum()
        for row, old, good in zip(scores, seen, relevant, strict=True)
        if good.any()
    ]
    assert measure(scores, seen, relevant)["auc"] == pytest.approx(np.mean(expected))


@given(st.integers(0, 2**32), st.integers(1, 3000), st.integers(1, 40), st.sampled_from([3, 10**6]))
def test_top_k_gives_the_highest_scores(seed, items, k, levels):
    scores = np.random.default_rng(seed).integers(levels, size=(5, items)).astype("f")
    found, values = top_k(scores, k)
    assert (values == -np.sort(-scores, axis=1)[:, :k]).all()
    assert (np.take_along_axis(scores, found, 1) == values).all()
    assert all(len(set(row)) == len(row) for row in found)
    assert (top_k(scores, k + 3)[0][:, :k] == found).all()


@pytest.mark.parametrize("value", [0.0, np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("popular", [slice(0, 50), slice(-50, None)])
def test_a_constant_scorer_cannot_beat_chance(value, popular):
    relevant = np.zeros((30, 2000), bool)
    relevant[:, popular] = True
    found = measure(np.full(relevant.shape, value, "f"), np.zeros_like(relevant), relevant)
    assert found["auc"] == 0.5
    assert found["precision@20"] <= 0.1  # chance is 0.025; catalogue order would give 1


def test_nan_ranks_last_but_seen_items_never_rank():
    scores = np.array([[np.nan, 1, 5, -3]], "f")
    items, values = top_k(rule_out(scores, histories(np.array([[0, 0, 1, 0]], bool))), 4)
    assert items[values > -np.inf].tolist() == [1, 3, 0]


def test_sampled_negatives_rank_one_item_among_a_hundred():
    users, items = 3000, 500
    scores = np.random.default_rng(0).random((users, items), np.float32)
    relevant = np.zeros((users, items), bool)
    relevant[:, 7] = True
    sample = {"negatives": 99, "seed": 1}
    found = measure(scores, np.zeros_like(relevant), relevant, **sample)
    assert found["hit-ratio@10"] == pytest.approx(0.1, abs=0.02)
