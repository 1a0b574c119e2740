"""From the log's sums to the graph's arrays: without the later batches, or with them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from fedrec_flwr.config import RunConfig
from fedrec_flwr.data.public import Public
from fedrec_flwr.errors import FedrecError
from fedrec_flwr.models.base import Census, Question
from fedrec_flwr.models.batches import LoggedSums, Wanted
from fedrec_flwr.models.graph import pairs
from fedrec_flwr.models.graph.staircase import within_upload
from fedrec_flwr.models.parts.base import Part
from fedrec_flwr.models.parts.sums import GraphQuestion, GraphSums, TableSizes
from fedrec_flwr.privacy.coarse import coarse
from fedrec_flwr.privacy.floor.entries import Opened, Table
from fedrec_flwr.privacy.log.batch import VALIDATION_BATCH, Batch
from fedrec_flwr.privacy.log.noise import noisy_bound
from fedrec_flwr.privacy.log.offer import Form
from fedrec_flwr.privacy.log.store import Log
from fedrec_flwr.storage import Arrays

# Exact sums over more items than users can be solved for those users' rows, if many pairs open.
_ITEMS_A_USER, _ITEMS_A_USER_IF_SPARSE = 0.9, 1.5
_SPARSE = 0.1  # users whom the first item past the limit shares with a typical one, by chance
# A short history among long ones would outweigh them, and stand out in the basis.
_SHORTEST = 0.75  # of the mean length: no history weighs more than such a one
_RECENT_WEIGHT = 3.0
_SOFTNESS = 0.1
# By goal: a row weighs (1 + decay x the number of later rows)^-power.
_FADING = {"random": (0, 0), "leave-one-out": (1, 1), "temporal": (1, 0.6), "calendar": (1, 0.3)}


def graph_items(census: Census, floor: int, limit: int) -> np.ndarray:
    """The items that reach the floor; only the most popular, past `limit` or with few users."""
    counts = census.whole_counts
    items = np.flatnonzero(counts)
    if not len(items):
        raise FedrecError(
            f"No item has min-shared-users={floor} users in the training rows, so nothing can be "
            "learned. Bring more data, or lower min-shared-users."
        )
    items = items[np.argsort(-counts[items], kind="stable")]
    most = max(int(_ITEMS_A_USER * census.users), 1) if floor > 1 else len(items)
    if counts[items[most:]].max(initial=0) * counts[items[:most]].mean() < _SPARSE * census.users:
        most = max(most, int(_ITEMS_A_USER_IF_SPARSE * census.users))
    return np.sort(items[: min(most, limit)])


def forms_of(parts: Sequence[type[Part]], question: GraphQuestion) -> dict[str, Form]:
    """Of all their tables."""
    return {name: form for part in parts for name, form in part.forms(question).items()}


@dataclass(frozen=True)
class Opening:
    """The server's side of the parts' tables."""

    config: RunConfig
    public: Public
    parts: Sequence[type[Part]]
    census: Census
    items: np.ndarray
    reach: np.ndarray | None = None  # see `Staircase`
    share: float = 1.0  # of the co-occurrences that lie within it

    def within(self, most_bytes: float) -> Opening:
        """With as many pairs as about so large an upload holds."""
        counts = coarse(self.census.whole_counts[self.items])  # clients see the order
        order = np.argsort(-counts, kind="stable")
        first, _, since = self.census.ranges[1]
        tables = []
        # The later range's estimate holds the earlier one's, if it offers what waits from there.
        for entries in map(self._entries, self.census.pairs[since < first :]):
            tables += [entries["pairs"], *[entries.get("steps", 0) // 2] * 2]
            if self.census.orders:
                tables.append(entries["pairs"] // 4)  # about so many lie within one order
        stairs, share = within_upload(counts[order], tables, most_bytes)
        if stairs.reach is None:
            return self
        return replace(self, items=self.items[order], reach=stairs.reach, share=share)

    def _entries(self, pairs_of_likes: int) -> dict[str, int]:
        """About how many co-occurrences of the graph's items each table has."""
        census, counts = self.census, {"pairs": pairs_of_likes}
        if self.config.use_time:
            counts["steps"] = min(pairs_of_likes, pairs.window_for(census.rows) * census.rows)
        inside = census.whole_counts[self.items].sum() / census.whole_counts.sum()
        return {name: int(count * inside**2 * self.share) for name, count in counts.items()}

    def open(self, logged: LoggedSums) -> GraphSums:
        """The sums of the census's two ranges of batches. The clients add what the log lacks."""
        census, question = self.census, self._question(logged.log)
        read = GraphQuestion.of(question, self.public, self.config.seed)
        forms = forms_of(self.parts, read)
        wanted = [
            Wanted(first, Batch(last, since), self._tables(read, count))
            for (first, last, since), count in zip(census.ranges, census.pairs, strict=True)
        ]
        logged.release(question, forms, [one for one in wanted if one.first <= one.batch.number])

        def total(name: str, one: Wanted) -> Opened:
            weight_of = partial(self._weight, logged.log, name in ("pairs", "steps"))
            return logged.total(name, forms[name], one.first, one.batch.number, weight_of)

        ranges = [{name: total(name, one) for name in one.tables} for one in wanted]
        return GraphSums(self.config, census, read, ranges)

    def _weight(self, log: Log, of_pairs: bool, number: int) -> float:
        """Of a batch. What is had together changes with the seasons."""
        first = self.census.first_recent
        is_recent = of_pairs and first is not None and number >= first
        return log.weight(number) * (_RECENT_WEIGHT if is_recent else 1)

    def _question(self, log: Log) -> Question:
        """It has no tables yet. A log keeps its first weights, so that its batches add up."""
        census, floored = self.census, self.config.min_shared_users > 1
        shortest = int(_SHORTEST * census.counts[self.items].sum() / max(census.users, 1))
        shortest = log.pin("shortest", max(shortest, 1) if floored else 1)
        params = {"events": census.events, "shortest": shortest}
        params["window"] = pairs.window_for(census.rows)
        if census.orders and census.ends[1] is not None:
            params["end"] = int(census.ends[1])
        arrays = {"items": self.items} | ({} if self.reach is None else {"reach": self.reach})
        return Question("pairs", {}, arrays, params)

    def _tables(self, question: GraphQuestion, pairs_of_likes: int) -> dict[str, Table]:
        """Of one batch."""
        census, most = self.census, self.census.users
        if census.ranges[1][1] == VALIDATION_BATCH:  # no batch has faded, and none has waited
            # A count is noisy, and lacks the periods in which its item stayed below the floor.
            counted = noisy_bound(int(census.whole_counts.max()), 1)
            most = min(counted + 8 * self.config.min_shared_users, most)
        sizes = TableSizes(self.config, census, question, most, self._entries(pairs_of_likes))
        return {name: table for part in self.parts for name, table in part.tables(sizes).items()}

    def graph(self, sums: GraphSums) -> Arrays:
        """What the model stores under `graph/`."""
        goal = self.config.goal if self.config.use_time else "random"
        arrays = {name: array for part in self.parts for name, array in part.arrays(sums).items()}
        return arrays | {
            "items": self.items,
            "counts": sums.counts,
            "softness": np.array([_SOFTNESS], np.float32),
            "fading": np.array(_FADING[goal], np.float32),
        }
