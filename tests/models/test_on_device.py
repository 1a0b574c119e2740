"""FedMF, FedNCF and PFedRec, against autograd on their papers' formulas."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.functional import binary_cross_entropy_with_logits

from fedrec_flwr import train
from fedrec_flwr.config import parse
from fedrec_flwr.data.client import ClientData
from fedrec_flwr.data.histories import Histories
from fedrec_flwr.data.sources.demo import generate
from fedrec_flwr.models.base import Round
from fedrec_flwr.models.on_device.model import Copy
from fedrec_flwr.models.registry import build_model, with_defaults
from fedrec_flwr.runs.folder import RunFolder

DATA = generate(12, 60, 170, seed=2)
USERS = Histories.of(DATA, 0, False, None)


def squared_error(user, rows, layers, labels):
    return (rows @ user - labels).square().sum() / 2


def score_function(user, rows, layers, labels):
    return binary_cross_entropy_with_logits(rows @ user[:-1] + user[-1], labels, reduction="sum")


def neumf(user, rows, layers, labels):
    (gmf_user, mlp_user), (gmf_items, mlp_items) = user.chunk(2), rows.chunk(2, 1)
    *hidden, last = (layers[str(depth)] for depth in range(len(layers) - 1))
    deep = torch.cat([mlp_user.expand_as(mlp_items), mlp_items], 1)
    for layer in hidden:
        deep = (deep @ layer[:-1] + layer[-1]).relu()
    fused = torch.cat([gmf_user * gmf_items, deep], 1)
    logits = fused @ torch.cat([layers["factors"], last[:-1, 0]]) + last[-1, 0]
    return binary_cross_entropy_with_logits(logits, labels, reduction="sum")


LOSSES = {"fedmf": squared_error, "pfedrec": score_function, "fedncf": neumf}


def model_of(name, **settings):
    return build_model(
        with_defaults(parse({"model": name, "dimensions": 4}, settings)), DATA.public
    )


@pytest.mark.parametrize("name", LOSSES)
@settings(max_examples=10)
@given(st.integers(0, 999))
def test_the_gradients_are_autograd_s(name, seed):
    generator, model = np.random.default_rng(seed), model_of(name)
    layers = {
        n: generator.normal(0, 0.5, a.shape) for n, a in model.initial_layers(generator).items()
    }
    user, rows = generator.normal(size=model.widths[0]), generator.normal(size=(9, model.widths[1]))
    labels = generator.integers(2, size=9).astype(float)
    leaves = [torch.tensor(array, requires_grad=True) for array in (user, rows, *layers.values())]
    named = dict(zip(layers, leaves[2:], strict=True))
    theirs = LOSSES[name](*leaves[:2], named, torch.tensor(labels))
    loss, ours = model.gradient(Copy(user, rows, layers), labels)
    assert loss == pytest.approx(theirs.item())
    found = [ours.user, ours.rows, *(ours.layers[name] for name in layers)]
    for one, other in zip(found, torch.autograd.grad(theirs, leaves), strict=True):
        np.testing.assert_allclose(one, other, atol=1e-9)
    np.testing.assert_allclose(model.user_gradient(Copy(user, rows, layers), labels), ours.user)


@pytest.mark.parametrize("pull", [0.0, 0.3])
def test_pfedrec_steps_its_score_function_and_then_the_items(pull):
    model, user = (
        model_of("pfedrec", batch_size=5, learning_rate=0.5, weight_decay=0.01),
        USERS.of_users(np.array([3])),
    )
    fixed = {"items": np.arange(60)}
    weights = model.initial_weights(fixed)
    trained = model.train(Round(1, fixed, weights, {}, ClientData(user, 0), {"proximal-mu": pull}))
    items, labels = map(torch.tensor, model.examples(user, 0, 1))
    start = torch.tensor(weights["item"])
    table, own = start.clone(), torch.zeros(5, requires_grad=True)
    optimiser = torch.optim.SGD([own], model.config.learning_rate, weight_decay=0.01)
    assert len(items) % 5 == 0 < len(items) - 5
    for batch, wanted in zip(items.split(5), labels.split(5), strict=True):
        optimiser.zero_grad()
        (score_function(own, table[batch], {}, wanted) / len(batch)).backward()
        optimiser.step()
        rows = table[batch].requires_grad_()
        loss = score_function(own, rows, {}, wanted) + 0.01 / 2 * rows.square().sum()
        loss = loss + pull / 2 * (rows - start[batch]).square().sum()
        table[batch] -= model.options.item_rate * torch.autograd.grad(loss, rows)[0]
    moved = start + model.options.server_step * (table - start)
    np.testing.assert_allclose(trained.weights["item"], moved, atol=1e-5)
    np.testing.assert_allclose(trained.private["user"][0], own.detach(), atol=1e-5)


@given(st.integers(0, 11), st.integers(0, 99), st.integers(1, 9))
def test_examples_are_a_user_s_rows_and_distinct_items_that_they_lack(user, number, negatives):
    model = model_of("fedmf", model_options={"negatives": negatives})
    items, labels = model.examples(USERS, user, number)
    had = USERS.item[USERS.user == user]
    assert len(set(items)) == len(items) == min(len(had) * (1 + negatives), 60)
    assert set(items[labels == 1]) == set(had)


@pytest.mark.parametrize("name", LOSSES)
def test_the_model_is_the_same_however_users_are_dealt_to_clients(name, small_data):
    brief = {"model": name, "rounds": 2, "patience": 0, "progress": False}
    pooled, apart = (
        RunFolder(train(small_data, **brief | dealing).path).read_model()
        for dealing in ({"clients": 1}, {"partition": "per-user"})
    )
    for array in pooled:
        gaps = abs(apart[array] - pooled[array])
        # Rounding may tip a ReLU for one example, which moves a few values of one row.
        assert (gaps > 1e-3).mean() < 0.005 and gaps.max(initial=0) < 0.01
