"""What the ranker learns from: users as the log had them before a batch, and their rows in it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from fedrec_flwr.data.client import ClientData
from fedrec_flwr.data.histories import Histories
from fedrec_flwr.evaluation.ranking import user_blocks
from fedrec_flwr.models.parts.base import Block
from fedrec_flwr.models.parts.own_pairs import own_rows
from fedrec_flwr.models.two_stage.shortlists import (
    UNLISTED,
    are_judges,
    ndcg_of,
    target_strengths,
    target_weights,
)
from fedrec_flwr.models.two_stage.subgraphs import SubgraphBuilder, Subgraphs, centred
from fedrec_flwr.storage import Arrays


@dataclass(frozen=True)
class Examples:
    """Users who went on to like one of their candidates. Arrays are users x candidates."""

    users: Histories
    subgraphs: Subgraphs
    items: np.ndarray  # places in the graph
    blended: np.ndarray  # very low where the item cannot be listed
    targets: np.ndarray
    relevant: np.ndarray  # how many items each user went on to like, candidates or not
    asked: int  # the users who were tried, with those who liked no candidate

    @classmethod
    def of(
        cls, data: ClientData, judges: bool, builder: SubgraphBuilder, weights: dict[str, float]
    ) -> Examples | None:
        """Of a client's judges, or of its other validation users. `weights` are the blend's."""
        rows, signals, graph = data.validation, builder.signals, builder.signals.graph
        relevant, wanted = rows.hidden.liked, {*weights, *builder.inputs.signals} - {"embedding"}
        is_judge = are_judges(relevant, data.seed)
        has_rows = rows.known.liked.on(graph.items).sizes > 0
        asked = np.flatnonzero((is_judge == judges) & (relevant.sizes > 0) & has_rows)
        own, blocks = own_rows(rows.known, graph.counts) if len(asked) else {}, []
        for users in user_blocks(asked, len(graph.items)):
            scored = signals.of(known := rows.known.of_users(users), own, wanted)
            candidates = builder.candidates(known, scored.blended(weights))
            targets = target_strengths(relevant.of_users(users).on(graph.items))
            targets = np.take_along_axis(targets, candidates.items, 1) * candidates.allowed
            if not len(hit := np.flatnonzero(targets.any(axis=1))):
                continue
            items, features = candidates.items[hit], builder.features(scored, candidates)[hit]
            subgraphs = builder.subgraphs(Block(graph, known.of_users(hit), {}), items, features)
            subgraphs = subgraphs._replace(edges=subgraphs.edges.astype(np.float16))
            blended = np.where(candidates.allowed, candidates.scores, UNLISTED)[hit]
            blocks.append((users[hit], items, blended, targets[hit], *subgraphs))
        if not blocks:
            return None
        users, items, blended, targets, *arrays = map(np.concatenate, zip(*blocks, strict=True))
        known, sizes = rows.known.of_users(users), relevant.sizes[users]
        return cls(known, Subgraphs(*arrays), items, blended, targets, sizes, len(asked))

    def __len__(self) -> int:
        return len(self.items)

    def with_signal(self, column: int, score: Callable[[Histories], np.ndarray]) -> Examples:
        """For a signal that changes with each round. `score` gives users x the graph's items."""
        values = np.zeros(self.items.shape, np.float32)
        for users in user_blocks(np.arange(len(self)), self.users.items):
            scores = score(self.users.of_users(users))
            values[users] = np.take_along_axis(scores, self.items[users], 1)
        features = self.subgraphs.candidates.copy()
        features[:, :, column] = centred(values[..., None], self.blended > UNLISTED)[..., 0]
        return replace(self, subgraphs=self.subgraphs._replace(candidates=features))

    def totals(self, corrections: np.ndarray) -> Arrays:
        """For validation: without the ranker and with it, and then what to divide those by."""
        weights, ndcg, likelihood = target_weights(self.targets, self.relevant), [], []
        for scores in (self.blended, self.blended + np.nan_to_num(corrections).clip(-1e3, 1e3)):
            ndcg.append(ndcg_of(scores, self.targets, self.relevant).sum())
            scores = scores - scores.max(axis=1, keepdims=True)
            chances = scores - np.log(np.exp(scores).sum(axis=1, keepdims=True))
            likelihood.append((weights * chances.clip(min=-16)).sum(dtype=float))
        return {
            "ranking": np.array([*ndcg, self.asked]),
            "likelihood": np.array([*likelihood, weights.sum(dtype=float)]),
        }
