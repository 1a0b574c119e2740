"""The blend and the ranker, against torch, PyG, scipy and scoring without each row."""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, sparse, special

import fedrec_flwr
from fedrec_flwr.models import parts
from fedrec_flwr.models.base import Census
from fedrec_flwr.models.graph.content_likeness import common_terms
from fedrec_flwr.models.graph.description import Description
from fedrec_flwr.models.networks.gcn import Ranker
from fedrec_flwr.models.parts import registry
from fedrec_flwr.models.parts.base import entries_at
from fedrec_flwr.models.two_stage.blend import Blend
from fedrec_flwr.models.two_stage.forward import NumpyRanker
from fedrec_flwr.models.two_stage.ranker_training import initial_weights
from fedrec_flwr.models.two_stage.shortlists import Shortlists
from fedrec_flwr.models.two_stage.subgraphs import Subgraphs
from fedrec_flwr.models.two_stage.trust import ranker_trust
from fedrec_flwr.runs.list_maker import ListMaker
from fedrec_flwr.runs.query import Query
from fedrec_flwr.runs.reasons import rescored_effects
from fedrec_flwr.runs.text import LEFT_OUT, describe_run

seeds = st.integers(0, 999)


def random_ranker(seed, edge_features=4):
    generator = np.random.default_rng(seed)
    module, shapes = (
        Ranker(6, 3, edge_features, 2),
        [(5, 7, 6), (5, 3), (5, edge_features, 4, 7)],
    )
    for parameter in module.parameters():
        parameter.data = torch.tensor(generator.normal(size=parameter.shape), dtype=torch.float32)
    arrays = [generator.normal(size=shape).astype("f") for shape in [*shapes, (5, 4, 2)]]
    return module, Subgraphs(*arrays, np.arange(4) < generator.integers(1, 5, (5, 1)))


@given(seeds, st.sampled_from([0, 4]))
@settings(max_examples=10)
def test_numpy_gives_the_modules_corrections_and_slopes(seed, edge_features):
    module, subgraphs = random_ranker(seed, edge_features)
    candidates, *others = map(torch.tensor, subgraphs)
    expected = module(candidates.requires_grad_(), *others)
    ours = NumpyRanker(initial_weights(module))
    assert ours(subgraphs) == pytest.approx(expected.detach().numpy(), abs=1e-3)
    slopes = torch.autograd.grad(expected.sum(), candidates)[0].numpy()
    assert np.isclose(ours.slopes(subgraphs), slopes, atol=1e-3).mean() > 0.95  # a ReLU may tip


def test_the_convolution_is_pygs_message_passing():
    from torch_geometric.nn import MessagePassing
    from torch_geometric.utils import softmax

    module, subgraphs = random_ranker(0)
    dense, (_, _, edges, sources, present) = module.convolution, map(torch.tensor, subgraphs)

    class Convolution(MessagePassing):
        def forward(self, rows, edge_index, edge_attr):
            return self.propagate(edge_index, x=(rows, None), edge_attr=edge_attr, size=(20, 35))

        def message(self, x_j, edge_attr, index, size_i):
            attention = softmax(dense.attention(x_j), index, num_nodes=size_i)
            return attention * (dense.edge(edge_attr) + dense.source(x_j)).relu()

    user, row, candidate = present[:, :, None].expand(-1, -1, 7).nonzero().T
    edge_index = torch.stack([4 * user + row, 7 * user + candidate])
    theirs = Convolution()(sources.flatten(0, 1), edge_index, edges[user, :, row, candidate])
    assert torch.allclose(dense(edges, sources, present).flatten(0, 1), theirs, atol=1e-4)


@given(seeds)
def test_sparse_entries_are_found_in_each_users_own_columns(seed):
    generator = np.random.default_rng(seed)
    starts = np.append(0, np.cumsum(generator.integers(0, 4, 5)))
    user, columns = np.repeat(np.arange(5), np.diff(starts)), generator.integers(0, 9, (5, 3))
    rows, targets = (
        (generator.random((count, 9)) * (generator.random((count, 9)) < 0.4)).astype("f")
        for count in (starts[-1], 15)
    )
    found = entries_at(sparse.csr_array(rows), starts, columns)
    assert (found == np.take_along_axis(rows, columns[user], 1)).all()
    products = common_terms(sparse.csr_array(targets), sparse.csr_array(rows), 3, starts)
    expected = np.einsum("rt,rkt->rk", rows, targets.reshape(5, 3, 9)[user])
    assert products == pytest.approx(expected, abs=1e-5)


def two_kinds_of_user(users=900, items=200):
    """Short histories walk on from their last item. Long ones turn back to their last but one."""
    generator, rows = np.random.default_rng(0), []
    for user in range(users):
        walk = generator.integers(items, size=2).tolist()
        for _ in range(12 if user % 2 else 3):
            walk.append((walk[-1 - user % 2] + int(generator.integers(1, 4))) % items)
        rows += [(f"u{user}", f"i{item}", place) for place, item in enumerate(walk)]
    return pd.DataFrame(rows, columns=["user", "item", "timestamp"])


