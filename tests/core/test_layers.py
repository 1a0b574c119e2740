import numpy as np
import pytest
import torch
from scipy import sparse

from fedrec_flwr.config import parse
from fedrec_flwr.data.histories import Histories, starts_of
from fedrec_flwr.data.sources.demo import generate
from fedrec_flwr.data.splits import HeldOut
from fedrec_flwr.models.networks.embedding import ranking_loss
from fedrec_flwr.models.registry import build_model, with_defaults
from fedrec_flwr.models.tensors import bag_product, sparse_product

DATA = generate(150, 120, 3000, seed=3)


def test_both_sparse_products_equal_the_dense_one():
    matrix = sparse.random_array((9, 30), density=0.1, dtype="f", random_state=0).tocsr()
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
    ours = ranking_loss(vectors, weights, rows, np.zeros((items, 0)), np.random.default_rng(0))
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
    fixed = {"items": np.arange(120), "graph/items": np.arange(120), "counts": np.ones(120)}
    one, other = (
        built.embedding.initial_weights(fixed | {"graph/basis": b})
        for b in (basis, basis * generator.choice([-1, 1], 24))
    )
    assert all(np.array_equal(one[name], other[name]) for name in one)
