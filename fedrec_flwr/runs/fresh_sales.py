"""What a site has sold since the run's trend ends. It moves that trend, at this site alone."""

from __future__ import annotations

from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path

import numpy as np

from fedrec_flwr.data.histories import Histories
from fedrec_flwr.data.reading.folders import find_sources
from fedrec_flwr.models.trends import trending, windows_of
from fedrec_flwr.runs.folder import RunFolder
from fedrec_flwr.runs.location import Location
from fedrec_flwr.runs.own_sales import OwnSales
from fedrec_flwr.storage import Arrays

TREND, _END = "graph/trend", "graph/end"
_BULK = 0.95  # of the fresh rows lie before "now", so that a few mistyped dates do not move it


@dataclass(frozen=True)
class FreshSales:
    """An item counts in a window once `floor` users have it there, so no one customer shows."""

    buyers: np.ndarray  # windows x catalogue

    @classmethod
    def of(cls, users: Histories, arrays: Arrays, floor: int) -> FreshSales | None:
        """`None` if there are none. The model must have a trend."""
        liked = users.liked
        if liked.time is None or not (fresh := liked.time >= arrays[_END].item()).any():
            return None
        item, time = liked.item[fresh], liked.time[fresh]
        age = np.quantile(time, _BULK, method="lower") - time
        windows = windows_of(arrays[TREND]).values()
        buyers = np.array([np.bincount(item[age < w], minlength=users.items) for w in windows])
        buyers[buyers < floor] = 0
        return cls(buyers.astype(np.float32)) if buyers.any() else None

    def added_to(self, arrays: Arrays) -> Arrays:
        """On validation rows, adding did better than letting the old windows fade."""
        trend = self.buyers.copy()
        trend[:, : arrays[TREND].shape[1]] += arrays[TREND]
        return arrays | {TREND: trend}

    def of_unlearned(
        self, users: Histories, arrays: Arrays, learned: np.ndarray, floor: int
    ) -> OwnSales:
        """The trend alone cannot lift an item that lies outside the graph."""
        trend, unlearned = self.added_to(arrays)[TREND], np.ones(users.items, bool)
        unlearned[learned] = False
        rates = trending(trend, trend[-1], arrays["graph/pace"].item())
        rates *= ~unlearned | self.buyers.any(axis=0)
        return OwnSales.of(users, unlearned, floor, rates)


def untouched_since_training(folder: RunFolder, location: Location) -> bool:
    """Whether a site's rows are the run's own, so that its test rows do not pass for fresh ones."""
    path, home = location.path, location.home
    if path is None or home is None or not path.resolve().is_relative_to(home.resolve()):
        return False
    parts = [part for part in find_sources(path).interactions if isinstance(part, Path)] or [path]
    files = (file for part in parts for file in (part, *part.rglob("*")))
    # The time of a write survives a copy. That of a change also notices an older file moved here.
    time_of = attrgetter("st_ctime" if location.config.split == "none" else "st_mtime")
    try:
        return max(time_of(file.stat()) for file in files) < folder.model_file.stat().st_mtime
    except OSError:
        return False
