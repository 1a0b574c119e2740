"""SCAFFOLD against the paper's Algorithm 1, on quadratics whose clients disagree."""

from collections import defaultdict

import numpy as np
import pytest

import fedrec_flwr
from fedrec_flwr import FedrecError, Model, Scorer
from fedrec_flwr.models.base import Trained
from fedrec_flwr.runs.folder import RunFolder

RATE, STEPS = 0.05, 8
TURNS = defaultdict(dict)  # by round and client: its rows, curvature and optimum


class Flat(Scorer):
    def __init__(self, items):
        self.items = items

    def scores(self, users, private):
        return np.zeros((len(users), self.items), np.float32)


class Quadratic(Model):
    trains_with_torch = False

    def initial_weights(self, fixed):
        return {"x": np.zeros(5, np.float32)}

    def train(self, turn):
        generator, y = turn.data.generator(0), turn.weights["x"]
        a, b = generator.uniform(0.2, 3, 5), generator.normal(size=5)
        TURNS[turn.number][a[0]] = len(turn.data.fit.item), a, b
        for _ in range(STEPS):
            y = y - RATE * self.corrected(turn, a * (y - b))
        return Trained({"x": y}, 1.0)

    def corrected(self, turn, gradient):
        return turn.correct("x", gradient) if turn.correct else gradient

    def scorer(self, arrays):
        return Flat(len(self.public.catalogue))


class Deaf(Quadratic):
    def corrected(self, turn, gradient):
        return gradient


def train(data, **settings):
    TURNS.clear()
    usual = {"model": Quadratic, "strategy": "scaffold", "clients": 5, "partition": "skewed"}
    usual |= {"rounds": 8, "patience": 0, "split": "none", "progress": False}
    run = fedrec_flwr.train(data, **usual | settings)
    return run, RunFolder(run.path).read_model()["x"]


def direct(rounds):
    """Clients weigh by their rows. One that has not trained yet has c as its own variate."""
    x, c, own, rows = np.zeros(5), np.zeros(5), {}, {}
    for clients in rounds:
        ends = []
        for client, (count, a, b) in clients.items():
            rows[client], y, c_i = count, x, own.get(client, c)
            for _ in range(STEPS):
                y = y - RATE * (a * (y - b) - c_i + c)
            own[client] = c_i - c + (x - y) / (STEPS * RATE)
            ends.append(y)
        x = np.average(ends, axis=0, weights=[rows[client] for client in clients])
        c = np.average(list(own.values()), axis=0, weights=[rows[client] for client in own])
    return x


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"client_fraction": 0.6},
        {"dropout_rate": 0.3},
        {"secure_sum": False},
        {"secure_sum": False, "dropout_rate": 0.4},
    ],
    ids=str,
)
def test_it_equals_a_direct_implementation(small_data, settings):
    run, x = train(small_data, **settings)
    used = run.history.dropna(subset="loss")["round"]
    assert len(used) > 2 and (len(used) < 8) == (settings == {"dropout_rate": 0.3})
    np.testing.assert_allclose(x, direct([TURNS[number] for number in used]), atol=2e-6)


def test_it_reaches_the_optimum_that_fedavg_drifts_from(small_data):
    ours, theirs = (train(small_data, strategy=s, rounds=25)[1] for s in ("scaffold", "fedavg"))
    rows, a, b = map(np.array, zip(*TURNS[1].values(), strict=True))
    optimum = rows @ (a * b) / (rows @ a)
    assert np.abs(ours - optimum).max() < 1e-3 < 0.03 < np.abs(theirs - optimum).max()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"epsilon": 2}, "epsilon cannot go with scaffold_mod"),
        ({"coordinate_epsilon": 2}, "coordinate-epsilon cannot go with scaffold_mod"),
        ({"model": Deaf}, "this model does not hand over"),
        ({"strategy": "fedavg", "mods": "scaffold_mod"}, "needs strategy=scaffold"),
    ],
)
def test_it_is_refused_where_it_would_leak_or_do_nothing(small_data, settings, cause):
    with pytest.raises(FedrecError, match=cause):
        train(small_data, **settings | ({"patience": None} if "epsilon" in settings else {}))
