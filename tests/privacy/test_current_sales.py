"""Under a budget, the shared model knows what sells now."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedrec_flwr import train
from fedrec_flwr.contracts.sensitivity import bounded_calls
from fedrec_flwr.data.calendar import DAY
from fedrec_flwr.data.histories import Histories, starts_of
from fedrec_flwr.models.base import Question
from fedrec_flwr.models.private import recent
from fedrec_flwr.models.private.gcn import PrivateGcn

NOW = 1.7e9


def users_with(times, sizes):
    starts = starts_of(np.asarray(sizes))
    item = (np.arange(starts[-1]) - np.repeat(starts[:-1], sizes)).astype(np.int32)
    keys, features = np.arange(len(sizes), dtype=np.uint64), np.zeros((len(sizes), 0))
    return Histories(keys, features, starts, item, None, 9, time=np.asarray(times, float))


@pytest.mark.parametrize("span", [DAY, 30 * DAY, 3000 * DAY])
def test_the_window_holds_the_latest_users_at_any_pace_and_despite_mistyped_years(span):
    generator, paid = np.random.default_rng(0), []
    times = np.append(NOW - span * generator.random(5000), [4e9, 9e9, 0])
    users = users_with(times, np.ones(len(times), int))

    def ask(question):
        paid.append(question.share)
        counts = recent.answer(question, users, 2)["users"]
        return {"users": counts + generator.normal(0, 12, len(counts))}

    start, spent = recent.window_start(SimpleNamespace(ask=ask), 800)
    assert 600 < (times >= start).sum() < 1200
    assert spent == pytest.approx(sum(paid)) and spent < recent.MOST_SHARE


@settings(max_examples=40)
@given(
    st.lists(st.lists(st.floats(0, 1e11), max_size=9), min_size=1, max_size=5), st.floats(0, 1e10)
)
def test_one_user_moves_either_sum_by_at_most_one(lists, start):
    users = users_with([t for own in lists for t in own], [len(own) for own in lists])
    for name in recent.QUESTIONS:
        question = Question(name, {}, {}, {"start": start, "width": 1e8})
        for norm in (1, 2):
            both = users, users.keep(users.user > 0)
            (there,), (gone,) = (recent.answer(question, rows, norm).values() for rows in both)
            assert np.linalg.norm(there - gone, norm) <= 1
            assert (there != gone).any() == (max(lists[0], default=-1) >= start)


@pytest.mark.parametrize("noise", ["normal", "laplace"])
def test_denoising_keeps_what_stands_out_and_little_of_the_noise(noise):
    counts = getattr(np.random.default_rng(1), noise)(0, 1, 3000)
    assert recent.denoised(counts).sum() < 0.1 * counts.clip(min=0).sum()
    counts[:30] += 15
    np.testing.assert_allclose(recent.denoised(counts)[:30], counts[:30], rtol=0.05)


def test_sales_that_drown_in_noise_leave_a_client_s_own_list_and_the_popular_items():
    generator, counts = np.random.default_rng(0), np.arange(1.0, 2001)

    def ask(question):
        return {name: generator.normal(0, 50, e.shape) for name, e in question.expects.items()}

    sums = SimpleNamespace(ask=ask, deviation=lambda share: 50)
    found = [recent.ask_current_sales(sums, counts, 100)[0] for _ in range(20)]
    assert np.median([arrays["current-weight"] for arrays in found]) < 0.04
    assert np.median([arrays["current"].argsort()[-20:] for arrays in found]) > 1500


def test_the_shared_scores_count_alike_whatever_their_scale():
    own, shared = np.random.default_rng(0).random((2, 3, 9))
    users = users_with([NOW] * 3, [1, 2, 0])
    mixed = recent.with_shared(own, shared, users, 0.2)
    np.testing.assert_allclose(recent.with_shared(5 * own, shared / 1e6, users, 0.2), 5 * mixed)
    assert (recent.with_shared(0 * own, shared, users, 0.2).argsort() == shared.argsort()).all()
    assert not recent.answer(
        Question("recent-counts", {}, {}, {"start": 0}), replace(users, time=None), 2
    )["counts"].any()


@pytest.mark.parametrize(("mechanism", "norm"), [("gaussian", 2), ("laplace", 1)])
def test_a_run_lists_today_s_best_sellers_within_its_budget(mechanism, norm, tmp_path):
    """Items 0 to 4 sold most of all, and 5 to 9 in the last hours."""
    generator, user = np.random.default_rng(0), np.repeat(np.arange(1800), 3)
    late = user >= 1100
    item = np.where(
        generator.random(5400) < 0.3, 10 + user % 30, 5 * late + generator.integers(5, size=5400)
    )
    time = NOW - np.where(late, DAY / 8, 300 * DAY) * (0.1 + generator.random(5400))
    rows = pd.DataFrame({"user": user, "item": item, "timestamp": time.astype(int)})
    rows.to_csv(tmp_path / "interactions.csv", index=False)
    pd.DataFrame({"item": range(40)}).to_csv(tmp_path / "items.csv", index=False)
    budget = {"epsilon": 8, "trust": "shared", "mechanism": mechanism, "rounds": 2}
    with bounded_calls(PrivateGcn) as calls:
        run = train(tmp_path, split="none", clients=3, out="run", progress=False, **budget)
    assert set(run.recommend(k=5, liked="39")["item"]) == set("56789")
    assert run.summary["privacy"]["epsilon"] <= 8
    asked = [call for call in calls if any(name in call.name for name in recent.QUESTIONS)]
    assert len({call.name for call in asked}) == 2
    assert max(call.sensitivity(norm) for call in asked) <= 1
    assert np.isfinite(run.similar("0", k=3)["score"]).all()
