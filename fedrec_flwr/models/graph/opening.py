"""From the log's sums to the graph's arrays: without the later batches, or with them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from fedrec_flwr.config import RunConfig
from fedrec_flwr.errors import FedrecError
from fedrec_flwr.models.base import Census, Question
from fedrec_flwr.models.baselines.lists import shared_list
from fedrec_flwr.models.graph import low_rank, neighbours, newcomers, pairs
from fedrec_flwr.models.graph.staircase import Staircase, within_upload
from fedrec_flwr.parallel import one_thread
from fedrec_flwr.privacy.coarse import coarse, steps_for_pairs
from fedrec_flwr.privacy.floor.entries import Opened, Table
from fedrec_flwr.privacy.log.batch import VALIDATION_BATCH
from fedrec_flwr.privacy.log.noise import noisy_bound
from fedrec_flwr.privacy.log.store import Log
from fedrec_flwr.storage import Arrays, prefixed

# Exact sums over more items than users can be solved for those users' rows, if many pairs open.
_ITEMS_A_USER, _ITEMS_A_USER_IF_SPARSE = 0.9, 1.5
_SPARSE = 0.1  # users whom the first item past the limit shares with a typical one, by chance
# A short history among long ones would outweigh them, and stand out in the basis.
_SHORTEST = 0.75  # of the mean length: no history weighs more than such a one
_SOFTNESS = 0.1
# By goal: a row weighs (1 + decay x the number of later rows)^-power.
_FADING = {"random": (0, 0), "leave-one-out": (1, 1), "temporal": (1, 0.6), "calendar": (1, 0.3)}
_HOP_BUDGET = 12_000  # neighbours, over all rows of a typical history
_STEP_NEIGHBOURS = 256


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


@dataclass(frozen=True)
class Opening:
    """`values` is the number of user attribute values."""

    config: RunConfig
    census: Census
    items: np.ndarray
    values: int
    extra_users: np.ndarray | None = None  # x catalogue; they shape the eigenvectors too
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

    @property
    def _floored(self) -> bool:
        return self.config.min_shared_users > 1

    def question(self, log: Log) -> Question:
        """It has no tables yet. A log keeps its first weights, so that its batches add up."""
        census = self.census
        shortest = int(_SHORTEST * census.counts[self.items].sum() / max(census.users, 1))
        shortest = log.pin("shortest", max(shortest, 1) if self._floored else 1)
        params = {"events": census.events, "shortest": shortest}
        params["window"] = pairs.window_for(census.rows)
        arrays = {"items": self.items} | ({} if self.reach is None else {"reach": self.reach})
        return Question("pairs", {}, arrays, params)

    def tables(self, question: Question, pairs_of_likes: int) -> dict[str, Table]:
        """Of one batch."""
        census, stairs = self.census, Staircase(len(self.items), self.reach)
        entries, shortest = self._entries(pairs_of_likes), question.params["shortest"]
        most = census.users
        if census.ranges[1][1] == VALIDATION_BATCH:  # no batch has faded, and none has waited
            # A count is noisy, and lacks the periods in which its item stayed below the floor.
            counted = noisy_bound(int(census.whole_counts.max()), 1)
            most = min(counted + 8 * self.config.min_shared_users, most)
        tables = {
            "pairs": pairs.pairs_table(stairs, most, entries["pairs"], census.events, shortest)
        }
        if "steps" in entries:
            tables["steps"] = pairs.steps_table(stairs, most, entries["steps"])
        if self.values:
            tables |= newcomers.tables(self.values, len(self.items), census.users, census.rows)
        return tables

    def graph(
        self, ranges: Sequence[Mapping[str, Opened]], start: np.ndarray, steps: int
    ) -> Arrays:
        """From the sums of the census's first range, or of both. `start` is a basis to refine."""
        config, census, size = self.config, self.census, len(self.items)
        whole = len(ranges) > 1
        counts = self._listed(census.whole_counts if whole else census.counts)
        own, rounding = counts[self.items], steps_for_pairs(census.users) if self._floored else None

        def tables(name: str) -> list[Opened]:
            parts = [opened[name] for opened in ranges]
            if census.kept is None:
                return parts
            kept = census.kept[int(whole), self.items]
            return [pairs.scaled(part, kept, self.reach) for part in parts]

        matrix = pairs.pair_matrix(tables("pairs"), size, rounding, self.reach)
        extra = None if self.extra_users is None else self.extra_users[:, self.items]
        graph = low_rank.propagate(matrix, own, start, steps, extra)
        most = int(np.clip(_HOP_BUDGET * census.users / census.rows, 64, 512))
        graph |= prefixed("neighbours", neighbours.strongest(matrix, own, most))
        if config.use_time:
            forward = pairs.step_matrix(tables("steps"), size, rounding, self.reach)
            for name, matrix in (("forward", forward), ("backward", sparse.csr_array(forward.T))):
                graph |= prefixed(name, neighbours.strongest(matrix, own, _STEP_NEIGHBOURS))
        if (trend := census.whole_trend if whole else census.trend) is not None:
            trend = coarse(trend) if self._floored else trend
            graph |= {"trend": trend, "end": np.array([census.ends[whole]])}
        tastes = newcomers.tastes(ranges, self.values, own)
        with one_thread():
            graph["newcomers"] = tastes * graph["scale"] @ graph["basis"]
        return graph | {
            "items": self.items,
            "counts": counts,
            "restore": np.ones(1, np.float32),
            "softness": np.array([_SOFTNESS], np.float32),
            "fading": np.array(_FADING[config.goal if config.use_time else "random"], np.float32),
            "uses-content": np.ones(1, bool),
        }

    def _listed(self, counts: np.ndarray) -> np.ndarray:
        return shared_list(counts) if self._floored else counts
