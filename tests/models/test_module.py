"""A `torch.nn.Module` as the model: against a plain loop, and what reaches the server."""

import copy
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from modules import Awkward, Dropping, Factors, Numbered, Pooled, Weighted
from torch import nn
from torch_geometric.nn import GraphSAGE, LightGCN

from fedrec_flwr import FedrecError, load, train
from fedrec_flwr.contracts.model import ModelContract
from fedrec_flwr.data.histories import Histories, starts_of
from fedrec_flwr.models.module.inputs import COLUMNS, Inputs
from fedrec_flwr.models.module.instance import arguments_of
from fedrec_flwr.models.module.network import Blueprint
from fedrec_flwr.runs.folder import RunFolder

EXAMPLES = Path(__file__).parents[2] / "examples"
BRIEF = {"rounds": 2, "patience": 0, "clients": 3, "progress": False}


class TestFactors(ModelContract):
    model = f"{Path(__file__).with_name('modules.py')}:Factors"
    settings = {"rounds": 8}  # noqa: RUF012


@pytest.mark.slow
class TestGraphSageExample(ModelContract):
    model = f"{EXAMPLES}/graphsage.py:GraphSage"
    settings = {"rounds": 5, "dimensions": 16}  # noqa: RUF012


@pytest.mark.slow
class TestSasRecExample(ModelContract):
    model = f"{EXAMPLES}/sasrec.py:SasRec"
    settings = {"rounds": 5, "dimensions": 16, "model-options": "layers=1, history-length=8"}  # noqa: RUF012


@pytest.mark.parametrize("example", ["graphsage.py", "sasrec.py"])
def test_an_example_learns_by_the_command_that_it_shows(example, small_data, fedrec):
    (command,) = re.findall(r"fedrec (train .*)", (EXAMPLES / example).read_text())
    words = [word.replace("examples", str(EXAMPLES)) for word in command.split()]
    brief = "--rounds=5", "--clients=3", "--dimensions=16", "--out=run"
    assert fedrec(*words, "--data", small_data, *brief).exit_code == 0
    assert load("run").metrics["auc"] > 0.6


def shared(run):
    arrays = RunFolder(run.path).read_model()
    return {name[7:]: array for name, array in arrays.items() if name.startswith("module/")}


def state_of(module):
    tensors = dict(module.named_parameters()) | dict(module.named_buffers())
    return {name: tensor.detach().clone() for name, tensor in tensors.items()}


def test_one_client_equals_a_plain_loop_step_for_step(small_data):
    steps = []

    class Watched(Awkward):
        def forward(self, user, item, item_features):
            if self.training and self.users.shape[1] > 10:  # not the trial on made-up rows
                steps.append((state_of(self), torch.get_rng_state(), (user, item, item_features)))
            return super().forward(user, item, item_features)

    settings = {"rounds": 3, "local_epochs": 2, "batch_size": 300, "weight_decay": 0.01}
    run = train(small_data, model=Watched, **BRIEF | settings | {"clients": 1})
    first, _, inputs = steps[0]
    plain = Awkward(first["users"].shape[1], len(first["items"])).float()
    plain(*inputs)
    with torch.no_grad():
        for name, tensor in [*plain.named_parameters(), *plain.named_buffers()]:
            tensor.copy_(first[name])
    assert len(steps) >= 12
    for number, (state, random_state, inputs) in enumerate(steps):
        if number % (len(steps) // 3) == 0:
            optimiser = torch.optim.AdamW(plain.parameters(), lr=0.01, weight_decay=0.01)
        torch.testing.assert_close(state, state_of(plain), atol=2e-5, rtol=1e-4)
        torch.set_rng_state(random_state)
        scores = plain(*inputs).reshape(-1, 3)
        optimiser.zero_grad()
        plain.loss(scores, torch.zeros(len(scores), dtype=torch.long)).backward()
        optimiser.step()
    for name in ("items", "heat", "seen", "frozen", "mix.0.weight", "mix.1.running_var"):
        np.testing.assert_allclose(shared(run)[name], state_of(plain)[name], atol=2e-5)
    assert not np.allclose(shared(run)["items"], first["items"], atol=0.01)


def test_an_epoch_has_each_training_row_once_and_negatives_that_the_user_lacks(small_data):
    lines = []

    class Watched(Factors):
        def forward(self, user, item):
            if self.training and self.users.num_embeddings > 10:
                lines.append(torch.stack([user, item], 1).reshape(-1, 5, 2))
            return super().forward(user, item)

    settings = {"clients": 1, "rounds": 1, "local_epochs": 1, "min_rating": "none"}
    train(small_data, model=Watched, split="none", min_item_users=1, **BRIEF | settings)
    lines = torch.cat(lines)
    positives = {tuple(pair) for pair in lines[:, 0].tolist()}
    rows = len(pd.read_csv(small_data / "interactions.csv"))
    assert 0.8 * rows < len(positives) == len(lines) < rows  # less the validation rows
    assert not positives & {tuple(pair) for pair in lines[:, 1:].flatten(0, 1).tolist()}


def test_users_rows_and_private_weights_stay_with_their_client(small_data):
    once, twice = (train(small_data, model=Awkward, **BRIEF | {"rounds": n}) for n in (1, 2))
    assert "users" not in shared(twice)
    moved = {n for n, a in shared(twice).items() if not np.array_equal(a, shared(once)[n])}
    assert {"items", "seen", "mix.1.running_mean"} <= moved
    assert not moved & {"head.weight", "frozen", "mix.1.num_batches_tracked"}
    for lists in (twice.recommend(k=3), twice.recommend(k=3, liked=["12"])):
        assert np.isfinite(lists["score"]).all()


def test_only_common_items_get_a_row_and_the_privacy_line_says_so(small_data):
    run = train(small_data, model=Factors, min_item_users=20, split="none", **BRIEF)
    users = pd.read_csv(small_data / "interactions.csv")["item"].value_counts()
    assert 0 < len(shared(run)["items.weight"]) <= (users >= 20).sum() < len(users)
    assert "not floored" in run.summary["floor"]["gap"]


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("torch_geometric.nn:LightGCN", "embedding_dim=8, num_layers=2"),
        ("torch_geometric.nn:GraphSAGE", "hidden-channels=8, num-layers=2"),
        (Pooled, ""),
        (Numbered, ""),
        (Weighted, ""),
    ],
)
def test_stock_modules_learn_and_score_each_user_alone(small_data, model, options):
    run = train(small_data, model=model, model_options=options, **BRIEF | {"rounds": 8})
    assert run.metrics["auc"] > 0.58
    everyone, alone = run.recommend(k=5), run.recommend("7", k=5)
    np.testing.assert_allclose(alone["score"], everyone[everyone["user"] == "7"]["score"], 1e-4)
    assert run.recommend("7", 3, liked="12", reasons=1)["because"].map(len).any()