def train(out, **values):
    values = {"split": "leave-one-out", "clients": 3, "train_alone": False} | values
    two_kinds_of_user().to_csv(data := f"{out}.csv", index=False)
    return fedrec_flwr.train(data, out=out, progress=False, **values)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train(tmp_path_factory.mktemp("ranker") / "run", rounds=8)


def test_fedavg_learns_what_no_blend_can(run):
    summary = run.summary
    assert summary["metrics"]["ndcg@10"] > 1.05 * summary["metrics-before-fedavg"]["ndcg@10"]
    assert not summary["fedavg-left-out"] and LEFT_OUT not in describe_run(summary, run.path)
    weights = [a for name, a in ListMaker.open(run.path).arrays.items() if "ranker." in name]
    assert sum(array.size for array in weights) < 2000


def test_a_run_says_that_random_weights_were_left_out():
    Path("noise.py").write_text(
        "import numpy as np\nfrom flwr.app import Array, ArrayRecord\n"
        "from strategies import WeightedFedAvg\n\n"
        "class Noise(WeightedFedAvg):\n"
        "    def aggregate_train(self, number, replies):\n"
        "        arrays, metrics = super().aggregate_train(number, replies)\n"
        "        draw = np.random.default_rng(number).standard_normal\n"
        "        noise = {n: Array(draw(a.shape, 'f')) for n, a in arrays.items()}\n"
        "        return ArrayRecord(noise), metrics\n"
    )
    run = train("run", strategy="noise.py:Noise", secure_sum=False, rounds=2)
    assert LEFT_OUT in describe_run(run.summary, run.path)
    assert run.summary["metrics"]["ndcg@10"] == run.summary["metrics-before-fedavg"]["ndcg@10"]


def test_the_ranker_orders_the_blends_candidates_and_the_rest_stays_in_order(run):
    stored = ListMaker.open(run.path)
    blend = replace(stored, arrays=stored.arrays | {"uses-ranker": np.zeros(1, int)})
    ranked, blended = (one.lists(np.arange(20), [Query(170)] * 20) for one in (stored, blend))
    assert (np.diff(ranked.scores) <= 0).all() and (ranked.items != blended.items).any()
    assert (np.sort(ranked.items[:, :128]) == np.sort(blended.items[:, :128])).all()
    assert (ranked.items[:, 128:] == blended.items[:, 128:]).mean() > 0.9  # but for ties
    allowed = np.arange(200) % 3 == 0
    filtered = stored.lists(np.arange(1), [Query(30, allowed=allowed)]).items[0]
    assert filtered.tolist() == [item for item in ranked.items[0] if allowed[item]][:30]
    assert len(run.recommend(liked=["i5", "i7"], k=10, reasons=1)) == 10


def test_reasons_through_the_ranker_are_the_rows_that_matter_most(run):
    stored, users = ListMaker.open(run.path), np.arange(40)
    rows, lists = stored.known.rows.of_users(users), stored.lists(users, [Query(3, 1)] * 40)
    effects, right = rescored_effects(stored.shared, rows, lists.items), []
    for user in users:
        own = slice(*rows.starts[user : user + 2])
        leading = rows.item[own][np.argsort(-effects[:, own])[:, :2]]
        right += (leading == lists.because[user]).any(axis=1).tolist()
    assert np.mean(right) > 0.9


def with_random_ranker(run, seed):
    """Its slopes differ from item to item, and a row moves all candidates' corrections."""
    stored, generator = ListMaker.open(run.path), np.random.default_rng(seed)
    ranker = {
        name: generator.normal(0, 0.3, array.shape).astype("f")
        for name, array in stored.arrays.items()
        if name.startswith("ranker.")
    }
    return replace(stored, arrays=stored.arrays | ranker)


def effects_with(stored, changed):
    """On the items of some users' lists, of the model with these arrays in place of its own."""
    users = np.arange(20)
    rows, items = stored.known.rows.of_users(users), stored.lists(users, [Query(3)] * 20).items
    return replace(stored, arrays=stored.arrays | changed).shared.explained(rows, {})[1](items)


@pytest.mark.parametrize("seed", range(3))
def test_reasons_depend_on_neither_the_lists_length_nor_who_else_asks(run, seed):
    stored, users = with_random_ranker(run, seed), np.arange(40)
    together = stored.lists(users, [Query(20, 3)] * 40).because[:, :3]
    alone = np.vstack([stored.lists(user, [Query(3, 3)]).because for user in users[:, None]])
    assert (alone == together).all(axis=2).mean() > 0.98  # but for ties


