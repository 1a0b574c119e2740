"""`gcn` with the embedding network as one more part, and a ranker without edges. It also rates."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from fedrec_flwr.config import RunConfig
from fedrec_flwr.data.attributes.encoding import feature_names
from fedrec_flwr.data.histories import Histories
from fedrec_flwr.data.public import Public
from fedrec_flwr.errors import FedrecError
from fedrec_flwr.models.base import Census, Round, Scorer, Trained
from fedrec_flwr.models.cold import for_every_item, with_intercept
from fedrec_flwr.models.graph import ratings
from fedrec_flwr.models.graph.description import Description
from fedrec_flwr.models.graph.layers import Head
from fedrec_flwr.models.parts.base import Part
from fedrec_flwr.models.parts.embedding import Embedding
from fedrec_flwr.models.parts.mean_rating import MeanRating, rating_offsets
from fedrec_flwr.models.parts.sums import GraphSums
from fedrec_flwr.models.two_stage.embedding import EmbeddingScorer
from fedrec_flwr.models.two_stage.forward import PREFIX
from fedrec_flwr.models.two_stage.gcn import Gcn
from fedrec_flwr.models.two_stage.scorer import GcnScorer
from fedrec_flwr.storage import Arrays

# The summed update of a row with fewer users resembles those of its users' other items.
USERS_OF_A_ROW = 50
_FEWEST_ROWS = 4  # with fewer, the embedding network has nothing to rank
_FACTORS = 11


class _Ratings:
    """For a scorer. The last hidden layer is the prior of the user's vector for ratings."""

    _arrays: Arrays
    model: Dnn
    head: Head

    def hints(self) -> np.ndarray:
        """What predicts the rows of the catalogue's items, where none is learned."""
        return self.model.public.catalogue.features

    @cached_property
    def _rows(self) -> np.ndarray:
        """Each item's factors, and then its bias."""
        arrays, hints = self._arrays, self.hints()
        known = arrays.get("rating-offsets", np.zeros(0, np.float32))
        offsets = np.pad(known, (0, len(hints) - len(known)))
        if "rating-bias" not in arrays:  # no item has enough users for a learned row
            return with_intercept(offsets[:, None])
        items = arrays["items"]
        rows = np.column_stack([arrays["rating-factors"], arrays["rating-bias"] - offsets[items]])
        rows = for_every_item(rows, items, hints)
        rows[:, -1] += offsets
        return with_intercept(rows)

    def ratings(self, users: Histories, private: Arrays, asked: Histories) -> np.ndarray:
        prior = np.zeros((len(users), 1), np.float32)
        if "rating-bias" in self._arrays:
            prior = self.head.state(users)[1] @ self._arrays["rating-prior"]
        return ratings.predict_rows(self._rows, prior, users, asked, self.model.rating_range)


class _WithoutGraph(_Ratings, EmbeddingScorer):
    pass


class _WithGraph(_Ratings, GcnScorer):
    @cached_property
    def head(self) -> Head:  # type: ignore[override]
        return self.graph.part(Embedding).head

    def hints(self) -> np.ndarray:
        return self.graph.part(Embedding).hints(np.arange(len(self.graph.catalogue)))


class Dnn(Gcn):
    """Ratings are min-max scaled inside, and in the data's own scale outside."""

    reads = Gcn.reads
    hidden = (256, 128)
    has_edges = False
    predicts_ratings = True

    def __init__(self, config: RunConfig, public: Public) -> None:
        super().__init__(config, public)
        if not self.config.rounds:
            raise FedrecError("rounds=0 leaves model=dnn untrained; that is model=gcn, rounds=0.")

    @classmethod
    def defaults(cls, config: RunConfig) -> dict[str, Any]:
        if config.propagation_rounds == 0:
            return super().defaults(config)
        floor = config.min_shared_users
        return super().defaults(config) | {
            "min_item_users": max(USERS_OF_A_ROW, floor) if floor > 1 else 1,
            "server_momentum": 0.0 if config.clients == 1 else 0.3,
            "rounds": 16,
            "learning_rate": 0.008,
            "patience": 4,
        }

    @property
    def floor_gap(self) -> str | None:
        if (self.config.min_item_users or 0) < USERS_OF_A_ROW:
            return f"FedAvg trains rows for items with fewer than {USERS_OF_A_ROW} users"
        return super().floor_gap

    @property
    def parts(self) -> list[type[Part]]:
        return [*super().parts, MeanRating]

    def fixed_arrays(self, sums: GraphSums) -> Arrays:
        """The items and the user attribute values that are common enough for a learned row."""
        fewest, items = self.config.min_item_users or USERS_OF_A_ROW, sums.question.items
        items = items[sums.census.counts[items] >= fewest]
        values = len(feature_names(self.public.schema.user_attributes))
        holders = sums.ranges[0]["values"].spread(values)[0] if values else np.zeros(0)
        return {
            "items": items,
            "counts": sums.counts[items],
            "user-values": holders >= fewest,
            "rating-offsets": rating_offsets(sums),
        }

    def description(self, fixed: Arrays, census: Census) -> Description:
        description = super().description(fixed, census)
        if description.ranker and len(fixed["items"]) >= _FEWEST_ROWS:
            description.ranker.signals.append("embedding")
        return description

    def _embeds(self, fixed: Arrays) -> bool:
        return not self.has_graph or len(fixed["items"]) >= _FEWEST_ROWS

    def _ranks(self, fixed: Arrays) -> bool:
        return self.has_graph and super().trains(fixed)

    def trains(self, fixed: Arrays) -> bool:
        return self._embeds(fixed) or self._ranks(fixed)

    def initial_weights(self, fixed: Arrays) -> Arrays:
        ranker = super().initial_weights(fixed) if self.has_graph else {}
        if not self._embeds(fixed):
            return ranker
        weights = self.embedding.initial_weights(fixed)
        factors = weights["embedding"][:, :_FACTORS].copy()
        offsets = fixed.get("rating-offsets", np.zeros(len(self.public.catalogue), np.float32))
        return (
            ranker
            | weights
            | {
                "rating-factors": factors,
                "rating-bias": offsets[fixed["items"]],
                "rating-prior": np.zeros((self.hidden[-1], factors.shape[1] + 1), np.float32),
            }
        )

    def train(self, round_: Round) -> Trained:
        if not self.has_graph:
            return super().train(round_)
        trained = super().train(round_) if self._ranks(round_.fixed) else Trained({}, 0.0)
        if own := {n: array for n, array in round_.weights.items() if not n.startswith(PREFIX)}:
            most, rate = self.options.epoch_examples, self.own_rate(round_)
            more = self.embedding.train(replace(round_, weights=own), most, rate)
            trained = Trained(trained.weights | more.weights, trained.loss + more.loss)
        return replace(trained, weights=round_.weights | trained.weights)

    def scorer(self, arrays: Arrays) -> Scorer:
        scorer: _WithGraph | _WithoutGraph
        if self.has_graph:
            scorer = _WithGraph(arrays, self.public.catalogue, self.own_ranker(arrays))
        else:
            scorer = _WithoutGraph(arrays, self.public.catalogue)
        scorer.model = self
        return scorer
