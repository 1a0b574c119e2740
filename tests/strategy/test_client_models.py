"""A strategy that ends with a model for each client, and the clustered example."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from flwr.serverapp import strategy as flower

import fedrec_flwr
from fedrec_flwr import FedrecError
from fedrec_flwr.contracts import strategy as contracts
from fedrec_flwr.runs.folder import RunFolder
from fedrec_flwr.system.plugins import load_object

BENCHMARK = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/clustered.py"))
Clustered = load_object(BENCHMARK["CLUSTERED"], "strategy")
LAYERS = {"propagation_rounds": 0, "secure_sum": False, "progress": False}


class TestClustered(contracts.StrategyContract):
    strategy = BENCHMARK["CLUSTERED"]


def test_the_example_finds_opposite_tastes_and_beats_fedavg():
    rows, users = BENCHMARK["planted"](0, 300, 10, items=100, clients=6)
    settings = LAYERS | {"partition": "column:client", "split": "cold-users", "rounds": 8}
    clustered = Clustered()
    ours, theirs = (
        fedrec_flwr.train(rows, users=users, strategy=strategy, **settings).summary
        for strategy in (clustered, "fedavg")
    )
    groups = [clustered.group_of[node] for node in range(2, 8)]
    assert groups == groups[:2] * 3 and groups[0] != groups[1] and ours["client-models"] == 2
    assert ours["metrics"]["ndcg@20"] > 1.2 * theirs["metrics"]["ndcg@20"]


class Stuck(flower.FedAvg):
    """Trains as FedAvg, but its shared weights never move: only the clients get the result."""

    def configure_train(self, server_round, arrays, config, grid):
        self.nodes = grid.get_node_ids()
        return super().configure_train(server_round, getattr(self, "own", arrays), config, grid)

    def aggregate_train(self, server_round, replies):
        self.own, metrics = super().aggregate_train(server_round, replies)
        return None, metrics

    def client_arrays(self):
        return dict.fromkeys(self.nodes, self.own)


@pytest.mark.parametrize("model", ["dnn", "bpr"])
def test_a_client_s_model_is_what_is_validated_tested_and_served(small_data, model):
    settings = LAYERS | {"model": model, "clients": 3, "rounds": 6, "learning_rate": 0.1}
    own, shared = (fedrec_flwr.train(small_data, strategy=s, **settings) for s in (Stuck, "fedavg"))
    assert 0 < own.summary["best-round"] == shared.summary["best-round"]
    for key in ("metrics", "per-client"):
        assert own.summary[key] == shared.summary[key]
    stored, other = (RunFolder(run.path).read_model() for run in (own, shared))
    assert not all(np.array_equal(array, other[name]) for name, array in stored.items())
    own, shared = fedrec_flwr.load(own.path), fedrec_flwr.load(shared.path)
    user, item = shared.recommend(k=1).loc[0, ["user", "item"]]
    for asked in ({}, {"users": [user], "reasons": 2}, {"users": [user], "liked": [item]}):
        pd.testing.assert_frame_equal(own.recommend(**asked), shared.recommend(**asked), atol=1e-5)
    assert not own.recommend(liked=[item]).equals(shared.recommend(liked=[item]))
    if model == "dnn":
        pairs = pd.DataFrame({"user": [user], "item": [item]})
        pd.testing.assert_frame_equal(own.predict(pairs), shared.predict(pairs))


class Stray(Stuck):
    def client_arrays(self):
        return {0: self.own}


@pytest.mark.parametrize(
    ("strategy", "settings", "cause"),
    [
        (Stuck, {"secure_sum": True}, "secure-sum=false"),
        (Stray, {}, "arrays for 0, which is no node's id"),
        (flower.DifferentialPrivacyServerSideFixedClipping(Stuck(), 1, 1, 3), {}, "wrapper lacks"),
    ],
)
def test_models_that_could_not_be_used_are_refused(small_data, strategy, settings, cause):
    with pytest.raises(FedrecError, match=cause):
        fedrec_flwr.train(small_data, strategy=strategy, clients=3, rounds=1, **LAYERS | settings)


@pytest.mark.slow
@pytest.mark.usefixtures("own_ray_folder")
@pytest.mark.parametrize(("name", "masked"), [("scaffold", True), (BENCHMARK["CLUSTERED"], False)])
def test_ray_gives_the_lists_of_one_process(small_data, fedrec_process, name, masked):
    settings = ["--data", small_data, "--strategy", name, "--secure-sum", masked, "--clients", 4]
    settings += ["--rounds", 5, "--propagation-rounds", 0, "--dropout-rate", 0.1]
    for runtime in ("ray", "local"):
        ended = fedrec_process("train", *settings, "--runtime", runtime, "--out", runtime)
        assert ended.returncode == 0, ended.stderr
    pd.testing.assert_frame_equal(*(fedrec_flwr.load(run).recommend() for run in ("ray", "local")))
