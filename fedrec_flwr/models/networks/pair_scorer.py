"""Scores of a pair model, also for strangers: users for whom no client has kept a vector."""

from __future__ import annotations

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from fedrec_flwr.data.attributes.encoding import feature_names
from fedrec_flwr.data.histories import Histories
from fedrec_flwr.models.base import Model, Scorer
from fedrec_flwr.models.cold import for_every_item
from fedrec_flwr.models.networks.pair_math import dot_products, pairwise_loss, take
from fedrec_flwr.models.networks.pair_network import Nodes, PairNetwork, Vectors
from fedrec_flwr.models.networks.pair_sampling import Sampler
from fedrec_flwr.models.networks.user_rows import find_fair
from fedrec_flwr.storage import Arrays

_BLOCK_VALUES = 2**20
_FIT_STEPS = 16
_FIT_REACH = 8.0  # the length of all steps together, in typical changes of a logit


class PairScorer(Scorer):
    """A stranger's vector is fitted to their rows, on top of the items' popularity."""

    def __init__(self, model: Model, network: PairNetwork, width: int, arrays: Arrays) -> None:
        """`network` has the weights of `arrays`, and rows of `width` in its tables."""
        self.model, self.network, self._width = model, network, width
        self._arrays, self._learned = arrays, arrays["items"]
        self._features = features = model.public.catalogue.features
        self._prior = torch.zeros(len(features))
        if "prior" in arrays:
            self._prior.numpy()[self._learned] = arrays["prior"]
        table = (
            for_every_item(arrays["item"], self._learned, features) if "item" in arrays else None
        )
        attributes = len(feature_names(model.public.schema.user_attributes))
        nobody, self.items = self._apart(np.zeros((0, attributes), np.float32), features, table)
        self._user_width = nobody.shape[1]

    def scores(self, users: Histories, private: Arrays) -> np.ndarray:
        items = self.items
        if "linked" in private:
            linked = torch.tensor(private["linked"]).long()
            items = items.index_copy(0, linked, torch.tensor(private["linked-vectors"]))
        vectors, strangers = self.vectors(users, private)
        if len(strangers):
            rows = users.of_users(strangers).liked.on(self._learned)
            vectors[strangers] = self._fitted(vectors[strangers], rows, items)
        scores = self._match_all(vectors, items)
        scores[strangers] += self._prior
        return scores.numpy()

    def likeness(self, items: np.ndarray) -> np.ndarray | None:
        by_dot = self.network.matches_by_dot
        return self._directions[items] @ self._directions.T if by_dot else None

    @cached_property
    def _directions(self) -> np.ndarray:
        """What all items share is popularity. A short vector has been moved by few users."""
        vectors = (self.items - take(self.items, self._learned).mean(0)).numpy()
        lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
        return vectors / (np.maximum(lengths, np.median(lengths[self._learned])) + 1e-12)

    def vectors(self, users: Histories, private: Arrays) -> tuple[Tensor, np.ndarray]:
        """The users' vectors, and the places of the strangers, who have one from attributes."""
        vectors = self._apart(users.features, self._features[:0])[0].clone()
        places, known = find_fair(users, private)
        if len(places):
            vectors[known] = torch.from_numpy(private["vectors"][places])
        return vectors, np.flatnonzero(~known)

    def _apart(
        self, user_features: np.ndarray, item_features: np.ndarray, table: np.ndarray | None = None
    ) -> Vectors:
        """The vectors of users and items without any edge. Embeddings are zero unless given."""
        users, items, width = len(user_features), len(item_features), self._width
        keys, starts = np.zeros(users, np.uint64), np.zeros(users + 1, np.int32)
        rowless = Histories(keys, user_features, starts, starts[:0], None, items)
        item = torch.zeros(items, width) if table is None else torch.from_numpy(table)
        nodes = Nodes(rowless, item_features, self._arrays)
        return self.network(torch.zeros(users, width), item, nodes, None)

    def _match_all(self, users: Tensor, items: Tensor) -> Tensor:
        if self.network.matches_by_dot:
            return users @ items.T
        blocks = users.split(max(_BLOCK_VALUES // items.numel(), 1))
        return torch.cat([self.network.match(part[:, None], items) for part in blocks])

    def _fitted(self, vectors: Tensor, rows: Histories, items: Tensor) -> Tensor:
        """Steps of shrinking length down each user's own loss. No user affects another."""
        if not len(rows.item):
            return vectors
        sampler, seed = Sampler(rows), self.model.config.seed
        lengths = np.arange(_FIT_STEPS, 0, -1)
        for step, length in enumerate(lengths / lengths.sum() * _FIT_REACH / self._steepness):
            pairs = self._learned[sampler.named_negatives(seed, step)]
            moving = vectors.detach().requires_grad_()
            if self.network.matches_by_dot:
                logits = dot_products(moving, items, rows.user, pairs)
            else:
                ends = take(moving, rows.user[:, None]), take(items, pairs)
                logits = self.network.match(*ends)
            loss = pairwise_loss(logits + take(self._prior, pairs)) * len(pairs)
            (gradient,) = torch.autograd.grad(loss, moving)
            vectors = vectors - length * torch.nn.functional.normalize(gradient)
        return vectors

    @cached_property
    def _steepness(self) -> float:
        """How much a step of length 1 in a user's vector can change a typical item's lead."""
        items = take(self.items, self._learned)
        users = torch.zeros(len(items), self._user_width, requires_grad=True)
        (slopes,) = torch.autograd.grad(self.network.match(users, items).sum(), users)
        return max(float((slopes - slopes.mean(0)).square().sum(1).mean().sqrt()), 1e-6)
