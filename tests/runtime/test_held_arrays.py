"""A node is sent the graph once, and again if it has lost it."""

import numpy as np
import pytest

from client_app.app import app
from fedrec_flwr.config import parse
from fedrec_flwr.errors import Refusal
from fedrec_flwr.protocol import held
from fedrec_flwr.simulation.launch import launch


def train(data, out, rounds, client_app=app):
    config = parse({"data": data, "out": out, "rounds": rounds, "patience": 0, "split": "random"})
    folder, _ = launch(config, client_app=client_app)
    return folder.read_model(), folder.read_summary()["bytes-down-per-client"]


def test_the_graph_travels_once_unless_a_node_restarts(small_data, monkeypatch):
    monkeypatch.setattr(held, "_SMALLEST", 2**10)

    def restarting(message, context):
        held.QUESTION.by_digest = held.CATALOGUE.by_digest = {}
        return app(message, context)

    model, short = train(small_data, "short", 2)
    graph = sum(array.nbytes for name, array in model.items() if name.startswith("graph/"))
    assert train(small_data, "long", 6)[1] - short < 4 * graph / 3
    again, resent = train(small_data, "restarting", 2, restarting)
    assert resent > short + 2 * graph
    assert all(np.array_equal(model[name], again[name]) for name in model)


def test_a_held_array_is_the_one_that_was_sent():
    store, array = held.HeldArrays(), np.arange(10_000.0)
    named = held.digests_of({"graph/a": array})
    store.completed({"graph/a": array}, {})["graph/a"][0] = -1
    store.completed({}, named)["graph/a"][1] = -1
    assert np.array_equal(store.completed({}, named)["graph/a"], np.arange(10_000))
    with pytest.raises(Refusal, match="no longer holds"):
        store.completed({}, held.digests_of({"graph/a": np.arange(10_000.0).reshape(2, -1)}))
