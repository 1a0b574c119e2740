"""The baselines' arithmetic, against PyG's stock layers and the papers' formulas."""

import itertools
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import binary_cross_entropy_with_logits, leaky_relu, logsigmoid, normalize
from torch_geometric.nn import GCNConv, LGConv, LightGCN

from fedrec_flwr.config import parse
from fedrec_flwr.data.histories import Histories, starts_of
from fedrec_flwr.data.sources.demo import generate
from fedrec_flwr.models.networks import deepfm, pair_math, pair_sampling
from fedrec_flwr.models.networks.lightgcn import LightGcn
from fedrec_flwr.models.networks.local_graph import LocalGraph
from fedrec_flwr.models.networks.ngcf import Ngcf
from fedrec_flwr.models.networks.pair_model import Step
from fedrec_flwr.models.networks.pair_network import Nodes, array_name
from fedrec_flwr.models.networks.pair_sampling import Sampler
from fedrec_flwr.models.networks.paper_gcn import PaperGcn
from fedrec_flwr.models.registry import build_model, with_defaults
from fedrec_flwr.models.tensors import bag_product

DATA = generate(30, 40, 400, seed=2)
USERS = Histories.of(DATA, 0, False, None)
NODES = Nodes(USERS, DATA.public.catalogue.features)
ENDS = np.array([USERS.user, USERS.item + 30], np.int64)
EDGES = torch.tensor(np.hstack([ENDS, ENDS[::-1]]))


def noise(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(0))


def encoded(kind):
    """A model's weights, and the vectors that it makes of all nodes."""
    model = kind(parse({"dimensions": 8}), DATA.public)
    network = model.loaded(model.initial_weights({"items": np.arange(40)}))
    weights = {array_name(name): tensor for name, tensor in network.named_parameters()}
    table = weights["table"] = noise(70, 8).requires_grad_()
    return weights, torch.cat(network(table[:30], table[30:], NODES, None))


@pytest.mark.parametrize("as_on_a_gpu", [False, True])
def test_lightgcn_is_pyg_s_in_value_and_gradient(as_on_a_gpu, monkeypatch):
    if as_on_a_gpu:
        monkeypatch.setattr(LocalGraph, "neighbours", lambda g, x: bag_product(g.matrix, x))
    weights, ours = encoded(LightGcn)
    stock = LightGCN(70, 8, 3)
    stock.embedding.weight.data = weights["table"].detach()
    theirs = stock.get_embedding(EDGES)
    (ours.square().sum() + theirs.square().sum()).backward()
    assert torch.allclose(ours, theirs, atol=1e-6)
    assert torch.allclose(weights["table"].grad, stock.embedding.weight.grad, atol=1e-6)


def test_the_sum_over_neighbours_is_pyg_s():
    table = noise(70, 8).requires_grad_()
    sums = NODES.graph.neighbours(table), LGConv()(table, EDGES)
    with_gradients = [(s, *torch.autograd.grad(s.sin().sum(), table)) for s in sums]
    torch.testing.assert_close(*with_gradients, atol=1e-5, rtol=1e-5)


PERCEPTRON = "layer-0/user layer-0/item layer-0/bias layer-1/weight layer-1/bias"


@pytest.mark.parametrize(
    ("model", "names"),
    [
        ("lightgcn", "item"),
        ("ngcf", "item sum-0 sum-1 sum-2 product-0 product-1 product-2"),
        ("paper-gcn", f"{PERCEPTRON} gcn-0/weight gcn-0/bias gcn-1/weight gcn-1/bias"),
        ("paper-dnn", f"item {PERCEPTRON} layer-2/weight layer-2/bias"),
        ("deepfm", f"item {PERCEPTRON} layer-2/weight layer-2/bias FIELDS"),
        ("fedrkg", "item entity relation weight bias"),
    ],
)
def test_arrays_have_the_names_under_which_earlier_releases_saved_them(model, names):
    sides = {"user": DATA.public.schema.user_attributes, "item": DATA.public.catalogue.attributes}
    fields = " ".join(f"{side}-field-{n}" for side in sides for n in range(len(sides[side])))
    fixed = {"items": np.arange(40), "entities": np.array([2]), "relations": np.array([1])}
    built = build_model(with_defaults(parse({"model": model})), DATA.public)
    assert set(built.initial_weights(fixed)) == set(names.replace("FIELDS", fields).split())


def test_ngcf_sums_its_paper_s_messages():
    weights, ours = encoded(Ngcf)
    layers, degree = [weights["table"]], torch.bincount(EDGES[0], minlength=70)
    for depth in range(3):
        own, first, second = layers[-1], weights[f"sum-{depth}"], weights[f"product-{depth}"]
        totals = list(own @ first)
        for source, target in EDGES.T:
            message = own[source] @ first + (own[source] * own[target]) @ second
            totals[target] = totals[target] + message / (degree[source] * degree[target]).sqrt()
        layers.append(leaky_relu(torch.stack(totals), 0.2))
    assert torch.allclose(ours, torch.cat([layers[0], *map(normalize, layers[1:])], 1), atol=1e-5)


