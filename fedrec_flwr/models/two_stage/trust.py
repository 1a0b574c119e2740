"""How much of the ranker's correction a list gets. Few examples also teach it their own luck."""

from __future__ import annotations

from fedrec_flwr.models.base import Census

_HALF_TRUSTED = 300  # examples
_EXAMPLES_AN_ITEM = 10


def ranker_trust(examples: float, census: Census) -> float:
    """Between 0 and 1. Many users who all went on to read the same few stories are few examples."""
    later = ((census.whole_counts - census.counts) * (census.counts > 0)).clip(min=0).astype(float)
    # The effective number of items. Those below the floor are missing from `later`.
    items = max(later.sum(), examples) ** 2 / max(later @ later, 1)
    examples = min(examples, _EXAMPLES_AN_ITEM * items)
    return round(float(examples / (examples + _HALF_TRUSTED)), 2)
