"""What is known of the data before a row is read."""

from __future__ import annotations

from dataclasses import dataclass

from fedrec_flwr.data.public import Catalogue


@dataclass(frozen=True)
class Known:
    """It comes from a schema, a server or a trained run, and wins over what the rows suggest."""

    rating_range: tuple[float, float] | None = None
    catalogue: Catalogue | None = None
    declared_only: bool = False  # under a privacy budget, the rows may set no scale and no title
