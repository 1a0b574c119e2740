import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from scipy import sparse

from fedrec_flwr.config import parse
from fedrec_flwr.data.histories import Histories, starts_of
from fedrec_flwr.data.sources.demo import generate
from fedrec_flwr.data.splits import HeldOut
from fedrec_flwr.models.descent import bag_product, sparse_product
from fedrec_flwr.models.graph import layers_training
from fedrec_flwr.models.registry import build_model, with_defaults
from fedrec_flwr.protocol import Reply, Request

DATA = generate(150, 120, 3000, seed=3)
SETTINGS = {"split": "none", "rounds": 0, "dimensions": 24}


def graph_of(folder):
    return {k[6:]: v for k, v in load_file(folder.model_file).items() if k.startswith("graph/")}


def scaled_matrix(items):
    rows = DATA.interactions
    matrix = np.zeros((150, 120))
    matrix[rows.user, rows.item] = 1
    matrix = matrix[:, items]
    return matrix.sum(1, keepdims=True) ** -0.42 * matrix * (matrix.sum(0) + 20) ** -0.42


@pytest.mark.parametrize(
    "partition",
    [{"clients": 3}, {"partition": "skewed"}, {"partition": "per-user"}, {"secure_sum": False}],
)
def test_any_partition_gives_the_centralised_graph(overheard, partition):
    central = graph_of(overheard(DATA, "central", clients=1, **SETTINGS)[0])
    federated = graph_of(overheard(DATA, "federated", **SETTINGS | partition)[0])
    assert (central["filter"] == federated["filter"]).all()
    ours, theirs = (g["basis"] * g["values"] @ g["basis"].T for g in (federated, central))
    assert np.abs(ours - theirs).max() < 1e-4 * np.abs(theirs).max()


def test_the_graph_holds_the_leading_eigenvectors(overheard):
    graph = graph_of(overheard(DATA, "run", **SETTINGS)[0])
    _, singular, vectors = np.linalg.svd(scaled_matrix(graph["items"]))
    assert graph["values"][:5] == pytest.approx(singular[:5] ** 2, rel=0.01)
    assert np.abs(np.diag(vectors[:5] @ graph["basis"][:, :5])).min() > 0.99


def test_one_exchange_equals_two_graph_convolutions_of_pyg(overheard):
    from torch_geometric.nn import LGConv

    message, _, reply = overheard(DATA, "run", **SETTINGS)[1][-2]
    request = Request.unpack(message.content)
    layout = request.upload_format
    received = layout.unflatten(layout.from_words(Reply.unpack(reply.content).uploads[0]))
    items, sent = (request.question.arrays[name] for name in ("items", "vectors"))
    matrix = scaled_matrix(items)
    scale = ((matrix > 0).sum(0)[:, None] + 20) ** -0.42
    user, item = np.nonzero(matrix)
    edges = torch.tensor(np.array([[*user, *item + 150], [*item + 150, *user]]))
    weights, layer = torch.tensor(np.tile(matrix[user, item], 2)), LGConv(normalize=False)
    nodes = torch.tensor(np.vstack([np.zeros((150, 24)), sent / scale]))
    expected = layer(layer(nodes, edges, weights), edges, weights)[150:].numpy()
    assert np.abs(received["spread"] * scale - expected).max() < 1e-5


def test_both_sparse_products_equal_the_dense_one():
    matrix = sparse.random_array((9, 30), density=0.1, dtype="f", rng=0).tocsr()
    dense = torch.randn(30, 4, generator=torch.Generator().manual_seed(0), requires_grad=True)
    expected = torch.tensor(matrix.toarray()) @ dense
    gradient = torch.autograd.grad(expected.square().sum(), dense)[0]
    for product in (sparse_product, bag_product):
        result = product(matrix, dense)
        assert torch.allclose(result, expected, atol=1e-6)
        assert torch.allclose(
            torch.autograd.grad(result.square().sum(), dense)[0], gradient, atol=1e-5
        )


@pytest.mark.parametrize(("items", "tolerance"), [(50, 1e-5), (20_000, 0.02)])
def test_the_ranking_loss_is_a_softmax_over_unseen_items(items, tolerance):
    def users(*lists):
        item = np.array([one for part in lists for one in part], np.int32)
        starts = starts_of(np.array([len(part) for part in lists]))
        return Histories(np.arange(3), np.zeros((3, 0)), starts, item, None, items)

    rows = HeldOut(users([1, 2], [], [4]), users([3], [5, 6], []))
    draw = torch.Generator().manual_seed(0)
    vectors = torch.randn(3, 4, generator=draw, requires_grad=True)
    weights = {"embedding": torch.randn(items, 4, generator=draw) / 3, "bias": torch.zeros(items)}
    ours = layers_training.ranking_loss(
        vectors, weights, rows, np.zeros((items, 0)), np.random.default_rng(0)
    )
    logits = vectors @ weights["embedding"].T
    logits[0, [1, 2]] = -torch.inf
    chances = logits.log_softmax(1)
    expected = -(chances[0, 3] + chances[1, [5, 6]].mean()) / 2
    assert ours.item() == pytest.approx(expected.item(), rel=tolerance)
    gradients = (torch.autograd.grad(loss, vectors)[0] for loss in (ours, expected))
    assert torch.allclose(*gradients, atol=tolerance)


@pytest.mark.parametrize("model", ["gcn", "dnn"])
def test_the_first_weights_ignore_the_signs_of_the_eigenvectors(model):
    generator = np.random.default_rng(0)
    basis = generator.normal(size=(120, 24)).astype(np.float32)
    built = build_model(with_defaults(parse({"model": model})), DATA.public)
    one, other = (
        built.initial_weights({"items": np.arange(120), "counts": np.ones(120), "graph/basis": b})
        for b in (basis, basis * generator.choice([-1, 1], 24))
    )
    assert all(np.array_equal(one[name], other[name]) for name in one)
