"""How often and how lately the user has had the item, and how many of its users buy it again."""

from __future__ import annotations

from collections.abc import Collection, Iterator

import numpy as np

from fedrec_flwr.config import RunConfig
from fedrec_flwr.data.calendar import DAY
from fedrec_flwr.data.histories import Histories
from fedrec_flwr.models.base import Census
from fedrec_flwr.models.parts.base import Block, Part, Prior, Scores, row_maxima
from fedrec_flwr.models.parts.sums import GraphQuestion, GraphSums, TableSizes
from fedrec_flwr.privacy.coarse import coarse
from fedrec_flwr.privacy.floor.entries import Entries, Table
from fedrec_flwr.privacy.log.keys import KeySpace
from fedrec_flwr.privacy.log.offer import Form, Offer
from fedrec_flwr.storage import Arrays

HAD = {"had": 0.8, "had-often": 0.8, "had-lately": 0.5, "had-most": 0.5}
# Where no blend has fitted them. Chosen on validation rows of Online Retail at three dates.
HAD_BONUS = dict(zip(HAD, (1.2, 2.1, 1.7, 2.4), strict=True))
_DOUBT = 10  # users who bought once, with whom an item's share of repeaters starts


def repeat_features(had: Histories, now: float | np.ndarray | None) -> list[np.ndarray]:
    """Each of `HAD`, for each row."""
    count = np.ones(len(had.item), np.float32) if had.count is None else had.count.clip(min=1)
    age = had.age / 10
    if had.time is not None and now is not None:
        age = (now - had.time).clip(min=0) / (30 * DAY)
    most = row_maxima(had.matrix(count))[had.user]
    return [np.ones_like(count), np.log(count), 1 / (1 + age), count / (most + 1)]


class Repeats(Part):
    """Only where a list may hold an item of the history: with `repeats`, or after a mere view."""

    option, of_site = "own", True

    @classmethod
    def applies(cls, config: RunConfig, census: Census) -> bool:
        return config.repeats or census.events

    @classmethod
    def tables(cls, sizes: TableSizes) -> dict[str, Table]:
        table = Table(len(sizes.question.items), (sizes.most_users,))
        return {"repeaters": table} if sizes.config.repeats else {}

    @classmethod
    def forms(cls, question: GraphQuestion) -> dict[str, Form]:
        def entries(offer: Offer, number: int) -> Entries:
            rows, new = offer.arrivals(number, question.items)
            rows = rows if new is None else rows.keep(new)
            again = rows.item[:0] if rows.count is None else rows.item[rows.count > 1]
            return Entries.of_counts(np.bincount(again, minlength=rows.items))

        return {"repeaters": Form.by_arrival(entries, KeySpace.grid(question.names), (1,))}

    @classmethod
    def arrays(cls, sums: GraphSums) -> Arrays:
        if not sums.config.repeats:
            return {}
        size = len(sums.question.items)
        repeaters = np.sum([opened["repeaters"].spread(size)[0] for opened in sums.ranges], axis=0)
        return {"repeaters": coarse(repeaters)}

    def signals(self) -> dict[str, Prior]:
        priors = HAD | ({"bought-again": 0.0} if "repeaters" in self.graph.arrays else {})
        return {name: Prior.always(weight) for name, weight in priors.items()}

    def for_everyone(self, items: np.ndarray) -> Arrays:
        if (repeaters := self.graph.arrays.get("repeaters")) is None:
            return {}
        share = np.append(repeaters, 0)[self.graph.place[items]] / (
            self.graph.counts[items] + _DOUBT
        )
        return {"bought-again": np.log1p(10 * share).astype(np.float32)}

    def scores(self, users: Block, wanted: Collection[str]) -> Iterator[tuple[str, Scores]]:
        if users.rows.repeats or users.rows.owned is not None:
            for name, values in self._features(users).items():
                if name in wanted:
                    yield name, users.liked.matrix(values)

    def falls(self, signal: str, users: Block, targets: np.ndarray, scores: Scores) -> np.ndarray:
        liked = users.liked
        return (targets.T[:, liked.user] == liked.item) * self._features(users)[signal]

    def _features(self, users: Block) -> Arrays:
        features = repeat_features(users.liked, self.graph.arrays.get("end"))
        return dict(zip(HAD, features, strict=True))
