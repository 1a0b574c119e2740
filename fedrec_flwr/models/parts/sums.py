"""What a part gets to know of the log: the question, the sizes of its tables, and their sums."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from fedrec_flwr.config import RunConfig
from fedrec_flwr.data.public import Public
from fedrec_flwr.errors import Refusal
from fedrec_flwr.models.base import Census, Question
from fedrec_flwr.models.baselines.lists import shared_list
from fedrec_flwr.models.graph import pairs
from fedrec_flwr.models.graph.staircase import Staircase, Strips
from fedrec_flwr.privacy.coarse import steps_for_pairs
from fedrec_flwr.privacy.floor.entries import Opened


@dataclass(frozen=True)
class GraphQuestion:
    """The question that opens the parts' tables, as both sides read it."""

    public: Public
    seed: int
    items: np.ndarray  # of the graph
    reach: np.ndarray | None  # see `Staircase`
    events: bool  # whether rows tell views from purchases
    shortest: int  # no history weighs more than one of this length
    window: int  # how many rows apart a step may reach
    end: int | None = None  # of the training rows, where they have orders and dates

    @classmethod
    def of(cls, question: Question, public: Public, seed: int) -> GraphQuestion:
        """Checked, since it may come from another party."""
        params = [question.params[name] for name in ("events", "shortest", "window")]
        params.append(question.params.get("end"))
        read = cls(public, seed, question.arrays["items"], question.arrays.get("reach"), *params)
        if len(np.unique(read.names)) != len(read.names):
            raise Refusal("the question names an item twice")
        return read

    @cached_property
    def names(self) -> np.ndarray:
        """Of the graph's items, as the log knows them."""
        return self.public.catalogue.names[self.items]

    @cached_property
    def stairs(self) -> Staircase:
        """The pairs that have a key."""
        return Staircase(len(self.items), self.reach)


@dataclass(frozen=True)
class TableSizes:
    """Bounds for one batch."""

    config: RunConfig
    census: Census
    question: GraphQuestion
    most_users: int  # of any item
    co_occurrences: Mapping[str, int]  # about, in `pairs` and in `steps`


@dataclass(frozen=True)
class GraphSums:
    """The opened tables of the census's first range of batches, or of both."""

    config: RunConfig
    census: Census
    question: GraphQuestion
    ranges: Sequence[Mapping[str, Opened]]
    basis: np.ndarray | None = None  # eigenvectors to refine
    extra_users: np.ndarray | None = None  # x catalogue; they shape the eigenvectors too

    @property
    def whole(self) -> bool:
        """Whether the validation rows are in it."""
        return len(self.ranges) > 1

    @property
    def floored(self) -> bool:
        """If so, the model may hold coarse values only."""
        return self.config.min_shared_users > 1

    @cached_property
    def counts(self) -> np.ndarray:
        """Each catalogue item's users."""
        counts = self.census.whole_counts if self.whole else self.census.counts
        return shared_list(counts) if self.floored else counts

    @property
    def own_counts(self) -> np.ndarray:
        """Those of the graph's items."""
        return self.counts[self.question.items]

    @property
    def rounding(self) -> int | None:
        """The steps of `coarse`, for pairs."""
        return steps_for_pairs(self.census.users) if self.floored else None

    def of_pairs(self, name: str) -> list[Opened]:
        """A table of pairs in each range, less what was returned."""
        tables, question = [opened[name] for opened in self.ranges], self.question
        if self.census.kept is None:
            return tables
        kept = self.census.kept[int(self.whole), question.items]
        return [pairs.scaled(table, kept, question.reach) for table in tables]

    @cached_property
    def pair_matrix(self) -> Strips | sparse.csr_array:
        """Of the graph's items."""
        size, reach = len(self.question.items), self.question.reach
        return pairs.pair_matrix(self.of_pairs("pairs"), size, self.rounding, reach)