def test_a_correction_that_all_candidates_get_alike_is_no_reason(run):
    stored = with_random_ranker(run, 0)
    features = len(stored.shared.description.ranker.signals) + 1
    blind = {"ranker.convolution.edge.weight": 0 * stored.arrays["ranker.convolution.edge.weight"]}
    for name in ("ranker.hidden.weight", "ranker.skip.weight"):
        blind[name] = stored.arrays[name].copy()
        blind[name][:, :features] = 0
    of_the_blend = effects_with(stored, {"uses-ranker": np.array(0)})
    assert of_the_blend.max() > 0.1
    assert effects_with(stored, blind) == pytest.approx(of_the_blend, abs=1e-4)


def test_a_light_signal_adds_its_share_to_the_reasons(run):
    stored = ListMaker.open(run.path)

    def of_blend(**weights):
        row = [weights.get(name, 0) for name in stored.shared.description.signals]
        return effects_with(stored, {"blend": np.array([row] * 2, "f"), "uses-ranker": np.array(0)})

    assert (light := of_blend(forward=0.2)).max() > 0.01
    assert of_blend(middle=1, forward=0.2) == pytest.approx(of_blend(middle=1) + light, abs=1e-4)


def test_the_newest_rows_effect_on_the_latest_step_is_that_of_scoring_without_it(run):
    stored, users = ListMaker.open(run.path), np.arange(20)
    row = [name == "latest" for name in stored.shared.description.signals]
    alone = {"blend": np.array([row] * 2, "f"), "uses-ranker": np.array(0)}
    rows, items = stored.known.rows.of_users(users), stored.lists(users, [Query(3)] * 20).items
    exact = rescored_effects(replace(stored, arrays=stored.arrays | alone).shared, rows, items)
    newest = rows.liked.age == 0
    assert effects_with(stored, alone)[:, newest] == pytest.approx(exact[:, newest], abs=1e-3)


def test_the_clients_quadratics_give_the_pooled_softmax_fit(run):
    generator, names = np.random.default_rng(0), ["middle", "fine", "forward", "popularity"]
    blend = Blend(ListMaker.open(run.path).shared.signals, names, "temporal")
    features = generator.normal(size=(1200, 30, 4)).astype(np.float32)
    chosen = (features[:, :, :3].sum(axis=2) / 2 + generator.gumbel(size=(1200, 30))).argmax(axis=1)
    targets = np.eye(30, dtype=np.float32)[chosen]
    everyone = Shortlists(features, 0 * targets, targets, np.ones(1200), None, None)
    uploads = [blend.quadratic(everyone, np.arange(1200) % 4 == client) for client in range(4)]
    ours = blend.choices({name: sum(part[name] for part in uploads) for name in uploads[0]})[0]

    def loss(weights):
        return -(targets * special.log_softmax(features @ weights, axis=1)).sum()

    assert ours == pytest.approx(optimize.minimize(loss, np.zeros(4)).x, abs=0.03)


def test_a_part_is_one_file_and_one_line_and_older_models_still_load(
    run, block, monkeypatch, tmp_path
):
    before = run.recommend(["u1", "u2"], 20)
    (tmp_path / "firsts.py").write_text(block("changing.md", "python", "class Firsts"))
    monkeypatch.setattr(parts, "__path__", [*parts.__path__, str(tmp_path)])
    monkeypatch.setattr(registry, "PARTS", ["firsts:Firsts", *registry.PARTS])
    monkeypatch.delitem(sys.modules, f"{parts.__name__}.firsts", raising=False)
    stored = ListMaker.open(train("new", rounds=1).path)
    description = Description.of(stored.arrays)
    assert description.signals[0] == description.ranker.signals[0] == "firsts"
    opened = stored.arrays["graph/firsts"]
    assert 600 < opened.sum() <= 900 and opened[opened > 0].min() == 3
    assert fedrec_flwr.load(run.path).recommend(["u1", "u2"], 20).equals(before)


def test_a_users_module_takes_the_rankers_place():
    manual = (Path(__file__).parents[2] / "docs/writing-a-model.md").read_text()
    Path("pooled.py").write_text(manual.partition("`pooled.py`")[2].split("```")[1][6:])
    run = train("run", model="pooled.py:Pooled", rounds=6)
    summary = run.summary
    assert summary["metrics"]["ndcg@10"] > 1.05 * summary["metrics-before-fedavg"]["ndcg@10"]
    assert run.recommend("u1", 3, reasons=1)["because"].map(len).all()


@pytest.mark.parametrize(("items", "each", "trust"), [(900, 3, 0.9), (10, 270, 0.25), (0, 0, 0.9)])
def test_users_who_chose_the_same_items_are_few_examples(items, each, trust):
    counts = np.full(1000, 5.0)
    census = Census(3000, 9000, counts, counts + each * (np.arange(1000) < items))
    assert ranker_trust(2700, census) == trust
