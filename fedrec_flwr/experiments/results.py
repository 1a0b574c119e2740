"""A trial's records over the seeds."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fedrec_flwr.experiments.trials import RunRecord
from fedrec_flwr.reports.content import Spread

SHARED_ONLY = "metrics-shared-only"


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

    @property
    def megabytes(self) -> float | None:
        """What a client sent and received, on average."""
        both = self.values("bytes-up-per-client") + self.values("bytes-down-per-client")
        return sum(both) / len(self.records) / 1e6 if both else None
