"""A data set in memory, whatever it was read from."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from fedrec_flwr.data.interactions import Interactions
from fedrec_flwr.data.public import Public

if TYPE_CHECKING:
    import pandas as pd

    from fedrec_flwr.data.report import Report


@dataclass(frozen=True, eq=False)
class Dataset:
    """The public part, and the private rows of one party."""

    name: str
    public: Public
    user_ids: np.ndarray  # str objects, sorted as text
    user_table: pd.DataFrame  # text, one row a user, without the id; "" where missing
    user_features: np.ndarray  # float32, users x features of the schema
    interactions: Interactions
    report: Report
    min_rating: float | None = None  # the lowest rating that is a like, judged from the scale

    def matches(self, fingerprint: str) -> bool:
        """Whether this is the data that a run recorded, which format 1 did with repeats merged."""
        if fingerprint == self.fingerprint:
            return True
        return fingerprint == replace(self, interactions=self.interactions.merged()).fingerprint

    @cached_property
    def fingerprint(self) -> str:
        """A hash of what was parsed; row order and the files' spelling do not enter."""
        rows = self.interactions
        digest = hashlib.sha256(self.public.content())
        digest.update(json.dumps(self.user_ids.tolist()).encode())
        for array in (self.user_features > 0, rows.user, rows.item, rows.rating, rows.time):
            digest.update(b"none" if array is None else np.ascontiguousarray(array).data)
        for extra in (rows.strength, rows.owned):
            digest.update(b"" if extra is None else np.ascontiguousarray(extra).data)
        return digest.hexdigest()
