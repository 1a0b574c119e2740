"""What is known of the data before a row is read."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from fedrec_flwr.data.public import Catalogue
from fedrec_flwr.data.report import Findings


@dataclass(frozen=True)
class Known:
    """It comes from a schema, a server or a trained run, and wins over what the rows suggest."""

    rating_range: tuple[float, float] | None = None
    catalogue: Catalogue | None = None
    declared_only: bool = False  # under a privacy budget, the rows may set no scale and no title
    range_declared: bool = False  # and not found in rows, so a rating outside it is an error
    found: Findings = field(default_factory=Findings)
    listed: Callable[[], Collection[str]] = tuple  # the items file's ids, where no catalogue is
