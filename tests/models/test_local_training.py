"""Local training against torch's own AdamW, whatever the arrays' layout."""

import threading
import time

import numpy as np
import pytest
import torch

from fedrec_flwr.config import parse
from fedrec_flwr.errors import Refusal
from fedrec_flwr.models import training
from fedrec_flwr.models.base import Round
from fedrec_flwr.models.descent import descend
from fedrec_flwr.models.tensors import like
from fedrec_flwr.models.training import train_module, weights_of

CONFIG = parse({"learning-rate": 0.1, "weight-decay": 0.01, "device": "cpu"})
START = np.random.default_rng(0).normal(size=(5, 3)).astype(np.float32)
LAYOUTS = {
    "Fortran": np.asfortranarray(START),
    "reversed": START[::-1].copy()[::-1],
    "strided": np.repeat(START, 2, 1)[:, ::2],
    "read-only": np.frombuffer(START.tobytes(), np.float32).reshape(5, 3),
    "double": START.astype(float),
    "big-endian": START.astype(">f4"),
}
LOSSES = {
    "plain": lambda table: (table * torch.arange(15).reshape(5, 3)).sin().sum(),
    "transposed gradient": lambda table: (table.T @ torch.arange(25.0).reshape(5, 5)).sin().sum(),
    "broadcast gradient": lambda table: table.sum(),
    "sparse gradient": lambda table: (
        torch.nn.functional.embedding(torch.tensor([1, 3, 1]), table, sparse=True).sin().sum()
    ),
}


def by_torch(loss, shift=0.0):
    table = torch.tensor(START, requires_grad=True)
    optimiser = torch.optim.AdamW([table], 0.1, (0.9, 0.99), weight_decay=0.01)
    for _ in range(4):
        table.grad = torch.autograd.grad(loss(table), table)[0].to_dense() + shift
        optimiser.step()
    return table.detach().numpy()


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_trains_as_under_torch_s_optimiser(layout, loss):
    def losses(weights):
        return (LOSSES[loss](weights["a"]) + LOSSES[loss](weights["own"]) for _ in range(4))

    turn = Round(1, {}, {"a": LAYOUTS[layout]}, {}, None, {})
    trained = descend(CONFIG, turn, losses, {"own": LAYOUTS[layout]})
    for ours in (trained.weights["a"], trained.private["own"]):
        np.testing.assert_allclose(ours, by_torch(LOSSES[loss]), atol=1e-5)
    np.testing.assert_array_equal(LAYOUTS[layout], START)


def test_a_correction_reaches_every_shared_array_and_no_private_one():
    def losses(weights):
        return (LOSSES["plain"](weights["a"]) + LOSSES["plain"](weights["own"]) for _ in range(4))

    turn = Round(1, {}, {"a": START, "unused": START}, {}, None, {}, lambda _, own: own + 2.0)
    trained = descend(CONFIG, turn, losses, {"own": START})
    np.testing.assert_allclose(trained.weights["a"], by_torch(LOSSES["plain"], 2), atol=1e-5)
    np.testing.assert_allclose(trained.weights["unused"], by_torch(torch.sum, 1), atol=1e-5)
    np.testing.assert_allclose(trained.private["own"], by_torch(LOSSES["plain"]), atol=1e-5)


@pytest.mark.parametrize("mu", [0.0, 0.7])
def test_a_module_trains_as_under_torch_s_optimiser_with_fedprox_s_term(mu):
    torch.manual_seed(0)
    ours, theirs = (
        torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.Tanh(), torch.nn.Linear(4, 1))
        for _ in range(2)
    )
    start, rows = weights_of(theirs), torch.tensor(START)
    private = {"2.bias": start.pop("2.bias")}
    turn = Round(1, {}, start, {}, None, {"proximal-mu": mu})
    losses = (ours(rows).square().mean() for _ in range(4))
    trained = train_module(CONFIG, turn, ours, losses, {"0.bias": 0.25}, private)

    named = dict(theirs.named_parameters())
    groups = [{"params": [p], "lr": 0.025 if n == "0.bias" else 0.1} for n, p in named.items()]
    optimiser = torch.optim.AdamW(groups, 0.1, (0.9, 0.99), weight_decay=0.01)
    for _ in range(4):
        optimiser.zero_grad()
        distance = sum((named[n] - torch.tensor(w)).square().sum() for n, w in start.items())
        (theirs(rows).square().mean() + mu / 2 * distance).backward()
        optimiser.step()
    assert list(trained.private) == ["2.bias"]
    for name, array in weights_of(theirs).items():
        np.testing.assert_allclose((trained.weights | trained.private)[name], array, atol=1e-4)


def test_a_reversed_view_becomes_a_tensor():
    assert like(np.arange(3)[::-1], torch.zeros(1)).tolist() == [2, 1, 0]


def test_threads_take_turns_on_a_gpu():
    events = []

    def client():
        with training.exclusively(torch.device("cuda")):
            events.append("in")
            time.sleep(0.02)
            events.append("out")

    threads = [threading.Thread(target=client) for _ in range(3)]
    for call in (threading.Thread.start, threading.Thread.join):
        list(map(call, threads))
    assert events == ["in", "out"] * 3


def test_mps_needs_a_torch_with_embedding_bags(monkeypatch):
    monkeypatch.setattr(torch.mps, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.9.1"))
    with pytest.raises(Refusal, match=r"torch 2\.10"):
        training.pick_device(CONFIG.changed(device="mps"))
