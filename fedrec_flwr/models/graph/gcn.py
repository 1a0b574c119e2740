"""The default model: a blend of parts of the floored item graph, and layers that FedAvg trains."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import Field

from fedrec_flwr.config import RunConfig
from fedrec_flwr.data.attributes.encoding import feature_names
from fedrec_flwr.data.client import ClientData
from fedrec_flwr.data.splits import HeldOut
from fedrec_flwr.evaluation.totals import validation_layout, validation_means
from fedrec_flwr.models.base import Census, Model, Options, Question, Round, Scorer, Sums, Trained
from fedrec_flwr.models.batches import Wanted
from fedrec_flwr.models.graph import blend, carrying, low_rank, opening, parts, tables
from fedrec_flwr.models.graph.content import content_of
from fedrec_flwr.models.graph.hiding import CUTS_AN_EPOCH, hide, user_batches
from fedrec_flwr.models.graph.layers import Layers
from fedrec_flwr.models.graph.scorer import GcnScorer
from fedrec_flwr.privacy.floor.entries import Opened, Table
from fedrec_flwr.privacy.log.batch import Batch
from fedrec_flwr.privacy.log.offer import Form
from fedrec_flwr.storage import Arrays, prefixed, unprefixed

if TYPE_CHECKING:
    from torch import Tensor

# The summed update of a row with fewer users resembles those of its users' other items.
USERS_OF_A_ROW = 50
_FEWEST_ROWS = 4  # with fewer, FedAvg has nothing to rank
_SMALL_SHARE = 1 / 8  # of all rows


class GcnOptions(Options):
    """Each switch turns some parts of the blend off. The numbers limit the cost of large data."""

    neighbours: bool = True
    low_rank: bool = True
    trend: bool = True
    content: bool = True
    own: bool = True
    graph_items: int = Field(default=50_000, ge=1)
    pairs_mb: float = Field(default=220, gt=0)  # that a client uploads for the pairs, about
    epoch_examples: int = Field(default=32_500, ge=1)  # over all clients


class Gcn(Model):
    """No array holds a user's row, or anything that fewer than `min-shared-users` users have."""

    Options = GcnOptions
    runs_under_budget = False
    hidden: tuple[int, ...] = (256,)
    extra_users: np.ndarray | None = None  # see `Opening`

    @classmethod
    def defaults(cls, config: RunConfig) -> dict[str, Any]:
        shared = {"propagation_rounds": 6, "local_epochs": 2, "server_momentum": 0.5}
        if config.propagation_rounds == 0:
            return shared | {"rounds": 60, "learning_rate": 0.016, "patience": 8}
        floor = config.min_shared_users
        shared["min_item_users"] = max(USERS_OF_A_ROW, floor) if floor > 1 else 1
        shared["server_momentum"] = 0.0 if config.clients == 1 else 0.3
        return shared | {"rounds": 16, "learning_rate": 0.008, "patience": 4}

    @property
    def floor_gap(self) -> str | None:
        config = self.config
        if config.rounds and (config.min_item_users or 0) < USERS_OF_A_ROW:
            return f"FedAvg trains rows for items with fewer than {USERS_OF_A_ROW} users"
        return None if config.propagation_rounds else "FedAvg trains a row for each attribute value"

    @property
    def layers(self) -> Layers:
        """The form of what FedAvg trains."""
        return Layers(bool(self.config.use_time), self.hidden)

    @property
    def validates(self) -> bool:
        return True

    @property
    def continues(self) -> bool:
        return bool(self.config.propagation_rounds)

    def forms(self, question: Question) -> dict[str, Form]:
        return tables.forms(question, self.public, self.config.seed)

    def width(self, items: int) -> int:
        return self.config.dimensions or low_rank.default_dimensions(items)

    @property
    def _user_features(self) -> int:
        return len(feature_names(self.public.schema.user_attributes))

    # On the server

    def prepare(self, sums: Sums, census: Census | None) -> Arrays:
        assert census is not None
        if not self.config.propagation_rounds:
            items = self.common_items(census.counts)
            return {"items": items, "counts": census.counts[items]}
        plan, ranges = self._open(sums, census)
        graph = plan.graph(ranges[:1], *self._cold_start(plan))
        final = plan.graph(ranges, graph["basis"], max(self.config.propagation_rounds // 3, 1))
        items, opened = plan.items, ranges[0]
        fixed = prefixed("graph", graph) | self.fixed_arrays(plan, opened, graph["counts"])
        neighbours = len(graph["neighbours/items"]) / len(items)
        fixed["prior"] = prior = blend.prior_of(self._goal, self._parts(census, graph), neighbours)
        weights = blend.fitted(sums.ask(Question("blend", blend.EXPECTS, fixed)), prior)
        trains = bool(self.config.rounds) and self.trains(fixed)
        fixed["choices"] = choices = blend.choices_of(weights, prior, trains)
        if not trains:  # otherwise the rounds' validation chooses
            question = Question("choice", {"ranking": validation_layout(len(choices))}, fixed)
            fixed |= self.choices(fixed)[self.choose(fixed, sums.ask(question)["ranking"])]
        return fixed | prefixed("server/graph", final)

    def _open(self, sums: Sums, census: Census) -> tuple[opening.Opening, list[dict[str, Opened]]]:
        """The sums of the census's two ranges of batches. The clients add what the log lacks."""
        items = opening.graph_items(census, self.config.min_shared_users, self.options.graph_items)
        plan = opening.Opening(self.config, census, items, self._user_features, self.extra_users)
        plan, logged = plan.within(1e6 * self.options.pairs_mb), sums.logged
        forms = self.forms(question := plan.question(logged.log))
        wanted = [
            Wanted(first, Batch(last, since), self.graph_tables(plan, question, count))
            for (first, last, since), count in zip(census.ranges, census.pairs, strict=True)
        ]
        logged.release(question, forms, [one for one in wanted if one.first <= one.batch.number])
        return plan, [
            {n: logged.total(n, forms[n], one.first, one.batch.number) for n in one.tables}
            for one in wanted
        ]

    def _cold_start(self, plan: opening.Opening) -> tuple[np.ndarray, int]:
        size = len(plan.items)
        basis = low_rank.random_basis(size, self.width(size), self.config.seed)
        return basis, self.config.propagation_rounds or 1

    def graph_tables(
        self, plan: opening.Opening, question: Question, pairs: int
    ) -> dict[str, Table]:
        """Of a batch with so many pairs of likes. A subclass may add tables."""
        return plan.tables(question, pairs)

    def carried(self, arrays: Arrays) -> Arrays:
        return carrying.with_names(arrays, self.public)

    def extend(self, sums: Sums, census: Census, carried: Arrays) -> Arrays:
        plan, ranges = self._open(sums, census)
        graph = plan.graph(ranges, *self._cold_start(plan))
        arrays = carrying.aligned(carried, self.public, plan.items)
        if not len(arrays["items"]):  # the layers know none of today's items
            arrays["blend"] = arrays["blend"] * (np.array(parts.PARTS) != "layers")
        return arrays | prefixed("graph", graph)

    def fixed_arrays(
        self, plan: opening.Opening, opened: dict[str, Opened], counts: np.ndarray
    ) -> Arrays:
        """The items and the user attribute values that are common enough for a learned row."""
        fewest = self.config.min_item_users or USERS_OF_A_ROW
        items = plan.items[plan.census.counts[plan.items] >= fewest]
        holders = opened["values"].spread(plan.values)[0] if plan.values else np.zeros(0)
        return {"items": items, "counts": counts[items], "user-values": holders >= fewest}

    @property
    def _goal(self) -> str:
        return self.config.goal if self.config.use_time else "random"

    def _parts(self, census: Census, graph: Arrays) -> set[str]:
        groups = [names for key, names in parts.GROUPS.items() if not getattr(self.options, key)]
        off = {name for names in groups for name in names}
        off |= {"layers"} | set(parts.GROUPS["trend"] * ("trend" not in graph))
        off |= set(parts.ORDERED * ("forward/starts" not in graph))
        off |= set(parts.OF_A_REPEAT * (not self.config.repeats and not census.events))
        off |= set() if content_of(self.public.catalogue, graph["items"]) else {"content"}
        off |= {"own-pairs"} if self.config.min_shared_users == 1 else set()
        return set(parts.PARTS) - off

    def trains(self, fixed: Arrays) -> bool:
        return "graph/basis" not in fixed or len(fixed["items"]) >= _FEWEST_ROWS

    def initial_weights(self, fixed: Arrays) -> Arrays:
        generator = np.random.default_rng(self.config.seed)
        width = max(self.config.dimensions // 2, 1) if self.config.dimensions else 64
        if "graph/basis" in fixed:
            rows = np.isin(fixed["graph/items"], fixed["items"])
            embedding = fixed["graph/basis"][rows, :width].astype(np.float64)
            # A rounding error can flip an eigenvector, which would start another run altogether.
            embedding *= np.copysign(1, (embedding**3).sum(axis=0))
            embedding /= (np.linalg.norm(embedding, axis=1, keepdims=True) + 1e-9) ** 0.7
            embedding *= 0.1 / np.sqrt(np.mean(embedding**2) + 1e-30)
        else:
            embedding = generator.normal(0, 0.03, (len(fixed["items"]), width))
        item_features = self.public.catalogue.features.shape[1]
        weights = self.layers.initial(
            embedding, fixed["counts"], self._user_features, item_features, generator
        )
        weights["user-attributes"][2:] *= fixed.get("user-values", np.ones(1, bool))[:, None]
        return weights

    def choices(self, fixed: Arrays) -> list[Arrays]:
        if "choices" not in fixed:
            return [{}]
        return [{"blend": blend.with_newcomers(row, fixed["prior"])} for row in fixed["choices"]]

    def choose(self, fixed: Arrays, totals: np.ndarray) -> int:
        if "prior" not in fixed:
            return 0
        return blend.chosen(validation_means(totals), totals[-1], fixed["choices"], fixed["prior"])

    def finish(self, sums: Sums, census: Census | None, arrays: Arrays) -> Arrays:
        """Fold the validation rows into the graph, now that nothing is left to choose."""
        return arrays | unprefixed("server", arrays)

    def before_fedavg(self, arrays: Arrays) -> Arrays | None:
        if "choices" not in arrays:
            return None
        return arrays | self.choices(arrays)[0] if arrays["blend"][1, -1] else arrays

    # On a client

    def answer(self, question: Question, data: ClientData) -> Arrays:
        arrays = question.arrays
        scorer = GcnScorer(arrays, self.layers, self.public.catalogue)
        if question.name == "choice":
            return {"ranking": scorer.validation(data, {}, len(arrays["choices"]))}
        return blend.parabola(scorer.examples(data), arrays["prior"])

    def train(self, turn: Round) -> Trained:
        from fedrec_flwr.models.training import train_arrays

        of_items, of_layers = 1.0, 0.25
        if "graph/basis" in turn.fixed:
            # Averaging damps a small client's steps. Little damps those of one with most rows.
            share = len(turn.data.fit.liked.item) / turn.fixed["graph/counts"].sum()
            of_items = float(np.clip(share / _SMALL_SHARE, 1, 1 / _SMALL_SHARE) ** -0.5)
            of_layers = 0.6 * of_items
        per_item = ("embedding", "bias", "factors")
        rates = {name: of_items if name.endswith(per_item) else of_layers for name in turn.weights}
        return train_arrays(self.config, turn, partial(self._losses, turn), rates=rates)

    def _losses(self, turn: Round, weights: dict[str, Tensor]) -> Iterator[Tensor]:
        from fedrec_flwr.models.graph.layers_training import ranking_loss, training_state

        config, items, layers = self.config, turn.fixed["items"], self.layers
        assert config.local_epochs is not None
        features = self.public.catalogue.features[items]
        generator = turn.data.generator(turn.number)
        # A step moves every embedding, so a large catalogue gets fewer and larger ones; a small
        # client still takes a few.
        size = min(int(np.clip(len(items) // 64, 128, 1024)), max(len(turn.data.fit), 48))
        size = config.batch_size or size
        everyone = turn.data.fit.on(items)
        own_share = len(everyone.liked.item) / turn.fixed["counts"].sum()
        most = own_share * self.options.epoch_examples / max(len(everyone), 1)
        passes = config.local_epochs * min(CUTS_AN_EPOCH if layers.ordered else 1, most)
        everyone = replace(everyone, features=everyone.features * turn.fixed.get("user-values", 1))
        for users in user_batches(everyone, passes, size, generator):
            rows = hide(users, layers.ordered, generator, self._goal == "leave-one-out")
            liked = HeldOut(rows.known.liked, rows.hidden.liked)
            pooled, hidden = training_state(layers, weights, liked.known, config.dropout, generator)
            vectors = layers.users(weights, pooled, hidden)
            loss = ranking_loss(vectors, weights, liked, features, generator)
            yield loss + self.further_loss(weights, rows, hidden)

    def further_loss(self, weights: dict[str, Tensor], rows: HeldOut, hidden: Tensor) -> Any:
        """What a subclass trains besides the ranking."""
        return 0.0

    # Anywhere

    def scorer(self, arrays: Arrays) -> Scorer:
        return GcnScorer(arrays, self.layers, self.public.catalogue)
