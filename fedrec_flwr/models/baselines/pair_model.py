"""Models that give each user and each item a vector, and score a pair from its two vectors.

`item` is the shared table of item embeddings, and `user` a client's table, which stays with it.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Annotated, ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from fedrec_flwr.data.histories import Histories
from fedrec_flwr.models.base import Census, Model, Options, Round, Scorer, Sums, Trained
from fedrec_flwr.models.baselines.pair_math import (
    dot_products,
    pairwise_loss,
    squared_norms,
    sum_in_pieces,
    take,
    worth_one_product,
)
from fedrec_flwr.models.baselines.pair_sampling import Batch, Sampler
from fedrec_flwr.models.baselines.shapes import Negatives
from fedrec_flwr.models.baselines.user_rows import find, recall
from fedrec_flwr.models.training import Parameters, train_arrays
from fedrec_flwr.storage import Arrays

# From the weights and, in training, a generator for dropout: the users' and the items' vectors.
Encoder = Callable[[Parameters, np.random.Generator | None], tuple[Tensor, Tensor]]
Regularisation = Annotated[float, Field(ge=0, allow_inf_nan=False)]
_SMALLEST_BATCH = 1024
_PIECE = 2048


@dataclass(frozen=True)
class Nodes:
    """Some users, with their liked rows, and the items by which those rows are numbered."""

    users: Histories
    item_features: np.ndarray
    fixed: Arrays = field(default_factory=dict)  # from `prepare`
    items: np.ndarray | None = None  # their places in the catalogue, unless they are all of it

    @property
    def item_degrees(self) -> np.ndarray | None:
        """Over all clients."""
        return None if self.items is None else self.fixed.get("counts")

    def split(self, vectors: Tensor) -> tuple[Tensor, Tensor]:
        """The users' and the items' part of one vector a node."""
        users, items = vectors.split([len(self.users), self.users.items])
        return users, items


@dataclass(frozen=True)
class Step:
    """What a loss may need beside the weights and the vectors."""

    turn: Round
    rows: Histories
    batch: Batch
    generator: np.random.Generator


class PairOptions(Options):
    """What every pair model takes."""

    negatives: Negatives = 1
    regularisation: Regularisation = 0.0


class PairModel(Model):
    """By default a pair scores the dot product of its vectors, and the loss is BPR's."""

    Options: ClassVar[type[Options]] = PairOptions
    embeds_ids: ClassVar[bool] = True
    reads_attributes: ClassVar[bool] = False  # so a user without rows has a vector too
    reads_graph: ClassVar[bool] = False  # so each client has its own vectors for its items
    initial_spread: ClassVar[float] = 0.01
    steps_an_epoch: ClassVar[int] = 2  # unless `batch-size` is set

    @abstractmethod
    def encoder(self, nodes: Nodes) -> Encoder:
        """Either side of `nodes` may be empty."""

    def initial_layers(self, generator: np.random.Generator) -> Arrays:
        """The shared weights other than `item`."""
        return {}

    def match(self, weights: Parameters, users: Tensor, items: Tensor) -> Tensor:
        """The logits of pairs of vectors, which broadcast."""
        return (users * items).sum(-1)

    @property
    def matches_by_dot(self) -> bool:
        """Whether one matrix product scores all pairs."""
        return type(self).match is PairModel.match

    def loss(self, weights: Parameters, users: Tensor, items: Tensor, step: Step) -> Tensor:
        """A mean over lines, each with one user's vector and those of `step.batch.items`."""
        return pairwise_loss(self.match(weights, users, items))

    def piece_loss(self, tensors: Parameters, step: Step) -> Tensor:
        """`loss`, given the weights and all `user-vectors` and `item-vectors`."""
        users = take(tensors["user-vectors"], step.batch.user[:, None])
        return self.loss(tensors, users, take(tensors["item-vectors"], step.batch.items), step)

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
        weights = table | self.initial_layers(generator)
        return {name: array.astype(np.float32) for name, array in weights.items()}

    def choices(self, fixed: Arrays) -> list[Arrays]:
        """Only the final model gets the prior for strangers: round 0 would be validated by it."""
        if "counts" not in fixed:
            return [{}]
        return [{"prior": np.log1p(fixed["counts"], dtype=np.float32)}]

    def train(self, turn: Round) -> Trained:
        own = {}
        if self.embeds_ids:
            users = turn.data.fit
            table = self.new_table(len(users), turn.data.generator(0))
            own["user"] = recall(table, "user", users.keys, turn.private)
        trained = train_arrays(self.config, turn, lambda weights: self.losses(turn, weights), own)
        keys = {"keys": turn.data.fit.keys} if own else {}
        return replace(trained, private=trained.private | keys)

    def losses(self, turn: Round, weights: Parameters) -> Iterator[Tensor]:
        """One for each local step, which passes over the client's graph once."""
        config, options, generator = self.config, self.options, turn.data.generator(turn.number)
        assert config.local_epochs is not None
        rows = self.examples(turn.data.fit).on(turn.fixed["items"])
        encode, sampler = self.encoder(self._nodes(turn.data.fit, turn.fixed)), Sampler(rows)
        size = config.batch_size or max(-(-len(rows.item) // self.steps_an_epoch), _SMALLEST_BATCH)
        for _ in range(config.local_epochs):
            for batch in sampler.epoch(size, options.negatives, generator):
                users, items = encode(weights, generator)
                step = Step(turn, rows, batch, generator)
                loss = self._batch_loss(
                    step, weights | {"user-vectors": users, "item-vectors": items}
                )
                if self.embeds_ids and options.regularisation:
                    # As in BPR, an example holds a user and two items.
                    of_items = (
                        squared_norms(weights["item"], batch.items) * 2 / batch.items.shape[1]
                    )
                    squares = squared_norms(weights["user"], batch.user) + of_items
                    loss = loss + options.regularisation / 2 * squares / len(batch.user)
                yield loss

    def _batch_loss(self, step: Step, tensors: Parameters) -> Tensor:
        """A piece costs a gradient for every node, so it has at least as many lines as nodes."""
        size, batch = max(_PIECE, len(step.rows) + step.rows.items), step.batch
        plain = self.matches_by_dot and type(self).loss is PairModel.loss
        if plain and worth_one_product(len(step.rows), step.rows.items, batch.items.size):
            vectors = tensors["user-vectors"], tensors["item-vectors"]
            return pairwise_loss(dot_products(*vectors, batch.user, batch.items))

        def parts(leaves: Parameters) -> Iterator[Tensor]:
            for piece in step.batch.pieces(size):
                share = len(piece.row) / len(step.batch.row)
                yield share * self.piece_loss(leaves, replace(step, batch=piece))

        return sum_in_pieces(parts, tensors)

    def settle(self, arrays: Arrays, private: Arrays, users: Histories) -> Arrays:
        """The users' final vectors, and those of the items in this client's graph."""
        nodes, weights = self._nodes(users, arrays), as_tensors(arrays)
        kept = self.reads_attributes | (nodes.users.sizes > 0)
        if self.embeds_ids:
            if not private:  # this client has not trained yet
                return {}
            places, found = find(users.keys, private)
            table = np.zeros((len(users), self.table_width), np.float32)
            table[found] = private["user"][places]
            table[nodes.users.sizes == 0] = 0  # no row has moved it from its random start
            weights["user"], kept = torch.from_numpy(table), kept & found
        of_users, of_items = (part.numpy() for part in self.encoder(nodes)(weights, None))
        settled = {"keys": users.keys[kept], "sizes": users.sizes[kept], "vectors": of_users[kept]}
        if self.reads_graph:
            linked = np.unique(nodes.users.item)
            settled |= {"linked": arrays["items"][linked], "linked-vectors": of_items[linked]}
        return settled

    def scorer(self, arrays: Arrays) -> Scorer:
        from fedrec_flwr.models.baselines.pair_scorer import PairScorer

        return PairScorer(self, arrays)

    def new_table(self, rows: int, generator: np.random.Generator) -> np.ndarray:
        """Embeddings to start from."""
        return generator.normal(0, self.initial_spread, (rows, self.table_width)).astype(np.float32)

    def _nodes(self, users: Histories, fixed: Arrays) -> Nodes:
        items = fixed["items"]
        features = self.public.catalogue.features[items]
        return Nodes(users.liked.on(items), features, fixed, items)


def as_tensors(arrays: Arrays) -> Parameters:
    """Copies on the CPU: the arrays may be read-only."""
    return {name: torch.tensor(array) for name, array in arrays.items()}
