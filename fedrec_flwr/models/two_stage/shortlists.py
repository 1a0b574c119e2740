"""What the blend is fitted on: a client's validation users, each with a shortlist of items."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedrec_flwr.data.client import ClientData
from fedrec_flwr.data.hashing import chance
from fedrec_flwr.data.histories import Histories
from fedrec_flwr.data.splits import HeldOut
from fedrec_flwr.evaluation import metrics
from fedrec_flwr.evaluation.ranking import rule_out, shortlist, top_k
from fedrec_flwr.evaluation.totals import blocks_of
from fedrec_flwr.models.parts.base import row_strengths
from fedrec_flwr.models.parts.own_pairs import own_rows
from fedrec_flwr.models.two_stage.signals import Signals

_SHORTLIST = 160  # a user's best items under the prior
_STRANGERS = 24  # random others, so that no fitted weight lifts them to the top unseen
_JUDGES = 0.2  # of the validation users
UNLISTED = np.float32(-1e4)


@dataclass(frozen=True)
class Shortlists:
    """The arrays have one row a user, and a place for each of their items."""

    features: np.ndarray  # users x places x signals
    offsets: np.ndarray  # very low where the item cannot be listed
    targets: np.ndarray  # above 0 where the user went on to like the item
    relevant: np.ndarray  # how many such items each user has, on the shortlist or not
    of_lists: np.ndarray  # users x simple lists: the NDCG of each over the whole graph
    judges: np.ndarray  # a mask; see `are_judges`

    @classmethod
    def of(
        cls,
        data: ClientData,
        share: float,
        signals: Signals,
        names: Sequence[str],
        weights: Sequence[np.ndarray],
    ) -> Shortlists:
        """Of a share of the users. `weights` are the prior's, and then each simple list's."""
        graph, rows, generator = signals.graph, data.validation, data.generator(0)
        taken = chance(rows.hidden.keys, data.seed, "blend") < share
        blocks = list(blocks_of(HeldOut(rows.known, rows.hidden.keep(taken[rows.hidden.user]))))
        own = own_rows(rows.known, graph.counts) if blocks else {}
        prior, *lists = (dict(zip(names, row, strict=True)) for row in weights)
        counted, places = graph.counts[graph.items] > 0, min(_SHORTLIST, len(graph.items))

        def of_block(known: Histories, relevant: Histories) -> tuple[np.ndarray, ...]:
            scored, inside = signals.of(known, own, names), known.on(graph.items)
            targets = target_strengths(relevant.on(graph.items))
            listed = (rule_out(scored.blended(one), inside) for one in lists)
            of_lists = [ndcg_of(scores, targets, relevant.sizes) for scores in listed]
            scores = rule_out(scored.blended(prior), inside, counted)
            best = shortlist(scores, places)
            strangers = generator.choice(len(counted), (len(known), _STRANGERS))
            allowed = np.take_along_axis(scores, best, 1) > -np.inf
            np.put_along_axis(scores, best, -np.inf, 1)
            others = np.take_along_axis(scores, strangers, 1) > -np.inf
            features = scored.at(names, np.hstack([best, strangers]))
            return (
                features - features.mean(axis=1, keepdims=True),
                UNLISTED * ~np.hstack([allowed, others]),
                np.pad(np.take_along_axis(targets, best, 1) * allowed, ((0, 0), (0, _STRANGERS))),
                relevant.sizes,
                np.column_stack(of_lists),
                are_judges(known, data.seed),
            )

        width = places + _STRANGERS
        shapes = (width, len(names)), (width,), (width,), (), (len(lists),)
        empty = [*(np.zeros((0, *shape), np.float32) for shape in shapes), np.zeros(0, bool)]
        columns = zip(empty, *(of_block(*block) for block in blocks), strict=True)
        return cls(*(np.concatenate(column, dtype=column[0].dtype) for column in columns))

    def totals(self, choices: np.ndarray) -> np.ndarray:
        """Each choice's sum of NDCG@20, then the number of users. The simple lists come last."""
        blends = self.features @ choices[: -self.of_lists.shape[1]].T + self.offsets[:, :, None]
        sums = [ndcg_of(b, self.targets, self.relevant).sum() for b in np.moveaxis(blends, 2, 0)]
        return np.array([*sums, *self.of_lists.sum(axis=0, dtype=float), len(self.relevant)])


def are_judges(users: Histories, seed: int) -> np.ndarray:
    """A mask of those who judge the ranker. Neither it nor its blend learns from them."""
    return chance(users.keys, seed, "judge") < _JUDGES


def target_strengths(relevant: Histories) -> np.ndarray:
    """Users x items."""
    return relevant.matrix(row_strengths(relevant)).toarray()


def target_weights(targets: np.ndarray, relevant: np.ndarray) -> np.ndarray:
    """In a listwise loss. A user with many targets counts more, but far less than so many times."""
    return targets * relevant[:, None].astype(np.float32) ** -0.7


def ndcg_of(scores: np.ndarray, targets: np.ndarray, relevant: np.ndarray) -> np.ndarray:
    """Each user's NDCG@20."""
    if not len(scores):
        return np.zeros(0)
    places, values = top_k(np.ascontiguousarray(scores), metrics.LONGEST)
    hits = np.zeros((len(scores), metrics.LONGEST), bool)
    hits[:, : places.shape[1]] = (np.take_along_axis(targets, places, 1) > 0) & (values > -np.inf)
    return metrics.ndcg(hits, relevant.astype(int))