def test_sites_end_with_the_simulation_s_model(small_data, fedrec, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "deployment")
    from sites import SiteGrid, model_of

    assert fedrec("partition", small_data, "sites", "--clients", 4).exit_code == 0
    brief = {"model": "modules:Awkward", "rounds": 2, "patience": 0, "clients": 4}
    SiteGrid(Path("sites").absolute()).train(**brief)
    train(small_data, out="simulated", progress=False, **brief)
    assert model_of() == model_of("simulated")


def test_weights_ratings_and_times_are_as_documented():
    item, starts = np.array([2, 0, 1, 1], np.int32), starts_of(np.array([3, 1]))
    rating, time = np.array([4, np.nan, 5, 3]), 1.7e9 + 86_400 * np.array([0, 2, 2.5, 9])
    rows = Histories(np.arange(2), np.zeros((2, 0)), starts, item, rating, 3, time=time)
    inputs = Inputs(replace(rows, strength=item + 2.0), np.eye(3), 3, torch.device("cpu"), 1)
    lines = np.array([[0, 1], [2, 4], [0, 0]])
    assert {name: t.tolist() for name, t in inputs.arguments(COLUMNS, *lines).items()} == {
        "history_weight": [[0, 4, 2], [0, 0, 3]],
        "history_rating": [[0, 4, 0], [0, 0, 3]],
        "history_time": [[0, -2, 0], [0, 0, 0]],
        "edge_weight": [4, 2, 3, 4, 2, 3, 3],  # the second user only receives
        "edge_rating": [4, 0, 5, 4, 0, 5, 3],
        "edge_time": [-2.5, -0.5, 0, -2.5, -0.5, 0, 0],
    }
    bare = Inputs(replace(rows, rating=None, time=None), np.eye(3), 3, torch.device("cpu"))
    assert bare.edge_weight.eq(1).all() and not (bare.edge_rating.any() or bare.edge_time.any())


def test_a_saved_run_scores_on_the_ratings_and_times_that_it_trained_on(small_data):
    seen = {True: set(), False: set()}

    class Watched(Weighted):
        def forward(self, edge_index, edge_weight, edge_rating, edge_time):
            if edge_index.shape[1] > 100:  # not the trial on made-up rows
                seen[self.training].add((bool(edge_rating.max() == 5), bool(edge_time.min() < 0)))
            return super().forward(edge_index, edge_weight, edge_rating, edge_time)

    run = train(small_data, model=Watched, split="none", **BRIEF)
    seen[False].clear()
    run.recommend("7")
    assert seen == {True: {(True, True)}, False: {(True, True)}}


def test_an_optional_edge_weight_keeps_its_default():
    assert Blueprint(LightGCN, {"embedding_dim": 8, "num_layers": 2}).columns == set()


