"""The default model: a blend of parts picks candidates, and a graph network orders them."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from pydantic import Field

from fedrec_flwr.config import RunConfig
from fedrec_flwr.data.client import ClientData
from fedrec_flwr.evaluation.totals import validation_layout
from fedrec_flwr.models.base import Census, Model, Options, Question, Round, Scorer, Sums, Trained
from fedrec_flwr.models.graph import eigenvectors
from fedrec_flwr.models.graph.description import Description, RankerInputs
from fedrec_flwr.models.graph.layers import Layers
from fedrec_flwr.models.parts.base import Graph, Part
from fedrec_flwr.models.parts.registry import part_classes
from fedrec_flwr.models.parts.sums import GraphQuestion, GraphSums
from fedrec_flwr.models.two_stage import carrying
from fedrec_flwr.models.two_stage.blend import Blend
from fedrec_flwr.models.two_stage.embedding import EmbeddingScorer, EmbeddingTraining
from fedrec_flwr.models.two_stage.forward import PREFIX
from fedrec_flwr.models.two_stage.opening import Opening, forms_of, graph_items
from fedrec_flwr.models.two_stage.scorer import USES_RANKER, GcnScorer
from fedrec_flwr.models.two_stage.shortlists import Shortlists
from fedrec_flwr.models.two_stage.signals import Signals
from fedrec_flwr.models.two_stage.subgraphs import SOURCE_FEATURES, USER_FEATURES
from fedrec_flwr.models.two_stage.trust import ranker_trust
from fedrec_flwr.models.unused import MODEL_SETTINGS
from fedrec_flwr.privacy.fixed_point import Expected
from fedrec_flwr.privacy.log.offer import Form
from fedrec_flwr.storage import Arrays, prefixed, unprefixed

if TYPE_CHECKING:
    from torch import nn

    from fedrec_flwr.models.two_stage.ranker_training import TorchRanker

# The summed update of fewer users would show what each of them went on to like.
FEWEST_EXAMPLES = 30
_EPOCH_EXAMPLES = 1000  # of the ranker, over all clients
_SMALL_SHARE = 1 / 8  # of all rows


class GcnOptions(Options):
    """Each switch turns some parts off. The numbers limit the cost of large data."""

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
    reads = MODEL_SETTINGS
    runs_under_budget = False
    ranker: ClassVar[type[nn.Module] | None] = None  # a module in the place of the built-in one
    has_edges: ClassVar[bool] = True
    hidden: tuple[int, ...] = (256,)  # of the embedding network
    extra_users: np.ndarray | None = None  # see `GraphSums`

    @classmethod
    def defaults(cls, config: RunConfig) -> dict[str, Any]:
        shared = {"propagation_rounds": 6, "local_epochs": 2, "server_momentum": 0.5}
        if config.propagation_rounds == 0:
            return shared | {"rounds": 60, "learning_rate": 0.016, "patience": 8}
        shared["server_momentum"] = 0.0 if config.clients == 1 else 0.6
        return shared | {"rounds": 30, "learning_rate": 0.012, "patience": 4}

    @property
    def has_graph(self) -> bool:
        """If not, the embedding network is all that there is."""
        return bool(self.config.propagation_rounds)

    @property
    def floor_gap(self) -> str | None:
        return None if self.has_graph else "FedAvg trains a row for each item and attribute value"

    @property
    def validates(self) -> bool:
        return True

    @property
    def learns_from_validation(self) -> bool:
        return self.has_graph and bool(self.config.rounds)

    @property
    def continues(self) -> bool:
        return self.has_graph

    @property
    def parts(self) -> list[type[Part]]:
        """Those whose tables the log holds."""
        return part_classes()

    @property
    def embedding(self) -> EmbeddingTraining:
        """How the embedding network is trained, where there is one."""
        layers = Layers(bool(self.config.use_time), self.hidden)
        ratings = self.rating_range if self.predicts_ratings else None
        return EmbeddingTraining(self.config, self.public, layers, ratings)

    def forms(self, question: Question) -> dict[str, Form]:
        return forms_of(self.parts, GraphQuestion.of(question, self.public, self.config.seed))

    def width(self, items: int) -> int:
        return self.config.dimensions or eigenvectors.default_dimensions(items)

    def _blend(self, arrays: Arrays) -> tuple[Blend, Signals]:
        signals = Signals(Graph(arrays, self.public.catalogue))
        return Blend(signals, Description.of(arrays).signals, self._goal), signals

    @property
    def _goal(self) -> str:
        return self.config.goal if self.config.use_time else "random"

    # On the server

    def prepare(self, sums: Sums, census: Census | None) -> Arrays:
        assert census is not None
        if not self.has_graph:
            items = self.common_items(census.counts)
            return {"items": items, "counts": census.counts[items]}
        opening = self._opening(census)
        whole = replace(opening.open(sums.logged), extra_users=self.extra_users)
        graph = opening.graph(before := replace(whole, ranges=whole.ranges[:1]))
        final = opening.graph(replace(whole, basis=graph["basis"]))
        fixed = prefixed("graph", graph) | self.fixed_arrays(before)
        fixed |= (description := self.description(fixed, census)).arrays
        fixed |= self._fitted_blend(sums, fixed, census)
        if description.ranker:
            description.ranker.weight = ranker_trust(fixed["examples"].item(), census)
        return fixed | description.arrays | prefixed("server/graph", final)

    def _opening(self, census: Census) -> Opening:
        items = graph_items(census, self.config.min_shared_users, self.options.graph_items)
        opening = Opening(self.config, self.public, self.parts, census, items)
        return opening.within(1e6 * self.options.pairs_mb)

    def fixed_arrays(self, sums: GraphSums) -> Arrays:
        """What a subclass takes from the sums without the validation rows."""
        return {}

    def description(self, fixed: Arrays, census: Census) -> Description:
        """The signals that the data and the options allow, and the ranker's inputs."""
        used = {
            name: part
            for name, part in Signals(Graph(fixed, self.public.catalogue)).part_of.items()
            if getattr(self.options, part.option or "", True) and part.applies(self.config, census)
        }
        edges = dict.fromkeys(name for part in used.values() for name in part.edge_features)
        inputs = RankerInputs(
            signals=[name for name, part in used.items() if not part.of_one_date],
            user=USER_FEATURES,
            edges=list(edges) if self.has_edges else [],
            sources=SOURCE_FEATURES,
            repeats=self.config.repeats,
        )
        return Description(signals=list(used), ranker=inputs if self.config.rounds else None)

    def _fitted_blend(self, sums: Sums, fixed: Arrays, census: Census) -> Arrays:
        blend, params = self._blend(fixed)[0], {"users": census.users}
        expects = blend.expects | {"examples": Expected((1,), 2**16)}
        total = sums.ask(Question("blend", expects, fixed, params))
        choices = blend.choices(total)
        expects = {"ranking": validation_layout(len(choices))}
        totals = sums.ask(Question("choice", expects, fixed | {"choices": choices}, params))
        weights = blend.chosen(choices, totals["ranking"])
        return {"blend": weights, "examples": total["examples"].round()}

    def carried(self, arrays: Arrays) -> Arrays:
        return carrying.with_names(arrays, self.public)

    def extend(self, sums: Sums, census: Census, carried: Arrays) -> Arrays:
        census = replace(census, pace=float(carried["pace"][0])) if "pace" in carried else census
        opening = self._opening(census)
        graph = opening.graph(opening.open(sums.logged))
        return carrying.aligned(carried, self.public, graph["items"]) | prefixed("graph", graph)

    def trains(self, fixed: Arrays) -> bool:
        return not self.has_graph or fixed["examples"].item() >= self.fewest_examples

    @property
    def fewest_examples(self) -> int:
        """Validation users who liked one of their likeliest items, for the ranker to be trained."""
        return FEWEST_EXAMPLES if self.config.min_shared_users > 1 else 1

    @property
    def why_untrained(self) -> str:
        return f"Fewer than {self.fewest_examples} users have validation rows to learn from"

    def module(self, arrays: Arrays) -> nn.Module:
        """The ranker, with its initial weights."""
        from fedrec_flwr.models.two_stage.ranker_training import built

        inputs = Description.of(arrays).ranker
        assert inputs is not None
        return built(self.ranker, inputs, self.config)

    def initial_weights(self, fixed: Arrays) -> Arrays:
        if not self.has_graph:
            return self.embedding.initial_weights(fixed)
        from fedrec_flwr.models.two_stage.ranker_training import initial_weights

        return initial_weights(self.module(fixed))

    def choices(self, fixed: Arrays) -> list[Arrays]:
        return [{USES_RANKER: np.array([uses])} for uses in (0, 1)] if self.has_graph else [{}]

    def finish(self, sums: Sums, census: Census | None, arrays: Arrays) -> Arrays:
        """Fold the validation rows into the graph, now that nothing is left to choose."""
        return arrays | unprefixed("server", arrays)

    def fedavg_adds(self, arrays: Arrays) -> bool | None:
        return bool(arrays.get(USES_RANKER)) if self.has_graph else None

    # On a client

    def answer(self, question: Question, data: ClientData) -> Arrays:
        blend, signals = self._blend(question.arrays)
        share = min(data.hiding.usual_share(question.params["users"]), 1.0)
        if "shortlists" not in data.cache:
            weights = [blend.prior, *blend.lists]
            data.cache["shortlists"] = Shortlists.of(data, share, signals, blend.names, weights)
        shortlists = data.cache["shortlists"]
        if question.name == "choice":
            return {"ranking": shortlists.totals(question.arrays["choices"])}
        fitting = shortlists.targets.any(axis=1)
        if self.learns_from_validation:
            fitting &= ~shortlists.judges
        examples = np.array([fitting.sum() / share])
        return blend.quadratic(shortlists, fitting) | {"examples": examples}

    def train(self, round_: Round) -> Trained:
        if not self.has_graph:
            return self.embedding.train(round_, self.options.epoch_examples, 1.0)
        from fedrec_flwr.models.two_stage.ranker_training import train_ranker

        arrays, share = round_.fixed | round_.weights, self._own_share(round_)
        own = {name: array for name, array in round_.weights.items() if name.startswith(PREFIX)}
        examples = GcnScorer(arrays, self.public.catalogue).examples(round_.data, judges=False)
        if examples is None:
            return Trained(own, 0.0)
        most = share * min(self.options.epoch_examples, _EPOCH_EXAMPLES)
        round_, rate = replace(round_, weights=own), self.own_rate(round_)
        return train_ranker(self.config, round_, self.module(arrays), examples, most, rate)

    def _own_share(self, round_: Round) -> float:
        return min(len(round_.data.fit.liked.item) / float(round_.fixed["graph/counts"].sum()), 1.0)

    def own_rate(self, round_: Round) -> float:
        """Averaging damps a small client's steps. Little damps those of one with most rows."""
        return max(self._own_share(round_) / _SMALL_SHARE, 1.0) ** -0.5

    # Anywhere

    def scorer(self, arrays: Arrays) -> Scorer:
        if not self.has_graph:
            return EmbeddingScorer(arrays, self.public.catalogue)
        return GcnScorer(arrays, self.public.catalogue, self.own_ranker(arrays))

    def own_ranker(self, arrays: Arrays) -> TorchRanker | None:
        """The trained module of a subclass that has its own."""
        if self.ranker is None or not any(name.startswith(PREFIX) for name in arrays):
            return None
        from fedrec_flwr.models.two_stage.ranker_training import TorchRanker

        return TorchRanker(self.module(arrays), arrays)
