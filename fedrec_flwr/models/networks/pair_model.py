"""Training a `PairNetwork` on a client's rows, each against items that its user lacks."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field
from torch import Tensor

from fedrec_flwr.data.histories import Histories
from fedrec_flwr.models.base import Census, Model, Options, Round, Scorer, Sums, Trained
from fedrec_flwr.models.networks.pair_math import (
    dot_products,
    pairwise_loss,
    squared_norms,
    sum_in_pieces,
    take,
    worth_one_product,
)
from fedrec_flwr.models.networks.pair_network import Nodes, PairNetwork, Vectors, array_name
from fedrec_flwr.models.networks.pair_sampling import Batch, Sampler
from fedrec_flwr.models.networks.pair_scorer import PairScorer
from fedrec_flwr.models.networks.shapes import Negatives
from fedrec_flwr.models.networks.user_rows import find, recall
from fedrec_flwr.models.training import load, train_module, weights_of
from fedrec_flwr.storage import Arrays

Regularisation = Annotated[float, Field(ge=0, allow_inf_nan=False)]
_SMALLEST_BATCH = 1024
_PIECE = 2048


@dataclass(frozen=True)
class Step:
    """What a loss may need beside the network and its vectors."""

    round_: Round
    rows: Histories
    batch: Batch
    generator: np.random.Generator

    def pairs(self, users: Tensor, items: Tensor) -> Vectors:
        """Of each line, the user's row and the items' rows, in shapes that broadcast."""
        return take(users, self.batch.user[:, None]), take(items, self.batch.items)


class PairOptions(Options):
    """What every pair model takes."""

    negatives: Negatives = 1
    regularisation: Regularisation = 0.0


class PairModel(Model):
    """By default the network is matrix factorisation, and the loss is BPR's."""

    Options: ClassVar[type[Options]] = PairOptions
    embeds_ids: ClassVar[bool] = True
    reads_attributes: ClassVar[bool] = False  # so a user without rows has a vector too
    reads_graph: ClassVar[bool] = False  # so each client has its own vectors for its items
    initial_spread: ClassVar[float] = 0.01
    steps_an_epoch: ClassVar[int] = 2  # unless `batch-size` is set

    def network(self, rng: np.random.Generator) -> PairNetwork:
        """With new layers and empty tables."""
        return PairNetwork()

    def loaded(self, arrays: Arrays) -> PairNetwork:
        """The network with these weights, for scoring."""
        load(network := self.network(np.random.default_rng(0)), arrays, array_name)
        return network.eval().requires_grad_(False)

    def loss(self, network: Any, users: Tensor, items: Tensor, step: Step) -> Tensor:
        """A mean over the batch's lines, given the vectors of all nodes."""
        return pairwise_loss(network.match(*step.pairs(users, items)))

    def examples(self, rows: Histories) -> Histories:
        """The rows to train on."""
        return rows.liked

    @property
    def dimensions(self) -> int:
        """The size of an embedding."""
        assert self.config.dimensions is not None
        return self.config.dimensions

    @property
    def table_width(self) -> int:
        """The length of a row of `user` and `item`."""
        return self.dimensions

    def prepare(self, sums: Sums, census: Census | None) -> Arrays:
        fixed = super().prepare(sums, census)
        return fixed if census is None else fixed | {"counts": census.counts[fixed["items"]]}

    def initial_weights(self, fixed: Arrays) -> Arrays:
        generator = np.random.default_rng(self.config.seed)
        table = {"item": self.new_table(len(fixed["items"]), generator)} if self.embeds_ids else {}
        layers = weights_of(self.network(generator))
        return table | {array_name(name): array for name, array in layers.items() if array.size}

    def choices(self, fixed: Arrays) -> list[Arrays]:
        """Only the final model gets the prior for strangers: round 0 would be validated by it."""
        if "counts" not in fixed:
            return [{}]
        return [{"prior": np.log1p(fixed["counts"], dtype=np.float32)}]

    def train(self, round_: Round) -> Trained:
        own = {}
        if self.embeds_ids:
            users = round_.data.fit
            table = self.new_table(len(users), round_.data.generator(0))
            own["user"] = recall(table, "user", users.keys, round_.private)
        network = self.network(np.random.default_rng(0))
        losses = self._losses(round_, network)
        trained = train_module(
            self.config, round_, network, losses, None, own, array_name=array_name
        )
        keys = {"keys": round_.data.fit.keys} if own else {}
        return replace(trained, private=trained.private | keys)

    def _losses(self, round_: Round, network: PairNetwork) -> Iterator[Tensor]:
        """One for each local step, which passes over the client's graph once."""
        config, options, generator = self.config, self.options, round_.data.generator(round_.number)
        assert config.local_epochs is not None
        rows = self.examples(round_.data.fit).on(round_.fixed["items"])
        nodes, sampler = self._nodes(round_.data.fit, round_.fixed), Sampler(rows)
        size = config.batch_size or max(-(-len(rows.item) // self.steps_an_epoch), _SMALLEST_BATCH)
        for _ in range(config.local_epochs):
            for batch in sampler.epoch(size, options.negatives, generator):
                vectors = network(network.user, network.item, nodes, generator)
                loss = self._batch_loss(network, vectors, Step(round_, rows, batch, generator))
                if self.embeds_ids and options.regularisation:
                    # As in BPR, an example holds a user and two items.
                    of_items = squared_norms(network.item, batch.items) * 2 / batch.items.shape[1]
                    squares = squared_norms(network.user, batch.user) + of_items
                    loss = loss + options.regularisation / 2 * squares / len(batch.user)
                yield loss

    def _batch_loss(self, network: PairNetwork, vectors: Vectors, step: Step) -> Tensor:
        """A piece costs a gradient for every node, so it has at least as many lines as nodes."""
        size, batch = max(_PIECE, len(step.rows) + step.rows.items), step.batch
        plain = network.matches_by_dot and type(self).loss is PairModel.loss
        if plain and worth_one_product(len(step.rows), step.rows.items, batch.items.size):
            return pairwise_loss(dot_products(*vectors, batch.user, batch.items))

        def parts(users: Tensor, items: Tensor) -> Iterator[Tensor]:
            for piece in batch.pieces(size):
                share = len(piece.row) / len(batch.row)
                yield share * self.loss(network, users, items, replace(step, batch=piece))

        return sum_in_pieces(parts, vectors, network)

    def settle(self, arrays: Arrays, private: Arrays, users: Histories) -> Arrays:
        """The users' final vectors, and those of the items in this client's graph."""
        nodes = self._nodes(users, arrays)
        kept = self.reads_attributes | (nodes.users.sizes > 0)
        if self.embeds_ids:
            if not private:  # this client has not trained yet
                return {}
            places, found = find(users.keys, private)
            table = np.zeros((len(users), self.table_width), np.float32)
            table[found] = private["user"][places]
            table[nodes.users.sizes == 0] = 0  # no row has moved it from its random start
            arrays, kept = arrays | {"user": table}, kept & found
        network = self.loaded(arrays)
        of_users, of_items = (v.numpy() for v in network(network.user, network.item, nodes, None))
        settled = {"keys": users.keys[kept], "sizes": users.sizes[kept], "vectors": of_users[kept]}
        if self.reads_graph:
            linked = np.unique(nodes.users.item)
            settled |= {"linked": arrays["items"][linked], "linked-vectors": of_items[linked]}
        return settled

    def scorer(self, arrays: Arrays) -> Scorer:
        return PairScorer(self, self.loaded(arrays), self.table_width, arrays)

    def new_table(self, rows: int, generator: np.random.Generator) -> np.ndarray:
        """Embeddings to start from."""
        return generator.normal(0, self.initial_spread, (rows, self.table_width)).astype(np.float32)

    def _nodes(self, users: Histories, fixed: Arrays) -> Nodes:
        items = fixed["items"]
        features = self.public.catalogue.features[items]
        return Nodes(users.liked.on(items), features, fixed, items)
