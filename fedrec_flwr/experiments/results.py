"""A trial's records over the seeds."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Final

import numpy as np

from fedrec_flwr.experiments.trials import RunRecord
from fedrec_flwr.reports.content import Spread
from fedrec_flwr.runs.per_client import has_members

SHARED_ONLY: Final = "metrics-shared-only"
BEFORE_FEDAVG: Final = "metrics-before-fedavg"


@dataclass(frozen=True)
class Result:
    """An entry that a model or a set-up lacks is `None`, never an error."""

    records: Sequence[RunRecord]  # one a seed

    @property
    def first(self) -> RunRecord:
        """The first seed's, for curves and for what all seeds share."""
        return self.records[0]

    def values(self, *path: str) -> list[float]:
        """One entry of each seed's record; empty unless all have it."""
        found: list[Any] = list(self.records)
        for key in path:
            found = [entry.get(key) if entry else None for entry in found]
        return [] if None in found else found

    def spread(self, *path: str) -> Spread | None:
        """Of `values`."""
        return Spread.of(values) if (values := self.values(*path)) else None

    def metric(self, key: str, ranking: str = "metrics") -> Spread | None:
        """A test metric, if this model has it."""
        return self.spread(ranking, key)

    @cached_property
    def per_client(self) -> dict[str, Any]:
        """Members' means over the seeds. Dealt shares differ by seed, so theirs are the first's."""
        if "per-client" not in self.first:
            return {}
        same = has_members(self.first["config"]["partition"])
        return _mean([r.get("per-client", {}) for r in (self.records if same else [self.first])])

    @property
    def megabytes(self) -> float | None:
        """What a client sent and received, on average."""
        both = self.values("bytes-up-per-client") + self.values("bytes-down-per-client")
        return sum(both) / len(self.records) / 1e6 if both else None


def _mean(trees: Sequence[Any]) -> Any:
    """Of what all of them have. An interval's ends are averaged: more seeds bring no more users."""
    if isinstance(first := trees[0], dict):
        shared = [key for key in first if all(key in tree for tree in trees)]
        return {key: _mean([tree[key] for tree in trees]) for key in shared}
    mean = np.mean(trees, axis=0).tolist()
    return round(mean) if isinstance(first, int) else mean
