"""Matrix factorisation under the loss of Bayesian personalised ranking (Rendle et al., 2009)."""

from __future__ import annotations

from typing import Any

from fedrec_flwr.config import RunConfig
from fedrec_flwr.models.networks.pair_model import (
    PairModel,
    PairOptions,
    Regularisation,
)
from fedrec_flwr.models.networks.shapes import Negatives
from fedrec_flwr.models.unused import OF_EMBEDDINGS


class Bpr(PairModel):
    """A user's and an item's vector are their embeddings."""

    reads = OF_EMBEDDINGS

    class Options(PairOptions):
        negatives: Negatives = 8
        regularisation: Regularisation = 0.015

    @classmethod
    def defaults(cls, config: RunConfig) -> dict[str, Any]:
        shared = {"dimensions": 64, "rounds": 60, "local_epochs": 2, "patience": 6}
        if config.clients == 1:
            return shared | {"learning_rate": 0.01}
        return shared | {"learning_rate": 0.02, "server_momentum": 0.7}
