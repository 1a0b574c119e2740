"""What a model on the server asks of the clients."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from fedrec_flwr.privacy.fixed_point import Expected
from fedrec_flwr.privacy.floor.entries import Table
from fedrec_flwr.privacy.log.batch import Batch
from fedrec_flwr.storage import Arrays


@dataclass(frozen=True)
class Question:
    """A request for a sum over all clients: a dense one, or a floored one if it has `tables`."""

    name: str
    expects: Mapping[str, Expected]
    arrays: Arrays = field(default_factory=dict)
    params: dict[str, Any] = field(default_factory=dict)  # JSON values
    share: float = 0.0  # of the privacy budget; under one, every question needs a share
    tables: Mapping[str, Table] = field(default_factory=dict)
    batches: Sequence[Batch] = ()  # of the log, if the tables are theirs
