"""Every gradient that is derived by hand, against autograd on the plain formula."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from fedrec_flwr.config import parse
from fedrec_flwr.data.client import ClientData
from fedrec_flwr.data.histories import Histories
from fedrec_flwr.data.sources.demo import generate
from fedrec_flwr.data.splits import HeldOut
from fedrec_flwr.models.base import Round
from fedrec_flwr.models.networks.embedding import _HiddenRows
from fedrec_flwr.models.networks.pair_math import sum_in_pieces
from fedrec_flwr.models.networks.pair_network import Dense
from fedrec_flwr.models.private import sketch
from fedrec_flwr.models.private.dnn import PrivateDnn
from fedrec_flwr.models.private.gcn import PrivateGcn
from fedrec_flwr.models.tensors import sparse_product

DATA = generate(12, 30, 150, seed=2)
USERS = Histories.of(DATA, 0, False, None)
seeds = st.integers(0, 999)


def leaf(generator, *shape):
    return torch.tensor(generator.normal(size=shape), dtype=torch.float32, requires_grad=True)


def assert_same_with_gradient(ours, theirs, *leaves):
    """Times 3, since a backward pass must also scale by what comes in."""
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)
    gradients = [torch.autograd.grad(3 * value, leaves) for value in (ours, theirs)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def downhill(weights, row):
    """For the error of rebuilding a row. Oja's rule moves the embedding as the decoder alone."""
    leaves = {name: torch.tensor(array, requires_grad=True) for name, array in weights.items()}
    vector = row @ leaves["embedding"].detach()
    if "hidden" in leaves:
        vector = vector + (vector @ leaves["hidden"]).relu() @ leaves["output"]
    error = (row - vector @ leaves["embedding"].T).square().sum() / 2
    return torch.cat([g.ravel() for g in torch.autograd.grad(-error, list(leaves.values()))])


@pytest.mark.parametrize("kind", [PrivateGcn, PrivateDnn])
@pytest.mark.parametrize(("mechanism", "norm"), [("gaussian", 2), ("laplace", 1)])
@settings(max_examples=5)
@given(seeds)
def test_a_private_update_sums_each_user_s_gradient_at_length_one(kind, mechanism, norm, seed):
    generator = np.random.default_rng(seed)
    model = kind(parse({"epsilon": 1, "mechanism": mechanism, "dimensions": 5}), DATA.public)
    fixed = {"items": np.arange(30), "counts": USERS.per_item() + 1}
    weights = {
        name: generator.normal(0, 0.3, array.shape).astype(np.float32)
        for name, array in model.initial_weights(fixed).items()
    }
    ours = model.bounded_update(Round(1, fixed, weights, {}, ClientData(USERS, 0), {}))
    rows = torch.nn.functional.normalize(torch.tensor(sketch.taste(USERS, fixed)[0]))
    each = torch.stack([downhill(weights, row) for row in rows])
    theirs = torch.nn.functional.normalize(each, norm).sum(0).numpy()
    flat = np.concatenate([ours[name].ravel() for name in weights])
    # The model stays a thousandth under length 1.
    np.testing.assert_allclose(flat, theirs, atol=2e-3 * abs(theirs).max())


@given(seeds)
def test_the_loss_on_hidden_rows_is_a_cross_entropy_without_the_shown_ones(seed):
    generator = np.random.default_rng(seed)
    hidden = (generator.random(len(USERS.item)) < 0.3) & (USERS.user != 0)
    rows, logits = HeldOut(USERS.keep(~hidden), USERS.keep(hidden)), leaf(generator, 12, 30)
    shown, wanted = (torch.tensor(part.matrix().toarray()) for part in (rows.known, rows.hidden))
    tested = wanted.sum(1) > 0
    theirs = torch.nn.functional.cross_entropy(
        logits.masked_fill(shown > 0, -1e9)[tested],
        torch.nn.functional.normalize(wanted[tested], 1),
    )
    assert_same_with_gradient(_HiddenRows.apply(logits.clone(), rows), theirs, logits)


@given(seeds)
def test_a_sparse_product_is_the_dense_one(seed):
    generator = np.random.default_rng(seed)
    matrix, table = USERS.matrix(generator.normal(size=len(USERS.item))), leaf(generator, 30, 4)
    products = sparse_product(matrix, table), torch.tensor(matrix.toarray()) @ table
    assert_same_with_gradient(*(product.sin().sum() for product in products), table)


@given(seeds)
def test_a_sum_in_pieces_is_the_whole_sum(seed):
    generator = np.random.default_rng(seed)
    a, module = leaf(generator, 3, 4), Dense(4, 2, generator)

    def parts(rows, unused):
        return (module(row).tanh().sum() for row in rows)

    for _ in range(2):  # the second must not add to the first one's gradients
        ours = sum_in_pieces(parts, [a.sin(), a + 1], module)
        assert_same_with_gradient(ours, module(a.sin()).tanh().sum(), a, *module.parameters())
