"""A page claims a difference only where chance does not explain it."""

import itertools
import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy.stats import binomtest, t, ttest_rel

import fedrec_flwr
from fedrec_flwr.budget import Budget
from fedrec_flwr.experiments.compare_answers import ComparisonAnswers
from fedrec_flwr.experiments.comparison import Comparison, Entry, Setup
from fedrec_flwr.experiments.results import Result
from fedrec_flwr.experiments.study import Study
from fedrec_flwr.reports.answers import verdict
from fedrec_flwr.reports.leads import Lead

HITS, SCORE = "hit-ratio@20", "ndcg@20"


@given(st.integers(0, 30), st.integers(0, 30), st.integers(1, 300))
@example(4, 0, 200)
@example(7, 1, 189)
@example(2, 0, 1)
@example(30, 5, 100)
def test_more_users_with_a_hit_follows_the_exact_sign_test(only_ours, only_theirs, both):
    ours, theirs = (
        np.repeat(hit, [only_ours, only_theirs, both]) for hit in ([1, 0, 1], [0, 1, 1])
    )
    differ = only_ours + only_theirs
    paired = [*ttest_rel(ours, theirs).confidence_interval()] if differ else [0, 0]
    metrics = ({HITS: hits.mean(), "users": len(hits)} for hits in (ours, theirs))
    lead = Lead.of(HITS, *metrics, paired, "")
    chance = binomtest(only_ours, differ).pvalue if differ else 1
    if chance > 0.07:
        assert lead.verdict == "tie"
    elif chance < 0.02 and len(ours) >= 20:
        assert lead.verdict == ("gain" if only_ours > only_theirs else "loss")


def test_without_a_paired_interval_equal_lists_seldom_differ():
    draws = np.random.default_rng(0).binomial(80, 0.3, (2000, 2)) / 80
    leads = [Lead.of(SCORE, {SCORE: a, "users": 80}, {SCORE: b}, None, "") for a, b in draws]
    assert 0.03 < np.mean([lead.verdict != "tie" for lead in leads]) < 0.07


@pytest.mark.parametrize(("hits", "score"), list(itertools.product((-0.1, 0.01, 0.1), repeat=2)))
def test_a_verdict_says_yes_only_for_more_hits_and_no_lower_score(hits, score):
    text = verdict(Lead(HITS, 0.5 + hits, 0.5, 0.05, ""), Lead(SCORE, 0.5 + score, 0.5, 0.05, ""))
    assert text.startswith("Yes") == (hits == 0.1 and score > 0)
    assert text.startswith("Unclear") == (hits == score == 0.01)
    assert ("10 more users in 100" in text) == (hits == 0.1)
    assert ("10 fewer users in 100" in text) == (hits == -0.1)
    assert "higher" not in text or score == 0.1


def test_a_run_s_intervals_are_those_of_its_users_hits(small_data):
    rows = pd.read_csv(small_data / "interactions.csv")
    hidden = rows.groupby("user").sample(1, random_state=0)
    hidden.to_csv("test.csv", index=False)
    rows.drop(hidden.index).to_csv("rows.csv", index=False)
    settings = {"test_file": "test.csv", "min_rating": 0, "min_shared_users": 1, "clients": 3}
    settings |= {"rounds": 0, "train_alone": True, "progress": False}
    hits = {}
    for model in ("popularity", "gcn"):
        run = fedrec_flwr.train("rows.csv", model=model, **settings)
        found = hidden.astype(str).merge(run.recommend(k=20), "left", ["user", "item"])
        hits[model] = found["rank"].notna().astype(float)
    summary, expected = run.summary, ttest_rel(hits["gcn"], hits["popularity"])
    interval = summary["hit-lead-intervals"]["popularity"]
    assert interval == pytest.approx([*expected.confidence_interval()], abs=1e-4)

    # The gain over all users, from each client's mean and interval.
    gains, squares, users = [], 0, summary["metrics"]["users"]
    for entry in summary["per-client"].values():
        n, gain = entry["users"], entry["gain"][SCORE]
        error = (entry["gain-interval"][SCORE][1] - gain) / t.ppf(0.975, n - 1)
        gains += [gain] * n
        squares += error**2 * n * (n - 1)
    error = math.sqrt((squares + users * np.var(gains)) / (users - 1) / users)
    pooled = t.interval(0.95, users - 1, np.mean(gains), error)
    assert summary["gain-interval"][SCORE] == pytest.approx([*pooled], abs=1e-6)


def record(score, margin=None):
    """Of a run whose users' hits and scores have this mean."""
    config = {"sampled-negatives": 0, "partition": "sites"}
    found = {"metrics": {HITS: score, SCORE: score, "users": 10**6}, "baselines": {}}
    found |= {"config": config, "held-by": "simulation", "clients": 3, "privacy": None}
    found |= {"floor": {"gap": None, "min-shared-users": 3}}
    if margin is not None:
        found["gain-interval"] = dict.fromkeys((HITS, SCORE), (-margin, margin))
    return found


def answers_of(records):
    results = {entry: Result(own) for entry, own in records.items()}
    seeds = range(len(records[FEDERATED]))
    return ComparisonAnswers(Comparison(Study(Path(), None, seeds, results, {}), SCORE)).all()


ALONE, FEDERATED = Entry(Setup.ALONE, "gcn"), Entry(Setup.FEDERATED, "gcn")


@given(st.integers(1, 6), st.floats(-0.08, 0.08), st.floats(0.001, 0.05), st.integers(0, 1000))
def test_a_comparison_s_lead_must_outlast_the_seeds_and_the_users(seeds, shift, margin, draw):
    generator = np.random.default_rng(draw)
    alone = generator.normal(0.4, 0.05, seeds)
    federated = alone + generator.normal(shift, 0.01, seeds)
    records = {ALONE: [*map(record, alone)], FEDERATED: [record(x, margin) for x in federated]}
    short = answers_of(records)[1].short
    gain = federated.mean() - alone.mean()
    clear = abs(gain) > max(margin, 0.01 * alone.mean())
    clear = clear and (seeds == 1 or ttest_rel(federated, alone).pvalue < 0.05)
    expected = ("Yes" if gain > 0 else "No") if clear else "Unclear"
    assert short.startswith(expected) and ("on one seed" in short) == (seeds == 1)


@pytest.mark.parametrize(("margin", "beats"), [(0.03, False), (0.01, True)])
def test_a_budget_that_ties_with_training_alone_does_not_beat_it(margin, beats):
    budgeted = Entry(Setup.FEDERATED, "gcn", budget=Budget(3, 1e-5, "local", "gaussian"))
    records = {ALONE: [record(0.3)], FEDERATED: [record(0.4)], budgeted: [record(0.32, margin)]}
    cost = answers_of(records)[2]
    assert cost.short == "At ε = 3, on one seed, 8 fewer users in 100 get a hit."
    assert ("higher than alone" in cost.detail) == beats != ("At no budget" in cost.detail)
