"""The model contract fails a model that claims a bound which it does not keep."""

from pathlib import Path

import pytest

from fedrec_flwr.contracts.model import Bench, ModelContract

MODEL = """
import numpy as np
from fedrec_flwr import Model, Scorer
from fedrec_flwr.models.base import Question
from fedrec_flwr.privacy.fixed_point import Expected

class Counts(Scorer):
    def __init__(self, counts):
        self.counts = counts

    def scores(self, users, private):
        return np.tile(self.counts, (len(users), 1))

class Mine(Model):
    bounds_users, trains_with_torch = True, False

    def counts(self, users, weight):
        weights = weight(users.sizes[users.user], self.config.budget.norm)
        return {{"counts": users.per_item(weights)}}

    def prepare(self, sums, census):
        expects = {{"counts": Expected((len(self.public.catalogue),))}}
        return {{"start": sums.ask(Question("start", expects, share=0.5))["counts"]}}

    def bounded_answer(self, question, data):
        return self.counts(data.whole, lambda size, norm: {answer})

    def initial_weights(self, fixed):
        return {{"counts": fixed["start"].astype(np.float32)}}

    def bounded_update(self, turn):
        return self.counts(turn.data.whole, lambda size, norm: {update})

    def private_step(self, total, fixed, weights, number):
        return total

    def scorer(self, arrays):
        return Counts(arrays["counts"])
"""
BOUNDED = "size ** (-1 / norm)"


def check(answer=BOUNDED, update=BOUNDED):
    Path("mine.py").write_text(MODEL.format(answer=answer, update=update))
    bench = Bench(Path.cwd(), {"model": "mine.py:Mine", "rounds": 1}, {})
    ModelContract().test_keeps_the_budget_that_it_states(bench)
    return bench


def test_a_user_scaled_to_length_one_measures_one_and_passes():
    _, calls = check().budgeted
    assert [call.sensitivity(2) for call in calls] == pytest.approx([1] * 6, abs=1e-4)


@pytest.mark.parametrize(
    ("flaw", "cause"),
    [
        ({"update": "size * 0 + 1.0"}, "bounded_update in round 1 by .* L2"),
        ({"answer": f"1.01 * {BOUNDED}"}, "bounded_answer to 'start' by 1.01 in the L2"),
        ({"update": "size ** -0.5"}, "bounded_update .* L1"),  # right for Gaussian noise alone
        ({"answer": "np.minimum(size, 100) ** (-1 / norm)"}, "bounded_answer"),  # for most users
        ({"update": f"{BOUNDED} * (1 + (len(size) == size))"}, "by 2 in"),  # but for a lone user
    ],
)
def test_an_unbounded_upload_fails(flaw, cause):
    with pytest.raises(AssertionError, match=cause):
        check(**flaw)
