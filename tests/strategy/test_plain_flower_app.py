"""`WeightedFedAvg` and its mod in the example app, measured on the replies that really leave."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from flwr.app import ArrayRecord, ConfigRecord, Context, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp.strategy import DifferentialPrivacyServerSideFixedClipping, FedAvg
from scipy import optimize, stats

from client_app.mod import PrivacyBudgetMod
from fedrec_flwr import FedrecError
from fedrec_flwr.protocol import from_record, to_record
from fedrec_flwr.simulation.local import LocalGrid
from strategies import WeightedFedAvg

CLIP, ROUNDS = 0.1, 5


@pytest.fixture(scope="module")
def example():
    return runpy.run_path(str(Path(__file__).parents[2] / "examples/plain-flower-app/plain_app.py"))


class Nodes(LocalGrid):
    """Each with a context of its own. `seen` has every message, its context and its reply."""

    def __init__(self, app, count):
        super().__init__(self._answer)
        self.app, self.seen = app, []
        self.contexts = {
            2 + n: Context(1, 2 + n, {"partition-id": n}, RecordDict(), {}) for n in range(count)
        }

    def get_node_ids(self):
        return list(self.contexts)

    def _answer(self, message, _):
        context = self.contexts[message.metadata.dst_node_id]
        reply = self.app(message, context)
        self.seen.append((message, context, None if reply.has_error() else vector(reply)))
        return reply


def vector(message):
    return np.concatenate([a.ravel() for a in from_record(message.content["arrays"]).values()])


def app_of(handler, *mods):
    app = ClientApp(mods=list(mods))
    app.train()(handler)
    return app


def start(example, strategy, nodes, rounds=ROUNDS):
    return strategy.start(nodes, ArrayRecord(example["Classifier"]().state_dict()), rounds)


def wrapped(strategy):
    """One of Flower's wrappers, set to change nothing."""
    return DifferentialPrivacyServerSideFixedClipping(strategy, 0.0, 1e6, 1)


def analytic_sigma(epsilon, delta):
    def excess(sigma):
        shift, half = epsilon * sigma, 1 / (2 * sigma)
        return (
            stats.norm.cdf(half - shift) - np.exp(epsilon) * stats.norm.cdf(-half - shift) - delta
        )

    return optimize.brentq(excess, 0.1, 100)


@pytest.mark.parametrize("wrap", [False, True])
def test_its_noise_has_the_stated_scale(example, wrap):
    nodes = Nodes(example["client"], 150)
    if wrap:
        start(example, wrapped(WeightedFedAvg(epsilon=3, clip=CLIP, rounds=ROUNDS)), nodes)
    else:
        settings = {"epsilon": 3.0, "rounds": ROUNDS, "clients": 150}
        example["server"](nodes, Context(1, 1, {}, RecordDict(), settings))
    noise = []
    for message, context, sent in nodes.seen:
        change = vector(example["train"](message, context)) - vector(message)
        clipped = change * min(1, CLIP / np.linalg.norm(change))
        noise.append(sent - vector(message) - clipped)
    stated = 2 * CLIP * analytic_sigma(3, 1e-5) * np.sqrt(ROUNDS)
    assert len(noise) == 150 * ROUNDS and np.std(noise) == pytest.approx(stated, rel=0.08)
    assert np.abs(np.mean(noise, axis=0)).max() < 5 * stated / np.sqrt(len(noise))


def test_a_generous_budget_gives_a_good_model(example):
    result = start(example, WeightedFedAvg(epsilon=50, clip=CLIP), Nodes(example["client"], 30))
    assert example["evaluate"](0, result.arrays)["accuracy"] > 0.85
    assert dict(result.train_metrics_clientapp[1]) == {"num-examples": 30}  # no count, no loss


def test_without_a_budget_it_is_flower_s_fedavg_metrics_included(example):
    ours, theirs = (
        start(example, strategy, Nodes(app_of(example["train"]), 4), 2)
        for strategy in (WeightedFedAvg(), FedAvg(fraction_evaluate=0.0))
    )
    for name, array in from_record(ours.arrays).items():
        np.testing.assert_allclose(array, theirs.arrays[name].numpy(), atol=1e-5)
    losses = [result.train_metrics_clientapp[2]["loss"] for result in (ours, theirs)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)


@pytest.mark.parametrize("wrap", [lambda strategy: strategy, wrapped])
def test_without_the_mod_it_fails(example, wrap):
    with pytest.raises(FedrecError, match="did not confirm the privacy budget"):
        start(
            example, wrap(WeightedFedAvg(epsilon=3, rounds=5)), Nodes(app_of(example["train"]), 3)
        )


@pytest.mark.parametrize(
    ("strategy", "cause"),
    [
        (WeightedFedAvg(), "trains only under a budget"),
        (WeightedFedAvg(epsilon=9), "allows epsilon 4"),
        (WeightedFedAvg(epsilon=3, delta=0.1), "delta 1e-05"),
        (WeightedFedAvg(epsilon=3, trust="shared"), "needs a secure sum"),
        (WeightedFedAvg(epsilon=3, rounds=2), "budget is spent"),
        (wrapped(WeightedFedAvg(epsilon=3)), "rounds=N"),
    ],
)
def test_what_would_break_the_guarantee_is_refused(example, strategy, cause):
    nodes = Nodes(app_of(example["train"], PrivacyBudgetMod(max_epsilon=4)), 3)
    with pytest.raises(FedrecError, match=cause):
        start(example, strategy, nodes)


def test_a_client_keeps_its_own_account(example):
    nodes = Nodes(example["client"], 3)
    start(example, WeightedFedAvg(epsilon=3), nodes)
    for epsilon, cause in ((3, "does not cover"), (4, "another privacy budget")):
        with pytest.raises(FedrecError, match=cause):
            start(example, WeightedFedAvg(epsilon=epsilon), nodes)


def test_counters_nan_and_exceptions_tell_nothing():
    def reply_of(handler):
        nodes = Nodes(app_of(handler, PrivacyBudgetMod(weight=7)), 1)
        arrays = to_record({"w": np.zeros(3, np.float32), "batches": np.array(2)})
        strategy = WeightedFedAvg(epsilon=1, rounds=1)
        replies = nodes.send_and_receive(strategy.configure_train(1, arrays, ConfigRecord(), nodes))
        return strategy.aggregate_train(1, replies)

    def diverge(message, context):
        arrays = to_record({"w": np.full(3, np.nan, np.float32), "batches": np.array(90)})
        return Message(RecordDict({"arrays": arrays}), reply_to=message)

    record, metrics = reply_of(diverge)
    arrays = from_record(record)
    assert np.isfinite(arrays["w"]).all() and arrays["w"].all() and metrics["num-examples"] == 7
    assert arrays["batches"] == 2 and arrays["batches"].dtype == np.int64
    with pytest.raises(FedrecError, match="ValueError") as failure:
        reply_of(lambda message, context: int("alice"))
    assert "alice" not in str(failure.value)
