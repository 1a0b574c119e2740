"""The item's users overall."""

from __future__ import annotations

import numpy as np

from fedrec_flwr.models.baselines.lists import tie_breaks
from fedrec_flwr.models.parts.base import Part, Prior
from fedrec_flwr.storage import Arrays


class Popularity(Part):
    """Its weight is usually negative, since the other parts count those users already."""

    def signals(self) -> dict[str, Prior]:
        return {"popularity": Prior(-0.1, -0.1, -0.2, -0.8)}

    def for_everyone(self, items: np.ndarray) -> Arrays:
        counts = self.graph.counts
        return {"popularity": np.log1p(counts[items] + tie_breaks(len(counts))[items])}