def test_the_inputs_are_as_documented():
    item, features = np.array([2, 0, 1, 1], np.int32), np.array([[1], [0]], np.float32)
    rows = Histories(np.arange(2), features, starts_of(np.array([3, 1])), item, None, 3)
    inputs = Inputs(rows, np.eye(3, 2), 2, torch.device("cpu"))
    names = ("history", "edge_index", "edge_label_index", "x", "user_features", "item_features")
    lines = np.array([[0, 0, 1], [1, 3, 3], [0, 2, 1]])
    assert {name: t.tolist() for name, t in inputs.arguments(names, *lines).items()} == {
        "history": [[3, 2], [0, 1], [3, 3]],
        "edge_index": [[0, 0, 0, 1, 4, 2, 3, 3], [4, 2, 3, 3, 0, 0, 0, 1]],
        "edge_label_index": [[0, 0, 1], [2, 4, 3]],
        "x": [[1, 1, 0, 0, 0], [1, 0, 0, 0, 0], [0, 0, 1, 1, 0], [0, 0, 1, 0, 1], [0, 0, 1, 0, 0]],
        "user_features": [[1], [1], [0]],
        "item_features": [[1, 0], [0, 0], [0, 1]],
    }


@pytest.mark.parametrize(
    ("instance", "arguments"),
    [
        (Factors(943, 1682, 5), {"width": 5}),
        (Awkward(4, 9, 0.35), {"dropout": 0.35}),
        (LightGCN(99, 8, 2), {"embedding_dim": 8, "num_layers": 2}),
        (
            GraphSAGE(-1, 8, 3, dropout=0.1),
            {"hidden_channels": 8, "num_layers": 3, "out_channels": 8, "dropout": 0.1},
        ),
    ],
)
def test_an_instance_tells_its_arguments(instance, arguments):
    assert arguments_of(instance) == arguments


def test_an_instance_gives_its_weights_and_is_left_as_it_was(small_data):
    instance = Factors(5, len(pd.read_csv(small_data / "items.csv")), 3)
    before = copy.deepcopy(instance.state_dict())
    run = train(small_data, model=instance, learning_rate=1e-6, **BRIEF)
    learned = RunFolder(run.path).read_model()["items"]
    np.testing.assert_allclose(
        shared(run)["items.weight"], before["items.weight"][learned], atol=1e-4
    )
    torch.testing.assert_close(instance.state_dict(), before)
    pd.testing.assert_frame_equal(load(run.path).recommend(), run.recommend())


def test_an_instance_that_was_changed_afterwards_is_refused():
    instance = Factors(5, 9)
    instance.bias = nn.Embedding(9, 1, max_norm=1.0)
    with pytest.raises(FedrecError, match=r"self\.bias\.max_norm would differ"):
        arguments_of(instance)


class FixedUsers(Factors):
    def __init__(self, num_items):
        super().__init__(1000, num_items)
        nn.init.zeros_(self.users.weight)


class FixedItems(Factors):
    def __init__(self, num_users):
        super().__init__(num_users, 1000)


class Matrix(Factors):
    def __init__(self, num_users, num_items):
        super().__init__(num_users, num_items)
        self.cells = nn.Parameter(torch.zeros(num_users, num_items))


class Unsummed(Factors):
    def forward(self, user, item):
        return self.users(user) * self.items(item)


class Misnamed(Factors):
    def forward(self, u, i):
        return super().forward(u, i)


class Broken(Factors):
    def forward(self, user, item):
        return self.users(user) @ self.items(item)


class Secretive(Factors):
    private = ("haed",)


class Needy(Factors):
    def __init__(self, num_users, num_items, width):
        super().__init__(num_users, num_items, width)


@pytest.mark.parametrize(
    ("model", "settings", "cause"),
    [
        (FixedUsers, {}, "tells users apart.*would reach the server"),
        (FixedItems, {}, "tells items apart"),
        (Matrix, {}, r"Matrix\.cells must be a table"),
        (Unsummed, {}, r"one score for each pair.*gave \(2, 8\)"),
        (Misnamed, {}, "takes 'u'. It can have: user, "),
        (Broken, {}, r"RuntimeError.*test_module\.py, line"),
        (Secretive, {}, "names 'haed'"),
        (Needy, {}, "takes 'width'. Give it in model-options"),
        (Factors, {"model_options": "widht=3"}, "widht"),
        (Factors, {"model_options": "num_users=3"}, "num_users follows from the data"),
        (Factors, {"dimensions": 3}, "dimensions=3 would have no effect"),
        (Factors, {"learning_rate": 1e9}, "diverged"),
        ("dnn", {"learning_rate": 1e9, "min_item_users": 5}, "diverged"),
    ],
)
def test_what_cannot_work_is_refused_with_its_cause(small_data, model, settings, cause, caplog):
    with pytest.raises(FedrecError, match=cause):
        train(small_data, model=model, **BRIEF | settings)
    assert "Traceback" not in caplog.text


def test_dropout_is_the_same_on_any_number_of_threads(small_data, monkeypatch):
    def trained(threads):
        monkeypatch.setenv("OMP_NUM_THREADS", str(threads))
        run = train(small_data, model=Dropping, continue_from="none", batch_size=32, **BRIEF)
        return shared(run)["layer.1.weight"]

    np.testing.assert_allclose(trained(4), trained(1), atol=1e-4)


def test_checkpointing_is_refused(small_data):
    with pytest.raises(FedrecError, match="in its backward pass"):
        train(small_data, model=Dropping, model_options={"checkpointed": True}, **BRIEF)