@pytest.mark.parametrize("as_on_a_gpu", [False, True])
def test_paper_gcn_is_two_stock_layers_on_padded_attributes(as_on_a_gpu, monkeypatch):
    if as_on_a_gpu:
        monkeypatch.setattr(LocalGraph, "edges", LocalGraph.edge_list)
    weights, ours = encoded(PaperGcn)
    nodes = torch.zeros(70, len(weights["gcn-0/weight"]))
    nodes[:30, : USERS.features.shape[1]] = torch.tensor(USERS.features)
    nodes[30:, : NODES.item_features.shape[1]] = torch.tensor(NODES.item_features)
    for depth in (0, 1):
        layer = GCNConv(nodes.shape[1], 8)
        layer.lin.weight.data = weights[f"gcn-{depth}/weight"].T
        nodes = layer(nodes.relu() if depth else nodes, EDGES)
    first_layer = torch.cat([weights["layer-0/user"], weights["layer-0/item"]])
    assert torch.allclose(ours[3] + ours[35], nodes[[3, 35]].flatten() @ first_layer, atol=1e-5)


def test_the_factorisation_machine_sums_all_pairs_of_fields():
    fields = noise(1, 5, 7)
    (users, of_users), (items, of_items) = map(deepfm._machine, fields.split([2, 3], 1))
    pairs = sum(a[:-1] @ b[:-1] for a, b in itertools.combinations(fields[0], 2))
    ours = (users * items).sum() + of_users + of_items
    assert torch.allclose(ours, pairs + fields[..., -1].sum(), atol=1e-5)


def test_deepfm_trains_on_the_logits_that_it_scores_by():
    model = deepfm.DeepFm(parse({"dimensions": 8}), DATA.public)
    network = model.loaded(model.initial_weights({"items": np.arange(40)}))
    users, items = network(*noise(70, 9).split([30, 40]), NODES, None)
    (batch,) = Sampler(USERS).epoch(400, 2, np.random.default_rng(0))
    logits = network.match(users[:, None], items)[batch.user[:, None], batch.items]
    ours = model.loss(network, users, items, Step(None, USERS, batch, None))
    assert torch.allclose(ours, pair_math.pointwise_loss(logits))


@pytest.mark.parametrize("dense", [0, 64])
def test_the_quick_products_and_squares_are_the_plain_ones(dense, monkeypatch):
    monkeypatch.setattr(pair_math, "_DENSE", dense)
    table = noise(70, 8).requires_grad_()
    users, items, chosen = table[:30], table[30:], np.column_stack([USERS.item, USERS.item[::-1]])
    ours = pair_math.dot_products(users, items, USERS.user, chosen).sin().sum()
    ours = ours + pair_math.squared_norms(items, chosen) / 9
    theirs = (users[USERS.user, None] * items[chosen]).sum(-1).sin().sum()
    theirs = theirs + items[chosen].square().sum() / 9
    with_gradients = [(value, *torch.autograd.grad(value, table)) for value in (ours, theirs)]
    torch.testing.assert_close(*with_gradients, atol=1e-4, rtol=1e-4)


def test_the_losses_are_torch_s():
    logits, labels = noise(9, 3), torch.tensor([1.0, 0, 0]).expand(9, 3)
    weighted = binary_cross_entropy_with_logits(logits, labels, pos_weight=torch.tensor(2.0))
    assert torch.allclose(pair_math.pointwise_loss(logits, 2.0), weighted)
    ranked = -logsigmoid(logits[:, :1] - logits[:, 1:]).mean()
    assert torch.allclose(pair_math.pairwise_loss(logits), ranked)


@given(st.lists(st.lists(st.integers(0, 6), unique=True, max_size=6), min_size=1, max_size=5))
def test_negatives_are_uniform_over_the_items_that_a_user_lacks(lists):
    item = np.array([one for part in lists for one in part], np.int32)
    starts = starts_of(np.array([len(part) for part in lists]))
    users = Histories(np.arange(len(lists)), np.zeros((len(lists), 0)), starts, item, None, 7)
    evenly = np.tile((np.arange(420) + 0.5) / 420, (len(item), 1))
    by_table = Sampler(users).with_negatives(evenly)
    with mock.patch.object(pair_sampling, "_TABLE", 0):
        np.testing.assert_array_equal(Sampler(users).with_negatives(evenly), by_table)
    for user, drawn in zip(users.user, by_table, strict=True):
        values, counts = np.unique(drawn[1:], return_counts=True)
        assert set(values) == set(range(7)) - set(lists[user]) and len(set(counts)) == 1
