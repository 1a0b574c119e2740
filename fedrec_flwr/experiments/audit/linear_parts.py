"""The uploads that are sums over users, and how to compute some users' part of them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from fedrec_flwr.data.client import ClientData
from fedrec_flwr.data.histories import Histories
from fedrec_flwr.data.public import Public
from fedrec_flwr.models.base import Round
from fedrec_flwr.models.registry import build_model
from fedrec_flwr.protocol import Reply, Request, Task
from fedrec_flwr.storage import Arrays, prefixed, unprefixed

Contribution = Callable[[Histories], np.ndarray]


def senders(request: Request) -> list[list[int]]:
    """The clients behind each part of the reply."""
    masked = request.setting.config.masked
    return [request.clients] if masked else [[client] for client in request.clients]


def linear_uploads(
    request: Request, reply: Reply, public: Public, most_coordinates: int
) -> list[tuple[list[int], np.ndarray, Contribution]]:
    """Under a budget: each upload's clients, a sample of its values, and users' part in those."""
    config, layout = request.setting.config, request.upload_format
    if not (answer := _answer(request, public)):
        return []
    chosen = np.arange(layout.size)
    if request.question.name != "counts" and layout.size > most_coordinates:
        chosen = np.random.default_rng(0).permutation(layout.size)[:most_coordinates]

    def contribution(users: Histories) -> np.ndarray:
        if not len(users.item):
            return np.zeros(len(chosen))
        return layout.flatten(answer(ClientData(users, 0)))[chosen].astype(float)

    return [
        (clients, (layout.from_words(upload) if config.masked else upload)[chosen], contribution)
        for clients, upload in zip(senders(request), reply.uploads, strict=True)
    ]


def _answer(request: Request, public: Public) -> Callable[[ClientData], Arrays] | None:
    question, config = request.question, request.setting.config
    if not config.budget:
        return None
    model = build_model(config, public)
    if request.task == Task.QUESTION:
        return partial(model.bounded_answer, question)
    if request.task != Task.TRAIN or not model.bounds_users:
        return None
    fixed, weights = (unprefixed(name, question.arrays) for name in ("fixed", "weights"))
    return lambda data: prefixed(
        "update", model.bounded_update(Round(1, fixed, weights, {}, data, {}))
    )
