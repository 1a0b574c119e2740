"""What a saved `gcn` or `dnn` says of itself, so that later parts do not change its meaning."""

from __future__ import annotations

import numpy as np
from pydantic import BaseModel

from fedrec_flwr.storage import Arrays

_ARRAY = "description"
ABSENT = -1e4  # the ranker's attention for a row that a user lacks


class RankerInputs(BaseModel):
    """The names of the ranker's inputs, in the order of its weights, and how it is used."""

    signals: list[str]  # of a candidate; its score by the blend follows them
    user: list[str]
    edges: list[str]
    sources: list[str]
    candidates: int = 128
    history: int = 10  # the latest rows, from which there are edges
    weight: float = 1.0  # of its correction in a list
    repeats: bool = False  # whether it has learned from candidates that their user had had


class Description(BaseModel):
    """It is stored among the model's arrays, as JSON."""

    signals: list[str]  # the columns of the array `blend`
    ranker: RankerInputs | None = None
    embedding_hints: int = 48  # eigenvectors, from which an item without a learned row gets one

    @classmethod
    def of(cls, model: Arrays) -> Description:
        """Undo `arrays`."""
        return cls.model_validate_json(model[_ARRAY].tobytes())

    @property
    def arrays(self) -> Arrays:
        """For the model."""
        return {_ARRAY: np.frombuffer(self.model_dump_json().encode(), np.uint8)}
