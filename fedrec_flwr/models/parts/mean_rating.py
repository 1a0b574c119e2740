"""Each item's mean rating, which is its bias in `dnn` until FedAvg finds a better one."""

from __future__ import annotations

import numpy as np

from fedrec_flwr.models.base import rating_range
from fedrec_flwr.models.graph import ratings
from fedrec_flwr.models.parts.base import Part
from fedrec_flwr.models.parts.sums import GraphQuestion, GraphSums, TableSizes
from fedrec_flwr.privacy.floor.entries import Entries, Table
from fedrec_flwr.privacy.log.keys import KeySpace
from fedrec_flwr.privacy.log.offer import Form, Offer

_LEVELS = 16  # steps from the lowest rating to the highest, in a floored sum
_DOUBT = 6  # an item's mean rating starts from so many average ones


class MeanRating(Part):
    """It has a table, and no signal."""

    @classmethod
    def tables(cls, sizes: TableSizes) -> dict[str, Table]:
        items, census = len(sizes.question.public.catalogue), sizes.census
        return {"ratings": Table(items, (census.users * _LEVELS,) * 2, census.rows)}

    @classmethod
    def forms(cls, question: GraphQuestion) -> dict[str, Form]:
        def entries(offer: Offer, number: int) -> Entries:
            """How far each item's ratings lie above the lowest, and below the highest."""
            rows = (
                offer.rows if offer.marks is None else offer.rows.keep(offer.marks.seen == number)
            )
            rated = ratings.scaled(rows, rating_range(question.public))
            levels = np.rint(_LEVELS * ratings.unscaled(np.asarray(rated.rating), (0, 1)))
            users, above = (np.bincount(rated.item, part, rated.items) for part in (None, levels))
            return Entries.of_counts(users, above, _LEVELS * users - above)

        space = KeySpace.grid(question.public.catalogue.names)
        return {"ratings": Form.by_arrival(entries, space, (_LEVELS, _LEVELS))}


def rating_offsets(sums: GraphSums) -> np.ndarray:
    """How far each catalogue item's ratings lie above the mean, scaled as `ratings` does."""
    above, below = sums.ranges[0]["ratings"].spread(len(sums.counts))
    users = (above + below) / _LEVELS
    mean = above.sum() / max(users.sum(), 1)
    offsets = np.rint(2 * (above - users * mean) / (users + _DOUBT)) / (2 * _LEVELS)
    return (ratings.GAIN * offsets).astype(np.float32)
